"""What changed since a checkpoint, and how much of that an undo may take back. Pure."""

import shlex
import stat
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field

from agentd.history.manifest import (
    TOP,
    Entry,
    Manifest,
    Omitted,
    is_out_of_sight,
    parents,
    same,
    same_content,
    under_any,
)
from agentd.protocol.history import Action, Reason

OMISSIONS = {
    Omitted.TOO_LARGE: "too large",
    Omitted.NO_ROOM: "past the limit on size",
    Omitted.TOO_MANY: "too many files",
    Omitted.REBUILDABLE: "can be rebuilt",
    Omitted.UNREADABLE: "unreadable or too deep",
    Omitted.SPECIAL: "a socket or FIFO",
    Omitted.UNKNOWN: "left out by agentd 0.1",
}

FORCE = "to take back what changed afterwards too, name it and add --force"

Edits = dict[str, Entry | bytes | None]
"""What each path is to become: an entry of the store, a new file with these bytes, or nothing."""


@dataclass(frozen=True)
class Span:
    """A folder at three moments."""

    then: Manifest
    end: Manifest
    """When the session ended. While it lives, this is `now`."""
    now: Manifest


@dataclass
class Step:
    """One change as a person sees it, and the edits that take it back."""

    path: str
    action: Action
    reason: Reason | None = None
    edits: Edits = field(default_factory=dict)
    detail: str | None = None
    commits: tuple[str, ...] = ()
    lost_commits: tuple[str, ...] = ()
    hint: str | None = None


@dataclass(frozen=True)
class UndoPolicy:
    """What was asked for, and what an undo has to respect."""

    named: frozenset[str] = frozenset()
    force: bool = False
    rewind: bool = False
    guarded: frozenset[str] = frozenset()
    guarded_since: frozenset[str] = frozenset()
    """Here an undo may only remove what the session itself left."""
    ways: frozenset[str] = frozenset()
    """The paths by which guarded and hidden names are reached. A link there would divert them."""
    unguarded: frozenset[str] = frozenset()
    """The owner has lifted the guards here."""
    has_guards: bool = True
    """Without namespaces a session has none, and could delete git's settings too."""
    overlapped: bool = False
    """Somebody else could write to the folder meanwhile."""
    doubtful: Mapping[str, str] = field(default_factory=dict)
    """Short of that, the paths that another session could have changed, with its name."""
    is_live: bool = False
    shared: bool = False
    """Somebody else could write to the repository meanwhile, from another checkout."""

    def wants(self, path: str) -> bool:
        return not self.named or under_any(path, self.named)

    def guards(self, path: str) -> bool:
        return under_any(path, self.guarded) or under_any(path, self.guarded_since)

    def diverts(self, path: str, wanted: Entry | bytes | None, present: Entry | None) -> bool:
        """Whether that edit would change where a guarded or hidden name leads."""
        has_link = any(isinstance(each, Entry) and each.is_link for each in (wanted, present))
        return path in self.ways and wanted is not None and has_link

    def reason_to_leave(self, path: str, *, writes: bool, changed_later: bool) -> Reason | None:
        if under_any(path, self.guarded) or ((writes or changed_later) and self.guards(path)):
            return Reason.GUARDED
        if changed_later:
            return Reason.CHANGED_LATER
        if (self.overlapped or path in self.doubtful) and not self.named:
            return Reason.OVERLAP
        return None


def action_of(old: object, new: object) -> Action:
    return Action.ADDED if old is None else Action.DELETED if new is None else Action.MODIFIED


def file_steps(span: Span, paths: Iterable[str], policy: UndoPolicy) -> Iterator[Step]:
    """For those of the paths that are not as they were."""
    renamed = _renamed_omissions(span)
    for path in paths:
        old, new = span.then.get(path), span.now.get(path)
        if same(old, new) or any(is_out_of_sight(path, each) for each in (span.then, span.end)):
            continue
        if old is None and not renamed.keys().isdisjoint(parents(path)):
            continue
        if (path == TOP and not (old and new)) or (new and new.omitted == Omitted.UNKNOWN):
            continue
        is_mode = old and new and same_content(old, new)
        step = Step(path, Action.MODE if is_mode else action_of(old, new), edits={path: old})
        if old and new and not old.omitted and was_closed(old, new):
            # Only its mode can be compared, until that is back.
            is_mode, step.action = True, Action.MODE
            step.edits[path] = new._replace(mode=old.mode)
        if is_out_of_sight(path, span.now):
            step.action, step.reason = Action.MODIFIED, Reason.NOT_COMPARED
        elif old is None and path in renamed:
            step.reason, step.detail = Reason.ONLY_COPY, f"was {renamed[path]}"
            if renamed[path] not in span.now:
                move = shlex.join(("mv", "--", path, renamed[path]))
                step.hint = f"in the session's folder, `{move}` puts it back"
        elif omitted := None if is_mode else _omission(old, new):
            step.reason, step.detail = omitted
        elif policy.diverts(path, old, new):
            step.reason = Reason.GUARDED
        else:
            later = not same(span.end.get(path), new)
            step.reason = policy.reason_to_leave(
                path, writes=later or old is not None, changed_later=later and not policy.force
            )
            step.hint = FORCE if step.reason is Reason.CHANGED_LATER else None
        yield step


def was_closed(old: Entry, new: Entry) -> bool:
    """Whether a chmod has made it unreadable."""
    is_chmod = old.mode != new.mode and stat.S_IFMT(old.mode) == stat.S_IFMT(new.mode)
    return is_chmod and new.omitted == Omitted.UNREADABLE


def lost(entry: Entry) -> tuple[Reason, str]:
    """What to say of a change to something that was left out."""
    is_cheap = entry.omitted in (Omitted.REBUILDABLE, Omitted.SPECIAL)
    return Reason.REBUILDABLE if is_cheap else Reason.NOT_RECOVERABLE, OMISSIONS[entry.omitted]


def _omission(old: Entry | None, new: Entry | None) -> tuple[Reason, str] | None:
    if old and old.omitted:
        return lost(old)
    # A file that was only too large can still be stored before it is replaced.
    if new and new.omitted not in (Omitted.NO, Omitted.TOO_LARGE, Omitted.NO_ROOM):
        if old is None and lost(new)[0] is Reason.REBUILDABLE:
            return lost(new)
        return Reason.NOT_COMPARED, OMISSIONS[new.omitted]
    return None


def _renamed_omissions(span: Span) -> dict[str, str]:
    """Where things that `then` left out have been moved to, and from where."""
    then, now = span.then, span.now
    gone = {e.identity: p for p, e in then.items() if e.omitted and not same(e, now.get(p))}
    return {p: gone[e.identity] for p, e in now.items() if e.identity in gone} if gone else {}


def make_way(span: Span, steps: list[Step]) -> list[Step]:
    """Add the folders that steps need, and stop those that something is in the way of."""
    going = [step for step in steps if step.reason is None]
    edits = {path: wanted for step in going for path, wanted in step.edits.items()}
    for step in going:
        _add_parents(span, step, edits)

    # A folder can go only if all that it holds goes, and nothing comes back into it.
    edits = {p: wanted for step in going if not step.reason for p, wanted in step.edits.items()}
    doomed = {p for p in edits if _is_folder(span.now.get(p)) and not _is_folder(edits[p])}
    staying = (path for path, entry in (span.now | edits).items() if entry) if doomed else ()
    blocked = doomed.intersection(folder for path in staying for folder in parents(path))
    for step in going:
        if not blocked.isdisjoint(step.edits):
            step.reason = Reason.IN_THE_WAY
    # A new folder is only a container: whatever matters in it has a step of its own.
    return [step for step in steps if step.path not in blocked or step.action is not Action.ADDED]


def _add_parents(span: Span, step: Step, edits: Edits) -> None:
    needed = {folder for path in step.edits if step.edits[path] for folder in parents(path)}
    for folder in needed:
        present = span.now.get(folder)
        if present is None or _is_folder(edits.get(folder)):
            old = span.then.get(folder)
            step.edits[folder] = old if _is_folder(old) else Entry(stat.S_IFDIR | 0o755)
        elif not present.is_folder or present.omitted:
            step.reason = Reason.IN_THE_WAY


def _is_folder(entry: Entry | bytes | None) -> bool:
    return isinstance(entry, Entry) and entry.is_folder
