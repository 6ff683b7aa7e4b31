"""Budgets of money and of tokens: keeping them, and holding model calls to them."""
