"""Launching an agent CLI in a session, reading its state, and speaking to it."""
