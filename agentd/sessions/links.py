"""Which conversation a session belongs to, and so which transcript its events go to."""

from agentd.sessions.records import Note, Record

CONVERSATION = Note("conversation", str)
"""The id of the conversation that a session belongs to. Not the CLI's own id for it."""


def transcript_of(record: Record) -> str:
    return CONVERSATION.get(record) or record.id
