"""The web console: a client of the daemon that stores nothing and has no rights of its own."""
