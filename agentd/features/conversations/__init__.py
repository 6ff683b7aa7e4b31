"""Starting a session for a conversation with an agent: `ask`, `resume` and `adopt`."""
