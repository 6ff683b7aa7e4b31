"""Subscription logins, and the provider accounts that people share."""
