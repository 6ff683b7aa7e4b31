"""Suggestions, on the wire."""

import re
from dataclasses import dataclass
from enum import StrEnum

from agentd.protocol.wire import Request

MAX_TEXT = 8000
MAX_PATCH = 100_000

READ_ONLY_HINT = (
    "This session is read-only: it cannot change the project. To propose a change, call the agentd "
    "tool submit_suggestion, with a patch if you have one; the project's owner can apply it."
)
WRITE_REFUSED = re.compile(
    "read-only file system|permission denied|operation not permitted|EROFS|EACCES", re.IGNORECASE
)
"""What a program prints when the kernel has refused it a write. `grep -Ei` reads it too."""


class Wish(StrEnum):
    CHANGE = "change"
    HOST = "host"
    READ = "read"
    WRITE = "write"


class Standing(StrEnum):
    OPEN = "open"
    APPLIED = "applied"
    DISMISSED = "dismissed"


@dataclass(frozen=True)
class Suggest(Request):
    project: str
    text: str
    patch: str | None = None
    """A unified diff as git writes it, with paths relative to the project's top."""


@dataclass(frozen=True)
class SuggestionInfo:
    id: int
    project: str
    person: str
    session: str | None
    """The id of the session that it came from, if it came from one."""
    kind: Wish
    text: str
    subject: str | None
    """The host or the path that is asked for. For a change, the prompt that `text` is to be."""
    has_patch: bool
    patch: str | None
    """Left out of listings."""
    state: Standing
    created_at: float
    decided_by: str | None
