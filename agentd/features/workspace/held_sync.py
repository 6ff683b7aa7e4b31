"""One sync of a person's copies of the guarded folders in a checkout."""

import os
import sqlite3
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from anyio.to_thread import run_sync

from agentd.features.workspace.checkout import Checkout
from agentd.features.workspace.git_runner import GitRunner
from agentd.features.workspace.held_paths import Holding
from agentd.people.slots import Person
from agentd.projects import prompt_files, tree, trust
from agentd.projects.git import index
from agentd.projects.held import folders
from agentd.projects.held.folders import MARKER, SyncPolicy
from agentd.projects.held.store import Guarded, HeldStore, changed_in, open_root


@dataclass
class Synced:
    held: list[str] = field(default_factory=list)
    """Host paths."""
    held_in_work_tree: bool = False
    failed: dict[Guarded, str] = field(default_factory=dict)
    watched: dict[str, set[str]] = field(default_factory=dict)
    """For each folder of the host, the paths in it whose change calls for another sync."""
    # For git, relative to the checkout.
    needs_trust: list[str] = field(default_factory=list)
    filtered: list[str] = field(default_factory=list)
    ignored: list[str] = field(default_factory=list)
    unprotected: list[str] = field(default_factory=list)

    def watch(self, root: str, paths: Iterable[str]) -> None:
        self.watched.setdefault(root, set()).update(paths)


@dataclass(frozen=True)
class _Found:
    """In the held folders of the work tree."""

    needs_trust: list[str]
    links: list[str]
    """The project's own, on the way to a path that needs trust."""
    items: list[trust.Item]
    stale: list[str]
    missing: list[str]
    """Those of the stale that the project lacks."""


@dataclass(frozen=True)
class FolderSync:
    database: sqlite3.Connection
    git: GitRunner

    async def sync(
        self,
        project: int,
        person: Person,
        checkout: Checkout,
        store: HeldStore,
        holdings: Sequence[Holding],
        starting: bool,
        for_agent: bool,
    ) -> Synced:
        """For all the person's sessions there. The caller holds the store's lock."""
        guarded = list({g.key: g for one in holdings for g in one.guarded if g.is_folder}.values())
        if not guarded:
            return Synced()
        first = holdings[0]
        in_work_tree = [one for one in guarded if one.is_in_work_tree(first.checkout)]
        names = {name for holding in holdings for name in holding.trust}
        found = _Found([], [], [], [], [])
        if in_work_tree:
            found = await run_sync(_find, store, in_work_tree, names)
        acceptances = trust.Acceptances(self.database, project, person.uid)
        accepted = dict.fromkeys(found.links, b"")
        blanked = list(found.missing)
        for item in found.items:
            if acceptances.includes(item):
                accepted |= item.files
            elif starting:
                blanked.append(item.path)
        listed = await self.git.run(checkout, index.list_tracked(blanked)) if blanked else b""
        policy = SyncPolicy(
            needs_trust=found.needs_trust,
            accepted=accepted,
            tracked=index.sizes(listed),
            stale=frozenset(found.stale),
            mount_points={p: kind for one in holdings for p, kind in one.mount_points.items()},
            skipped={path for holding in holdings for path in holding.skipped},
            marked=True,
            starting=starting,
            for_agent=for_agent,
        )
        of_git = SyncPolicy(starting=starting)
        synced = Synced(needs_trust=found.needs_trust, filtered=list(found.stale))
        policies = {one: policy if one in in_work_tree else of_git for one in guarded}
        await run_sync(_sync, store, policies, synced)
        if first.git_dir and set(found.missing) - policy.tracked.keys():
            synced.watch(first.git_dir, ["index"])
        return synced


def _find(store: HeldStore, guarded: Sequence[Guarded], names: Iterable[str]) -> _Found:
    def is_inside(path: str) -> bool:
        return any(tree.under(path, one.path) for one in guarded)

    stale = [
        f"{state.guarded.path}/{name}"
        for holder, state in changed_in(store.path.parent, guarded[0].root)
        if holder != store.path and state.guarded in guarded
        for name in state.held
        if name not in state.superseded
    ]
    with open_root(guarded[0].root) as root:
        resolved = {name: tree.resolve(root, name) for name in prompt_files.expand(root, names)}
        paths = {name: (*to.links, *filter(None, [to.path])) for name, to in resolved.items()}
        inside = {name: kept for name in paths if (kept := list(filter(is_inside, paths[name])))}
        return _Found(
            needs_trust=sorted({path for kept in inside.values() for path in kept}),
            links=[link for name in inside if resolved[name].path for link in resolved[name].links],
            items=[item for item in trust.find(root, inside) if is_inside(item.path)],
            stale=sorted(set(stale)),
            missing=[path for path in stale if not tree.status(root, path)],
        )


def _sync(store: HeldStore, policies: dict[Guarded, SyncPolicy], synced: Synced) -> None:
    for guarded, policy in policies.items():
        try:
            with folders.opened(store, guarded) as folder:
                outcome = folder.sync(policy)
        except OSError as error:
            synced.failed[guarded] = str(error.strerror)
            continue
        synced.held += [os.path.join(guarded.host_path, name) for name in folder.state.held]
        synced.watch(guarded.root, (f"{path}/" for path in outcome.folders))
        copy = (os.path.join("files", name, "") for name in outcome.own_folders)
        synced.watch(str(store.folder(guarded)), copy)
        if policy.marked:
            synced.held_in_work_tree |= bool(outcome.held)
            synced.filtered += [*outcome.held, *outcome.reformatted]
            synced.unprotected += outcome.unprotected
            synced.ignored += [f"{guarded.path}/{MARKER}", *outcome.overlooked]
