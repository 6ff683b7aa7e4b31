"""Which conversation or job a session belongs to."""

from dataclasses import dataclass

from agentd.sessions.records import Note, Record

CONVERSATION = Note("conversation", str)
"""The id of the conversation that a session belongs to. Not the CLI's own id for it."""


@dataclass(frozen=True)
class JobStep:
    job: str
    attempt: int
    step: str


JOB = Note("job", JobStep)


def transcript_of(record: Record) -> str:
    return CONVERSATION.get(record) or record.id
