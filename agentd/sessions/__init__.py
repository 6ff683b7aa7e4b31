"""Sessions: planning one, starting it, and seeing it to its end."""
