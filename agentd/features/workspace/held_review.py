"""Showing held changes, and applying or discarding them."""

import hashlib
import json
import os
import shlex
from collections.abc import Collection, Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace

from anyio.to_thread import run_sync

from agentd.errors import AgentdError, Conflict, NotFound
from agentd.features.workspace import guard_rules
from agentd.features.workspace.checkout import Checkout
from agentd.features.workspace.git_runner import GitRunner
from agentd.features.workspace.held_changes import HeldChanges
from agentd.features.workspace.held_config import Pending
from agentd.people.slots import Person
from agentd.projects import guard_mounts, tree, trust
from agentd.projects.git import index, layout, named_paths
from agentd.projects.git.named_paths import NamedPath
from agentd.projects.git_config import Configs
from agentd.projects.guard_mounts import Rules
from agentd.projects.held import config, entries, folders
from agentd.projects.held.config import HeldConfig
from agentd.projects.held.entries import Blob
from agentd.projects.held.folders import HeldEdit
from agentd.projects.held.store import Guarded, HeldState, HeldStore, open_root
from agentd.projects.registry import Project, Projects
from agentd.protocol import diffs
from agentd.protocol.sharing import TrustItem
from agentd.protocol.text import one_line
from agentd.sessions.grants import LENDER
from agentd.sessions.records import Purpose

_MODES = {entries.FILE: "file", entries.EXECUTABLE: "executable file", entries.LINK: "link"}
_BATCH = 50


@dataclass(frozen=True)
class Held:
    """One change, as the person is shown it and as it would be applied."""

    item: TrustItem
    guarded: Guarded
    change: HeldEdit | Pending | None
    """None if it cannot be reviewed, and so can only be discarded."""
    names: tuple[str, ...] = ()
    """What a changed config has git take commands from. It is guarded from the next start on."""


@dataclass(frozen=True)
class HeldReview:
    changes: HeldChanges
    projects: Projects
    git: GitRunner

    async def listing(self, project: Project, person: Person, viewer: Person) -> list[Held]:
        store = self.changes.store(project.id, person)
        async with self.changes.locks[store]:
            return await self._listing(project, person, viewer, store)

    async def decide(
        self,
        project: Project,
        person: Person,
        viewer: Person,
        apply: Mapping[str, str],
        discard: Mapping[str, str | None],
    ) -> list[Held]:
        """Apply each change whose digest is the one that was shown. Returns those."""
        store = self.changes.store(project.id, person)
        async with self.changes.applying[project.id], self.changes.locks[store]:
            # Asked first: a writer that ends after the listing may have changed what was listed.
            has_writers = self._has_writers(project)
            listed = await self._listing(project, person, viewer, store)
            applied = [_as_seen(listed, path, digest) for path, digest in apply.items()]
            discarded = [_as_seen(listed, path, digest) for path, digest in discard.items()]
            if item := next((one.item for one in applied if one.item.state != "held"), None):
                cause = f"{item.path} cannot be reviewed: {item.diff}"
                raise Conflict("unreviewable", cause, "change it in a session, or add --discard")
            if has_writers and (first := next((one for one in applied if one.names), None)):
                cause = f"{first.item.path} has git use {first.names[0]}, which sessions can write"
                remedy = f"apply it when the writing sessions in {project.name} have ended"
                raise Conflict("cannot_apply", cause, remedy)
            # Removals come first, as a file may take the place of a folder.
            applied.sort(
                key=lambda one: not isinstance(one.change, HeldEdit) or bool(one.change.mine)
            )
            for held in (*applied, *discarded):
                try:
                    if held in discarded:
                        await run_sync(_discard, store, held)
                    else:
                        await self._apply(person, store, held)
                except OSError as error:
                    cause = f"cannot write {held.item.path}: {error.strerror}"
                    raise Conflict("cannot_apply", cause, "clear its way, and try again") from error
        await self._forget_sizes(project, applied)
        return applied

    async def _listing(
        self, project: Project, person: Person, viewer: Person, store: HeldStore
    ) -> list[Held]:
        rules = guard_rules.hidden_from(viewer.uid, self.projects, project, project.path)
        hidden = await run_sync(_hidden, project, rules)
        others = {one.path for one in self.projects.all() if one.owner != project.owner}
        found = []
        for state in await run_sync(_states, project, store, others):
            guarded = state.guarded
            name = one_line(os.path.relpath(guarded.host_path, project.path))
            seen_from = os.path.relpath(guarded.host_path, guarded.root)
            if any(_overlap(path, one) for path in hidden for one in (name, seen_from)):
                continue
            try:
                if guarded.is_folder:
                    found += await run_sync(_of_folder, name, store, guarded)
                    continue
                pending = await self.changes.configs.sync(person, HeldConfig(store, guarded))
                if pending.held:
                    found.append(
                        await run_sync(_of_config, name, project, guarded, pending, hidden)
                    )
            except FileNotFoundError:
                continue
            except (OSError, AgentdError) as error:
                cause = error.cause if isinstance(error, AgentdError) else str(error.strerror)
                found.append(Held(TrustItem(name, "unreviewable", "", cause), guarded, None))
        named = [replace(one, item=replace(one.item, held_by=person.name)) for one in found]
        return sorted(named, key=lambda held: held.item.path)

    def _has_writers(self, project: Project) -> bool:
        """One that is still starting counts too."""
        records = (session.record for session in self.changes.sessions.live.values())
        return any(
            project.id in (one.project_id, LENDER.get(one))
            for one in records
            if not one.read_only and one.purpose is not Purpose.INTERNAL
        )

    async def _apply(self, person: Person, store: HeldStore, held: Held) -> None:
        if isinstance(held.change, Pending):
            copy = HeldConfig(store, held.guarded)
            await self.changes.configs.apply(person, copy, held.change)
            await self.changes.configs.sync(person, copy)
        elif held.change:
            await run_sync(_apply, store, held.guarded, held.change)

    async def _forget_sizes(self, project: Project, applied: list[Held]) -> None:
        """The index may have the size of a stand-in, and git would call the file modified."""
        commands: dict[str, list[str]] = {}
        for held in applied:
            if isinstance(held.change, HeldEdit) and "/.git/" not in f"{held.guarded.host_path}/":
                argv = index.forget_size(f"{held.guarded.path}/{held.change.name}")
                commands.setdefault(held.guarded.root, []).append(shlex.join(argv))
        for root, lines in commands.items():
            checkout = Checkout(project.name, "" if root == project.path else root)
            for start in range(0, len(lines), _BATCH):
                script = "\n".join(lines[start : start + _BATCH])
                await self.git.run(checkout, ("/bin/sh", "-c", script), writes=True)


def _states(project: Project, store: HeldStore, of_others: Collection[str]) -> list[HeldState]:
    """Those in folders that are still the project's, and not another owner's project."""
    with ExitStack() as opened:
        found = layout.find(project.open(opened), opened)
    repository = found.common.path if found else project.path
    states = []
    for state in store.states():
        root = state.guarded.root
        is_ours = tree.under(root, project.path) or (
            root == repository and not any(tree.under(root, path) for path in of_others)
        )
        with suppress(OSError), open_root(state.guarded.root) as handle:
            if is_ours and os.fstat(handle).st_uid == project.folder_uid:
                states.append(state)
    return states


def _hidden(project: Project, rules: Rules) -> set[str]:
    """Each as it is written, and where that leads."""
    with open_root(project.path) as root:
        names = (name.rstrip("/") for name, _ in guard_mounts.hidden(root, rules))
        return {*names, *guard_mounts.hidden_paths(root, rules)}


def _overlap(one: str, other: str) -> bool:
    return tree.under(one, other) or tree.under(other, one)


def _of_folder(path: str, store: HeldStore, guarded: Guarded) -> list[Held]:
    with folders.opened(store, guarded) as folder:
        return [_of_file(f"{path}/{one_line(c.name)}", guarded, c) for c in folder.changes()]


def _apply(store: HeldStore, guarded: Guarded, change: HeldEdit) -> None:
    with folders.opened(store, guarded) as folder:
        folder.apply(change)


def _discard(store: HeldStore, held: Held) -> None:
    if not held.guarded.is_folder:
        HeldConfig(store, held.guarded).discard()
    elif isinstance(held.change, HeldEdit):
        with folders.opened(store, held.guarded) as folder:
            folder.discard(held.change)
    else:
        folders.discard_all(store, held.guarded)


def _as_seen(listed: list[Held], path: str, digest: str | None) -> Held:
    named = [held for held in listed if held.item.path == path]
    if not named:
        cause = f"no change to {path[:80]!r} is held"
        raise NotFound("no_such_path", cause, "`agentctl trust --list` shows those that are")
    held = next((held for held in named if held.item.digest == digest), named[0])
    if digest not in (None, held.item.digest):
        cause = f"{path} has changed since you were shown it"
        raise Conflict("content_changed", cause, "run `agentctl trust` again")
    return held


def _of_file(path: str, guarded: Guarded, change: HeldEdit) -> Held:
    theirs, mine = change.theirs, change.mine
    digest = _digest(change.name, entries.digest(theirs), entries.digest(mine))
    if mine and (mine.mode not in _MODES or len(mine.content) > trust.MAX_BYTES):
        cause = f"it is not a regular file of at most {trust.MAX_BYTES} bytes"
        return Held(TrustItem(path, "unreviewable", digest, cause), guarded, change)
    labels = [f"{path} ({_MODES.get(e.mode)})" if e else "/dev/null" for e in (theirs, mine)]
    diff = diffs.unified(_text(theirs), _text(mine), *labels)
    return Held(TrustItem(path, "held", digest, diff), guarded, change)


def _of_config(
    path: str, project: Project, guarded: Guarded, pending: Pending, hidden: Collection[str]
) -> Held:
    """It is shown with what git would take commands from, once the change is applied."""
    with open_root(project.path) as root:
        named = _named_by(root, os.path.relpath(guarded.host_path, project.path), pending)
        items = [item for one in named for item in _inspect(root, one, hidden)]
    digest = _digest(
        sorted(pending.replaced.items()),
        sorted(pending.held.items()),
        [item.digest for item in items],
    )
    if item := next((item for item in items if item.problem), None):
        cause = f"it has git use {item.name[:80]!a}, and {item.problem}"
        return Held(TrustItem(path, "unreviewable", digest, cause), guarded, pending)
    old, new = config.as_text(pending.replaced), config.as_text(pending.held)
    parts = [diffs.unified(old, new, path, path), *(trust.difference(one, None) for one in items)]
    names = tuple(one.value for one in named)
    return Held(TrustItem(path, "held", digest, "\n".join(parts)), guarded, pending, names)


def _named_by(root: int, file: str, pending: Pending) -> list[NamedPath]:
    configs, settings = Configs(root), pending.held
    if named_paths.WORK_TREE in settings:  # that moves a relative hooks folder
        settings = {**configs.read(file), **settings}
    work_tree = named_paths.work_tree(configs, file, settings)
    return list(named_paths.named_by(configs, file, settings, work_tree))


def _inspect(root: int, named: NamedPath, hidden: Collection[str]) -> list[trust.Item]:
    def is_hidden(path: str) -> bool:
        return any(_overlap(path.rstrip("/"), one) for one in hidden)

    if not (named.name and named.is_plain):
        problem = "that is not a plain path in the project, so set it outside agentd"
    elif is_hidden(named.name):
        problem = "that is hidden"
    elif not (named.name.endswith("/") or tree.status(root, named.name)):
        problem = "that does not exist, so it could not be guarded"
    else:
        return trust.find(root, [named.name], is_hidden)
    return [trust.Item(named.value, named.value, problem=problem)]


def _text(entry: Blob | None) -> str:
    return entry.content[: trust.MAX_BYTES].decode(errors="backslashreplace") if entry else ""


def _digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()
