"""What changed since a checkpoint, and how much of that an undo may take back. Pure."""

import stat
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass

from agentd.history.manifest import Entry, Manifest, differing, lineage, shown
from agentd.protocol.history import Action, Change, Obstacle

TOP = b""


@dataclass(frozen=True)
class Span:
    """A folder at three moments."""

    then: Manifest
    end: Manifest
    """When the session ended. While it lives, this is `now`."""
    now: Manifest

    def changed(self) -> list[bytes]:
        """What changed between `then` and `end`, and is not as it was by now."""
        return [
            path
            for path in differing(self.then, self.end)
            if self.then.entries.get(path) != self.now.entries.get(path)
            and not self.then.omission(path)
        ]

    def describe(self, path: bytes, obstacle: Obstacle | None) -> Change:
        old, new = self.then.entries.get(path), self.now.entries.get(path)
        if old is None:
            action = Action.ADDED
        elif new is None:
            action = Action.MODIFIED if self.now.omission(path) else Action.DELETED
        else:
            action = Action.MODE if same_content(old, new) else Action.MODIFIED
        is_folder = all(entry.is_folder for entry in (old, new) if entry)
        return Change(shown(path) + "/" * is_folder, action, _mode(old), _mode(new), obstacle)


@dataclass(frozen=True)
class Wishes:
    named: Collection[bytes] = ()
    guarded: Collection[bytes] = ()
    force: bool = False
    overlapped: bool = False
    guarded_since: Collection[bytes] = ()
    """Here an undo may only remove what the session itself left."""


def plan(span: Span, wishes: Wishes) -> dict[bytes, Obstacle | None]:
    """Each changed path that was asked for, and what keeps it from being taken back."""
    changed = span.changed()
    chosen = [path for path in changed if not wishes.named or under_any(path, wishes.named)]
    verdicts = {path: _obstacle(span, wishes, path) for path in chosen}
    _make_way_down(span, verdicts)
    _make_way_up(span, verdicts)
    return dict(sorted(verdicts.items()))


def _obstacle(span: Span, wishes: Wishes, path: bytes) -> Obstacle | None:
    if span.now.omission(path):
        return Obstacle.NOT_COMPARED
    if under_any(path, wishes.guarded):
        return Obstacle.GUARDED
    if under_any(path, wishes.guarded_since) and (wishes.force or path in span.then.entries):
        return Obstacle.GUARDED
    if span.end.entries.get(path) != span.now.entries.get(path) and not wishes.force:
        return Obstacle.CHANGED_LATER
    if wishes.overlapped and not wishes.named:
        return Obstacle.OVERLAP
    return None


def _make_way_down(span: Span, verdicts: dict[bytes, Obstacle | None]) -> None:
    """What comes back needs the folders above it. Missing ones come back too."""
    for path, obstacle in list(verdicts.items()):
        if obstacle or path not in span.then.entries:
            continue
        missing = []
        for folder in list(lineage(path))[1:]:
            present = span.now.entries.get(folder)
            if present is None:
                missing.append(folder)
            elif not present.is_folder and verdicts.get(folder, Obstacle.IN_THE_WAY):
                verdicts[path] = Obstacle.IN_THE_WAY
        if verdicts[path] is None:
            verdicts.update(dict.fromkeys(missing))


def _make_way_up(span: Span, verdicts: dict[bytes, Obstacle | None]) -> None:
    """A folder can go only if all that it holds goes."""
    going = {
        path
        for path, obstacle in verdicts.items()
        if obstacle is None and not _is_folder(span.then.entries.get(path))
    }
    folders = {path for path in going if _is_folder(span.now.entries.get(path))}
    if folders:
        staying = (path for path in (*span.now.entries, *span.now.omitted) if path not in going)
        for folder in folders.intersection(step for path in staying for step in lineage(path)):
            if folder in span.then.entries:
                verdicts[folder] = Obstacle.IN_THE_WAY
            else:
                del verdicts[folder]  # only a container: whatever matters in it is listed


def under_any(path: bytes, folders: Collection[bytes]) -> bool:
    return TOP in folders or any(step in folders for step in lineage(path))


def same_content(one: Entry, other: Entry) -> bool:
    return (stat.S_IFMT(one.mode), one.blob) == (stat.S_IFMT(other.mode), other.blob)


def picked(manifest: Manifest, paths: Iterable[bytes]) -> Mapping[bytes, Entry | None]:
    return {path: manifest.entries.get(path) for path in paths}


def _is_folder(entry: Entry | None) -> bool:
    return entry is not None and entry.is_folder


def _mode(entry: Entry | None) -> str | None:
    return f"{entry.mode:06o}" if entry else None
