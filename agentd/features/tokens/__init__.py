"""Tokens, by which people and bots call from other hosts and from browsers."""
