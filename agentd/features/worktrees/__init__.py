"""Git worktrees that agentd makes, so that a session has a checkout of its own."""
