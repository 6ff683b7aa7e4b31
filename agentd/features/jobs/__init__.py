"""Jobs: an agent's turn or a command that is queued, detached from its caller, and kept."""
