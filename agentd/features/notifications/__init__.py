"""Notifications: telling people, wherever they are, of what needs them."""
