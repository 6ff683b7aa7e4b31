"""The audit log, on the wire."""

from dataclasses import dataclass
from typing import Any

DEFAULT_LIMIT = 100
"""How many records are listed, unless a range of time is asked for."""


@dataclass(frozen=True)
class AuditRecord:
    number: int
    time: str
    actor: str
    acting_as: str | None
    action: str
    details: dict[str, Any]
    previous: str
    hash: str


@dataclass(frozen=True)
class AuditVerdict:
    intact: bool
    records: int
    head: str
    """NUMBER:HASH. Kept elsewhere, it lets a later check find a log that was rewritten whole."""
    problems: tuple[str, ...]
