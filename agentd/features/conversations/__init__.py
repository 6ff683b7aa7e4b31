"""Talking to agents: conversations and their transcripts, `ask`, `resume` and `adopt`."""
