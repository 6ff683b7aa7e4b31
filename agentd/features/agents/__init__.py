"""Agent CLIs: installing and checking them, starting one, reading its state, sending to it."""
