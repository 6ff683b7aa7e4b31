"""Secrets: whose they are, which sessions get them, and masking them in output."""
