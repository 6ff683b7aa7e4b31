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
    """Why an undo leaves a path as it is, broadly. `Reason` is more exact."""

    OVERLAP = "overlap"
    CHANGED_LATER = "changed_later"
    GUARDED = "guarded"
    NOT_COMPARED = "not_compared"
    IN_THE_WAY = "in_the_way"
    FAILED = "failed"


class Reason(StrEnum):
    """Why an undo leaves a path as it is."""

    OVERLAP = "overlap"
    CHANGED_LATER = "changed_later"
    GUARDED = "guarded"
    NOT_COMPARED = "not_compared"
    IN_THE_WAY = "in_the_way"
    FAILED = "failed"
    NO_SPACE = "no_space"
    IN_USE = "in_use"
    """A program has it open for writing, or git has locked it."""
    NOT_RECOVERABLE = "not_recoverable"
    """The checkpoint left its content out."""
    REBUILDABLE = "rebuildable"
    """As NOT_RECOVERABLE, for what tools make again, such as node_modules."""
    ONLY_COPY = "only_copy"
    """It is something that the checkpoint left out, under a new name."""
    TOO_LARGE = "too_large"
    """The store has no room to keep it first."""
    NEW_HISTORY = "new_history"
    """Commits, refs and repositories that were only added."""
    SHARED = "shared"
    """Somebody in another checkout of the repository could have changed it."""
    CHECKED_OUT = "checked_out"
    """A branch that another checkout of the repository is on."""

    @property
    def obstacle(self) -> Obstacle:
        match self:
            case Reason.NO_SPACE | Reason.IN_USE:
                return Obstacle.FAILED
            case Reason.NOT_RECOVERABLE | Reason.REBUILDABLE | Reason.TOO_LARGE | Reason.ONLY_COPY:
                return Obstacle.NOT_COMPARED
            case Reason.NEW_HISTORY | Reason.CHECKED_OUT:
                return Obstacle.GUARDED
            case Reason.SHARED:
                return Obstacle.OVERLAP
        return Obstacle(self)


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
    """From the top of the session's folder. A folder's ends in a slash.

    A ref's is that of its file, as in .git/refs/heads/main, even where git has packed it.
    """
    action: Action
    old_mode: str | None
    new_mode: str | None
    obstacle: Obstacle | None = None
    reason: Reason | None = None
    detail: str | None = None
    """For people: where a ref pointed, why something failed, or why it is withheld."""
    commits: tuple[str, ...] = ()
    """Those that a ref gained, newest first, each as its short id and its subject."""
    withheld: bool = False
    """The patch leaves its content out, as for an ignored file."""
    insertions: int | None = None
    deletions: int | None = None
    """Lines, if `stat` was asked for and the patch has the file as text."""
    quoted: str | None = None
    """The path percent-encoded, if it is not UTF-8 and so `path` only describes it."""
    lost_commits: tuple[str, ...] = ()
    """Those that a branch no longer has, as in `commits`."""
    hint: str | None = None
    """For people: how to take back what an undo leaves, or where to find what it replaces."""


@dataclass(frozen=True)
class AskChanges(Request):
    paths: tuple[str, ...] = ()
    """Only these, and what lies beneath them."""
    cwd: str | None = None
    """If it lies in the session's folder, relative paths start there. Otherwise, at the top.

    It also tells which session is meant, if several projects have one of that name.
    """
    checkpoint: int | None = None
    """By default, the one from the session's start."""
    last_turn: bool = False
    """Use the checkpoint from the start of its latest turn."""
    quoted: bool = False
    """`paths` and `cwd` are percent-encoded, for names that are not UTF-8."""


@dataclass(frozen=True)
class AskDiff(AskChanges):
    patch: bool = True
    stat: bool = False
    """Count each file's inserted and deleted lines."""
    exact: bool = False
    """Send the patch in `exact_patch`, with binary files, as `git apply` needs it."""


@dataclass(frozen=True)
class AskUndo(AskChanges):
    force: bool = False
    """Also take back the named paths that changed after the session ended."""
    dry_run: bool = False
    rewind: bool = False
    """Also move branches back over the session's commits, which stay reachable."""


@dataclass(frozen=True)
class Diff:
    checkpoint: int
    changes: tuple[Change, ...]
    others: tuple[str, ...]
    """Who else could write to the folder in that time. Any of the changes may be theirs."""
    patch: str
    truncated: bool
    """The patch was too long to send."""
    session: str = ""
    project: str = ""
    exact_patch: str | None = None
    """In base64."""
    between_turns: bool = False
    """Something changed between a conversation's turns. Only a named checkpoint covers that."""


@dataclass(frozen=True)
class Undone:
    restored: tuple[Change, ...]
    left: tuple[Change, ...]
    others: tuple[str, ...]
    checkpoint: int | None
    """Undoing to this one takes the undo back. Null if nothing was touched."""
    session: str = ""
    project: str = ""
    held: tuple[str, ...] = ()
    """Guarded paths with held changes, when the session last ran. An undo leaves those."""
    between_turns: bool = False
    """As in a diff. It was left, and is not in `left`."""


@dataclass(frozen=True)
class WorktreeInfo:
    project: str
    branch: str
    path: str
    sessions: int
    dirty: bool | None = None
    """It has changes that are not committed. Null if not asked for, or if git could not say."""
    ahead: int | None = None
    """The number of its commits that the project's own checkout has not merged. Null likewise."""


@dataclass(frozen=True)
class MergeWorktree(Request):
    branch: str


@dataclass(frozen=True)
class WorktreeMerged:
    session: str
    """The id of the session that merged, for an undo with `rewind`."""
    output: str
    """Git's."""
    notices: tuple[str, ...]


@dataclass(frozen=True)
class DiscardWorktree(Request):
    branch: str
    force: bool = False
    """Even if something that git cannot hold would be lost, such as an ignored file."""


@dataclass(frozen=True)
class WorktreeDiscarded:
    ref: str | None
    """It has the commits and the uncommitted changes. Null if the folder was gone already."""


@dataclass(frozen=True)
class WorktreeSetup(Request):
    command: str | None = None
    """For `sh -c`, in each new worktree, confined like the session that asked for it."""
