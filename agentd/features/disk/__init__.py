"""Who uses the disk, and what can be freed."""
