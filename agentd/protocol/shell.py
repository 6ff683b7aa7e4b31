"""Commands and copies in a live session, on the wire."""

from dataclasses import dataclass
from enum import StrEnum

from agentd.protocol.terminal import Attach
from agentd.protocol.wire import Request


@dataclass(frozen=True)
class OpenShell(Request):
    argv: tuple[str, ...] = ()
    """By default, the session's `SHELL`."""
    terminal: Attach | None = None
    """The caller's terminal. Without one, the command runs on pipes."""


@dataclass(frozen=True)
class RunInSession(Request):
    """A command for a caller who cannot receive descriptors."""

    argv: tuple[str, ...]
    stdin: str = ""


@dataclass(frozen=True)
class ShellResult:
    exit_code: int | None
    """As a shell gives it: 128+N for signal N. Null if the session ended first."""
    stdout: str
    stderr: str
    truncated: bool


class CopyDirection(StrEnum):
    IN = "in"
    OUT = "out"


@dataclass(frozen=True)
class CopyFiles(Request):
    direction: CopyDirection
    path: str
    """As the session sees it. It may be relative to the session's folder, or start with `~/`."""
    name: str = "."
    """On the way in: the copy's name if `path` is a folder. With `.`, the two are merged."""
