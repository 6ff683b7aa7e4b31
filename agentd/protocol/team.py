"""`apply` and `export`, on the wire."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Any

from agentd.errors import TooLarge
from agentd.protocol.wire import Request

MAX_FILE_SIZE = 2 * 2**20
BAD_FILE = "bad_team_file"
"""The code of the error whose cause lists a file's mistakes, one to a line."""


def check_size(size: int) -> None:
    if size > MAX_FILE_SIZE:
        cause = f"the file is larger than {MAX_FILE_SIZE // 2**20} MiB"
        raise TooLarge("team_file_too_large", cause, "apply it in parts, without --prune")


@dataclass(frozen=True)
class ApplyTeam(Request):
    toml: str
    """The file's content."""
    prune: bool = False
    """Take away what the file leaves out."""


class ChangeKind(StrEnum):
    ADD = "add"
    CHANGE = "change"
    REMOVE = "remove"


@dataclass(frozen=True)
class TeamChange:
    action: ChangeKind
    key: str
    """As in the file: `people.bob`, `projects.shop.editors`."""
    before: Any = None
    """The old value or table, or the items that leave a list. Never a value that may be secret."""
    after: Any = None
    """The new value or table, or the items that join a list."""


@dataclass(frozen=True)
class AppliedTeam:
    changes: tuple[TeamChange, ...]
    kept: tuple[TeamChange, ...]
    """The further changes that `prune` would make."""
    notices: tuple[str, ...]
    dry_run: bool


@dataclass(frozen=True)
class ExportedTeam:
    toml: str
    notices: tuple[str, ...] = ()
