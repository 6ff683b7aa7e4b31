"""Agent CLIs: installing and checking them, starting one, reading its state and speaking to it."""
