"""Changes to the settings in a person's home, on the wire."""

from dataclasses import dataclass
from typing import Literal

from agentd.protocol.wire import Request


@dataclass(frozen=True)
class HomeChange:
    path: str
    """Relative to the home."""
    state: Literal["added", "changed", "removed"]
    digest: str
    diff: str
    """From what was last accepted."""


@dataclass(frozen=True)
class AcceptHomeChanges(Request):
    accept: dict[str, str]
    """Each path, with the digest that was shown."""


@dataclass(frozen=True)
class RevertHomeChanges(Request):
    paths: tuple[str, ...]


@dataclass(frozen=True)
class RevertedHome:
    paths: tuple[str, ...]
    saved_in: str
    """The folder, relative to the home, to which the replaced files were moved."""
