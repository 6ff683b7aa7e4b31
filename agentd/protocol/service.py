"""Administering the daemon, on the wire."""

from dataclasses import dataclass
from enum import StrEnum

from agentd.protocol.wire import Request


class Verdict(StrEnum):
    OK = "ok"
    WARN = "warn"
    """Something is missing or weaker than it could be, and no promise is broken by that."""
    FAIL = "fail"


@dataclass(frozen=True)
class Finding:
    check: str
    """A stable name, such as `kernel.landlock`."""
    verdict: Verdict
    detail: str
    remedy: str | None = None


@dataclass(frozen=True)
class Report:
    """Doctor's findings: names and paths, and nothing that a person or a session has written."""

    healthy: bool
    """No finding is a failure."""
    host: dict[str, str]
    findings: tuple[Finding, ...]


@dataclass(frozen=True)
class Reloaded:
    changed: tuple[str, ...]
    """The keys of the settings that differ from before."""


@dataclass(frozen=True)
class MakeBackup(Request):
    path: str
    """On the daemon's host."""
    homes: bool = True
    replace: bool = False


@dataclass(frozen=True)
class BackupInfo:
    path: str
    size: int
    homes: bool
    remarks: tuple[str, ...]
    """Warnings about files that changed while they were read."""


@dataclass(frozen=True)
class Restore(Request):
    path: str
    stop_sessions: bool = False
