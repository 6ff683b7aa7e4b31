"""Bringing back the git objects that a session destroyed."""

import os
import re
from collections.abc import Iterator

from agentd.history import changes
from agentd.history.changes import Edits, Step, UndoPolicy
from agentd.history.git_folder import GitFolder, Moments, is_object_id
from agentd.history.manifest import differing
from agentd.protocol.history import Action

_CACHE = re.compile(r"objects/(info/commit-graph.*|pack/(multi-pack-index.*|.*\.(rev|bitmap)))")
"""Git does without these, but fails on one that is damaged or out of date."""


def restore(common: Moments, policy: UndoPolicy, id_size: int, *, is_needed: bool) -> Step | None:
    """Every object that is gone comes back: whatever else is restored may need any of them."""
    then, end, now = common
    path = f"{common.path}/objects"
    damaged = {name for name in then.containers if not _is_intact(name, then, now)}
    by_session = any(not _is_intact(name, then, end) for name in damaged)
    if not (is_needed or (by_session and policy.wants(path))):
        return None
    missing = {each: name for name in damaged for each in then.objects_in(name, id_size)}
    for name in now.containers.keys() - damaged if missing else ():
        for each in now.objects_in(name, id_size):
            missing.pop(each, None)
    # A container that is there but has been overwritten makes git fail, whatever it held.
    needed = {*missing.values(), *(name for name in damaged if name in now.containers)}
    stems = {name.removesuffix(".idx") for name in needed}
    files = {name: entry for name, entry in then.files.items() if name.partition(".")[0] in stems}
    if not files:
        return None
    reason = policy.reason_to_leave(path, writes=True, changed_later=False)
    edits: Edits = {f"{common.path}/{name}": entry for name, entry in files.items()}
    step = Step(path, Action.DELETED, reason, edits, f"{len(missing):,} git objects")
    if omitted := [entry for entry in files.values() if entry.omitted]:
        step.reason, step.detail = changes.lost(omitted[0])
    return step


def repairs(common: Moments, folder: Moments) -> Iterator[tuple[str, bytes | None]]:
    """A session can make commits and then destroy them. Git fails on what still names them."""
    for name in differing(folder.then.files, folder.now.files):
        path = f"{folder.path}/{name}"
        if name.startswith("logs/"):
            lines = folder.now.text(name).split("\n")
            known = set(folder.then.text(name).split("\n"))
            sound = [line for line in lines if line in known or is_sound_reflog_entry(common, line)]
            if sound != lines:
                yield path, os.fsencode("\n".join(sound))
        elif name not in folder.then.refs and not will_exist(common, folder.now.refs.get(name, "")):
            yield path, None
        if _CACHE.fullmatch(name) and folder.now.content(name) is not None:
            yield path, None


def is_sound_reflog_entry(common: Moments, line: str) -> bool:
    return not line or all(
        is_object_id(each) and will_exist(common, each) for each in line.split(" ")[:2]
    )


def will_exist(common: Moments, value: str) -> bool:
    """False only for the id of an object that neither the folder nor the checkpoint has."""
    then, _, now = common
    if not (is_object_id(value) and value.strip("0")) or "objects/info/alternates" in then.files:
        return True
    return then.has_object(value) or now.has_object(value)


def _is_intact(container: str, then: GitFolder, later: GitFolder) -> bool:
    found = later.containers.get(container)
    pairs = zip(then.containers[container], found or (), strict=False)
    # Git touches a pack to keep it fresh, so one that was too large to hash goes by its size.
    return bool(found) and all(
        one.size == other.size and (one.digest == other.digest or one.omitted or other.omitted)
        for one, other in pairs
    )
