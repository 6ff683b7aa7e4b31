"""A session's terminal, on the wire."""

from dataclasses import dataclass

from agentd.protocol.wire import Request


@dataclass(frozen=True)
class Screen:
    text: str
    title: str
    columns: int
    rows: int
    cursor_column: int
    cursor_row: int


@dataclass(frozen=True)
class Log:
    text: str


@dataclass(frozen=True)
class Attach(Request):
    """The answer comes with the master of a pty that shows the session."""

    term: str = "xterm-256color"
    columns: int = 80
    rows: int = 24
    watch: bool = False
    ssh_agent: str | None = None
    """The socket of the caller's ssh-agent, for a session that was lent an earlier one."""


@dataclass(frozen=True)
class Attached:
    detach_key: str


@dataclass(frozen=True)
class Keys(Request):
    keys: tuple[str, ...]
    """By tmux's names: Enter, Escape, C-c, Up, y."""
