"""Jobs with an agent CLI: asking, resuming, installing and checking."""
