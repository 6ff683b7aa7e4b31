"""What the number of a uid or a gid says about it, by the convention of login.defs."""

ORDINARY = range(1000, 60001)
"""People's. Below are the system's own, and above are nobody's, services' and containers'."""
