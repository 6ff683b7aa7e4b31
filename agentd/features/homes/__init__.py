"""What sessions leave in a home for later sessions to load."""
