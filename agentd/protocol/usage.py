"""What sessions have used, on the wire."""

from dataclasses import dataclass
from enum import StrEnum


class Grouping(StrEnum):
    DAY = "day"
    PERSON = "person"
    PROJECT = "project"
    SESSION = "session"


@dataclass(frozen=True)
class Usage:
    """A sum. Of its first four fields, those that it was not grouped by are null."""

    day: str | None
    """In UTC."""
    person: str | None
    project: str | None
    session: str | None
    sessions: int
    seconds: float
    calls: int
    estimated_calls: int
    """Those whose reply had no count, and which were judged by their size."""
    input_tokens: int
    cached_tokens: int
    output_tokens: int
    tokens: int
