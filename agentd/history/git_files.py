"""What a git folder holds besides refs, objects, settings and the index."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator

from agentd.history import changes
from agentd.history.changes import Edits, Step
from agentd.history.git_folder import STASH, Moments
from agentd.history.git_objects import is_sound_reflog_entry, will_exist
from agentd.history.manifest import differing, same, same_content, under_any
from agentd.protocol.history import Action, Reason

SETTINGS = frozenset(
    {"config", "config.worktree", "hooks", "commondir", "gitdir", "description"}
    | {"info/exclude", "info/attributes", "info/sparse-checkout", "objects/info/alternates"}
)
"""Compared and taken back as ordinary files, under the same guards."""
UNFINISHED = frozenset(
    {"MERGE_HEAD", "MERGE_MODE", "MERGE_MSG", "AUTO_MERGE", "CHERRY_PICK_HEAD", "REVERT_HEAD"}
    | {"REBASE_HEAD", "rebase-apply", "rebase-merge", "sequencer"}
)
"""An operation in progress, which belongs with the index."""

_OPERATIONS = {
    "MERGE_HEAD": "merge",
    "rebase-merge": "rebase",
    "rebase-apply/rebasing": "rebase",
    "rebase-apply/applying": "am",
    "CHERRY_PICK_HEAD": "cherry-pick",
    "REVERT_HEAD": "revert",
}
_HANDLED = frozenset(
    {"HEAD", "packed-refs", "index", "worktrees", "gc.pid", "gc.log", *SETTINGS, *UNFINISHED}
)
_ROUTINE = re.compile(
    r"[A-Z_]+|shallow|sharedindex\..*|info/refs|(logs|reftable|lfs/tmp|lfs/cache)/.*", re.DOTALL
)
"""What git makes and rewrites as it goes."""
_PACKED_REFS = re.compile(
    r"(# pack-refs with:.*\n)?([0-9a-f]{40,64} refs/\S+\n(\^[0-9a-f]{40,64}\n)?)*+", re.ASCII
)


def steps(common: Moments, folder: Moments) -> Iterator[Step]:
    """It is for the caller to say which of them are not allowed."""
    for kind in (_reflogs, _packed_refs, _shallow, _others):
        yield from kind(common, folder)


def _reflogs(common: Moments, folder: Moments) -> Iterator[Step]:
    """Entries that were dropped come back, below any new ones."""
    edits: Edits = {}
    count = 0
    for name in differing(folder.then.files, folder.end.files):
        if name.startswith("logs/") and name != f"logs/{STASH}" and name in folder.now.files:
            then, end, now = (each.text(name).split("\n") for each in folder)
            gone = set(then).difference(end, now, [""])
            if dropped := {line for line in gone if is_sound_reflog_entry(common, line)}:
                new = (line for line in now if is_sound_reflog_entry(common, line))
                kept = dropped.union(now)
                lines = dict.fromkeys([*(line for line in then if line in kept), *new])
                edits[f"{folder.path}/{name}"] = _joined([line for line in lines if line])
                count += len(dropped)
    if edits:
        yield Step(f"{folder.path}/logs", Action.DELETED, None, edits, f"{count} reflog entries")


def _packed_refs(common: Moments, folder: Moments) -> Iterator[Step]:
    """Git refuses a damaged one, even where loose refs override all that it says."""
    name, path = "packed-refs", f"{folder.path}/packed-refs"
    if same(folder.then.files.get(name), folder.end.files.get(name)):
        return
    known, packed = set(folder.then.refs.values()), folder.now.packed_refs
    sound = [f"{to} {ref}" for ref, to in packed.items() if to in known or will_exist(common, to)]
    if len(sound) < len(packed) or not _PACKED_REFS.fullmatch(folder.now.text(name)):
        yield Step(path, Action.MODIFIED, None, {path: _joined(sound)}, "damaged")


def _shallow(common: Moments, folder: Moments) -> Iterator[Step]:
    """`git fetch --depth` cuts history off. Where that history was there before, it comes back."""
    then, end, now = (each.text("shallow").split() for each in folder)
    if cuts := set(filter(common.then.has_object, set(now).intersection(end) - set(then))):
        path = f"{folder.path}/shallow"
        rest = _joined([each for each in dict.fromkeys((*then, *now)) if each not in cuts])
        yield Step(path, Action.MODIFIED, None, {path: rest or None}, "history was cut off")


def _others(common: Moments, folder: Moments) -> Iterator[Step]:
    """Such as LFS objects. What was deleted or overwritten comes back, and what is new stays."""
    groups: defaultdict[str, Edits] = defaultdict(dict)
    overwritten, added = set(), set()
    for name in differing(folder.then.files, folder.end.files):
        old, left, present = (each.files.get(name) for each in folder)
        top, _, rest = name.partition("/")
        if under_any(name, _HANDLED) or name.endswith(".lock") or ".agentd-" in name:
            continue
        if (top in ("objects", "refs") and rest) or (top == "objects" and folder.then.containers):
            continue
        if top == "logs" and rest and rest not in folder.end.refs:  # these go with their ref
            continue
        if not (left or present):
            groups[top][f"{folder.path}/{name}"] = old
        elif not (left and present) or left.is_folder or _ROUTINE.fullmatch(name):
            continue
        elif not old:
            added.add(top)
        elif same(left, present) and not same_content(old, left):
            groups[top][f"{folder.path}/{name}"] = old
            overwritten.add(top)
    for top, edits in groups.items():
        action = Action.MODIFIED if top in overwritten else Action.DELETED
        step = Step(f"{folder.path}/{top}", action, None, edits)
        entries = (folder.then.files[path.removeprefix(f"{folder.path}/")] for path in edits)
        if omitted := next((entry for entry in entries if entry.omitted), None):
            step.reason, step.detail = changes.lost(omitted)
        yield step
    for top in added - groups.keys():
        yield Step(f"{folder.path}/{top}", Action.ADDED, Reason.NEW_HISTORY)


def unfinished_operation(folder: Moments) -> Iterator[Step]:
    """One that the session began, for when it has to stay with the session's commits."""
    begun = (folder.end.files.keys() & folder.now.files.keys()) - folder.then.files.keys()
    if command := next((_OPERATIONS[name] for name in _OPERATIONS if name in begun), None):
        hint = f"`git {command} --quit; git reset` ends the {command}, and leaves the files alone"
        path, detail = f"{folder.path}/index", f"an unfinished {command}"
        yield Step(path, Action.MODIFIED, Reason.NEW_HISTORY, detail=detail, hint=hint)


def new_locks(folder: Moments) -> Iterator[str]:
    """Those that were made in the session's time, and have not been touched since."""
    for name, left in folder.end.files.items():
        is_new = name.endswith(".lock") and name not in folder.then.files and not left.is_folder
        if is_new and (present := folder.now.files.get(name)) and present.stamp == left.stamp:
            yield name


def modes(folder: Moments) -> Edits:
    """What takes back a chmod."""
    edits: Edits = {}
    for name in differing(folder.then.files, folder.end.files):
        old, left, present = (each.files.get(name) for each in folder)
        if not (old and left and present) or under_any(name, SETTINGS):
            continue
        is_chmod = same_content(old, present) or changes.was_closed(old, present)
        if is_chmod and old.mode != left.mode == present.mode:
            edits[f"{folder.path}/{name}"] = present._replace(mode=old.mode)
    return edits


def _joined(lines: list[str]) -> bytes:
    return os.fsencode("".join(f"{line}\n" for line in lines))
