"""Run a team's coding agents, confined, on one Linux server."""

__version__ = "0.3.0"
