"""Folders given to a running session, on the wire."""

from dataclasses import dataclass

from agentd.protocol.wire import Request


@dataclass(frozen=True)
class AddGrant(Request):
    path: str
    write: bool = False
    name: str | None = None
    """Beneath /agent/grants. By default, the folder's own."""


@dataclass(frozen=True)
class Grant:
    name: str
    path: str
    target: str
    """Where the session sees it."""
    write: bool
