"""Checkpoints in the life of a session: when they are taken, `diff` and `undo`."""
