"""Checkpoints, what changed since one, and worktrees, on the wire."""

from dataclasses import dataclass
from enum import StrEnum

from agentd.protocol.wire import Request


class Occasion(StrEnum):
    START = "start"
    TURN = "turn"
    END = "end"
    UNDO = "undo"
    """Just before an undo."""


class Omission(StrEnum):
    """Why a checkpoint left something out."""

    IGNORED = "ignored"
    GIT = "git"
    TOO_LARGE = "too_large"
    UNREADABLE = "unreadable"
    SPECIAL = "special"


class Action(StrEnum):
    ADDED = "added"
    DELETED = "deleted"
    MODIFIED = "modified"
    MODE = "mode"
    """Only the permissions changed."""


class Obstacle(StrEnum):
    """Why an undo leaves a path as it is."""

    OVERLAP = "overlap"
    CHANGED_LATER = "changed_later"
    GUARDED = "guarded"
    NOT_COMPARED = "not_compared"
    IN_THE_WAY = "in_the_way"
    FAILED = "failed"


@dataclass(frozen=True)
class CheckpointInfo:
    number: int
    """Counted within the session, from 1."""
    occasion: Occasion
    taken_at: float
    files: int


@dataclass(frozen=True)
class Change:
    path: str
    """From the top of the session's folder. A folder's ends in a slash."""
    action: Action
    old_mode: str | None
    new_mode: str | None
    obstacle: Obstacle | None = None


@dataclass(frozen=True)
class AskChanges(Request):
    paths: tuple[str, ...] = ()
    """Only these, and what lies beneath them."""
    cwd: str | None = None
    """If it lies in the session's folder, relative paths start there. Otherwise, at the top."""
    checkpoint: int | None = None
    """By default, the one from the session's start."""
    last_turn: bool = False
    """Use the checkpoint from the start of its latest turn."""


@dataclass(frozen=True)
class AskDiff(AskChanges):
    patch: bool = True


@dataclass(frozen=True)
class AskUndo(AskChanges):
    force: bool = False
    """Also take back the named paths that changed after the session ended."""
    dry_run: bool = False


@dataclass(frozen=True)
class Diff:
    checkpoint: int
    changes: tuple[Change, ...]
    others: tuple[str, ...]
    """Who else could write to the folder in that time. Any of the changes may be theirs."""
    patch: str
    truncated: bool
    """The patch was too long to send."""


@dataclass(frozen=True)
class Undone:
    restored: tuple[Change, ...]
    left: tuple[Change, ...]
    others: tuple[str, ...]
    checkpoint: int | None
    """Undoing to this one takes the undo back. Null if nothing was touched."""


@dataclass(frozen=True)
class WorktreeInfo:
    project: str
    branch: str
    path: str
    sessions: int


@dataclass(frozen=True)
class WorktreeSetup(Request):
    command: str | None = None
    """For `sh -c`, in each new worktree, confined like the session that asked for it."""
