"""The one launch path: a plan, and the launcher that enforces it."""
