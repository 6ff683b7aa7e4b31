"""Held changes in the life of sessions: the copies are synced at the start, meanwhile, and last."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import anyio
from anyio.to_thread import run_sync

from agentd.confine.plan import Access
from agentd.errors import AgentdError
from agentd.features.workspace import guard_rules, held_paths
from agentd.features.workspace.checkout import Checkout
from agentd.features.workspace.config_alerts import CREATED, HELD
from agentd.features.workspace.git_filter import GitFilter, HeldPaths
from agentd.features.workspace.guard_monitor import GuardMonitor, Wakeup
from agentd.features.workspace.held_config import HeldConfigs
from agentd.features.workspace.held_paths import HOLDING, Holding
from agentd.features.workspace.held_sync import FolderSync, Synced
from agentd.people.slots import People, Person
from agentd.projects.held import folders
from agentd.projects.held.config import HeldConfig
from agentd.projects.held.folders import HeldEdit
from agentd.projects.held.store import CONFIG, Guarded, HeldStore, changed_in, open_root
from agentd.projects.registry import Projects
from agentd.projects.watching import Listener, Watcher
from agentd.protocol.text import one_line
from agentd.sessions.events import Events
from agentd.sessions.hooks import SessionHooks
from agentd.sessions.registry import Sessions
from agentd.sessions.session import Session

# Git writes a file in several steps, and a rebase writes it many times.
PAUSE = 0.02
MAX_PAUSE = 0.5
MAX_NAMED = 8

_HELD = "changes to guarded paths are held, and have not reached the folder"
_STALE = (
    "until then the folder keeps the old files, so `git commit -a` outside agentd would revert what"
    " sessions committed of them"
)
_UNPROTECTED = (
    "a colleague holds new files in an agent's folder that this session cannot be shown: until"
    " they are applied, `git commit -a` would revert whatever of them has been committed"
)


@dataclass
class _Group:
    """One person's sessions in one checkout. They share the copies, and one monitor."""

    project: int
    person: Person
    checkout: Checkout
    store: HeldStore
    sessions: dict[str, Session] = field(default_factory=dict)
    held: list[str] = field(default_factory=list)
    """Host paths."""
    for_git: HeldPaths = field(default_factory=HeldPaths)
    wakeup: Wakeup = field(default_factory=Wakeup)
    monitoring: anyio.Lock = field(default_factory=anyio.Lock)

    @property
    def holdings(self) -> list[Holding]:
        return list(filter(None, (HOLDING.get(one.record) for one in self.sessions.values())))


@dataclass
class HeldChanges(SessionHooks):
    folder: Path
    people: People
    projects: Projects
    sessions: Sessions
    events: Events
    watcher: Watcher
    folders: FolderSync
    configs: HeldConfigs
    git_filter: GitFilter
    guard_monitor: GuardMonitor
    locks: defaultdict[HeldStore, anyio.Lock] = field(
        default_factory=lambda: defaultdict(anyio.Lock)
    )
    applying: defaultdict[int, anyio.Lock] = field(
        default_factory=lambda: defaultdict(partial(anyio.Lock, fast_acquire=True))
    )
    """For each project. A start must not read git's config while a change is being applied."""
    _groups: dict[tuple[HeldStore, Checkout], _Group] = field(default_factory=dict)

    def store(self, project: int, person: Person) -> HeldStore:
        path = self.folder / str(project) / f"{person.name}-{person.uid}"
        return HeldStore(path, (person.uid, person.gid))

    async def folders_with_changes(self, project: int, checkout: str) -> set[str]:
        """Those of that work tree in which anybody holds a change."""
        found = await run_sync(changed_in, self.folder / str(project), checkout)
        return {state.guarded.path for _, state in found}

    async def edits(self, project: int, checkout: str) -> list[HeldEdit]:
        """All that anybody holds in that work tree, named by their paths. May raise OSError."""
        found = []
        for store in (self.store(project, person) for person in self.people.all()):
            async with self.locks[store]:
                found += await run_sync(folders.edits_in, store, checkout)
        return found

    async def forget(self, project: int, checkout: str, *, with_changes: bool = False) -> None:
        """Drop the copies for a worktree that is gone."""
        for store in (self.store(project, person) for person in self.people.all()):
            async with self.locks[store]:
                await run_sync(_forget, store, checkout, with_changes)

    async def prepare(
        self, session: Session, holding: Holding, *, for_agent: bool
    ) -> dict[Guarded, str]:
        """Bring the copies up to date for a start. Returns what must stay read-only, and why."""
        HOLDING.set(session.record, holding)
        group = self._join(session)
        assert group
        group.store.create()
        synced = await self._sync(group, starting=True, for_agent=for_agent)
        HOLDING.set(session.record, holding.without(synced.failed))
        group.wakeup()
        return {one: cause for one, cause in synced.failed.items() if one in holding.guarded}

    def introduce(self, session: Session) -> None:
        """Tell the session's git of the stand-ins."""
        if (group := self._join(session)) and (holding := HOLDING.get(session.record)):
            ignored = (*group.for_git.ignored, *holding.ignored)
            self.git_filter.hold(session, replace(group.for_git, ignored=ignored))

    async def adopted(self, session: Session) -> None:
        self._join(session)

    async def monitor(self, session: Session) -> None:
        if (group := self._join(session)) is None:
            return
        listeners: dict[str, Listener] = defaultdict(lambda: partial(group.wakeup))
        async with group.monitoring:
            try:
                watched: dict[str, set[str]] = {}
                while True:
                    began = anyio.current_time()
                    synced = await self._sync(group)
                    spent = anyio.current_time() - began
                    await self._stop_unprotected(group, synced)
                    # What changed before it was watched has gone unseen, so look once more.
                    if synced.watched != watched:
                        group.wakeup()
                    watched = synced.watched
                    for root, paths in watched.items():
                        with suppress(FileNotFoundError), open_root(root) as fd:
                            self.watcher.watch(listeners[root], fd, paths)
                    # A session that changes such files in a loop must not have all our time.
                    await anyio.sleep(min(spent, MAX_PAUSE))
                    await group.wakeup.wait()
                    await anyio.sleep(PAUSE)
            except OSError as error:  # the host's limit on watches
                session.record.notices.append(f"its guards could not be kept up: {error}")
                await self.sessions.stop(session, "guard_lost", grace=0)
            finally:
                for listener in listeners.values():
                    self.watcher.forget(listener)

    async def ended(self, session: Session) -> None:
        if (group := self._join(session)) is None:
            return
        try:
            if session.failed_to_start or session.record.read_only:
                return
            before = group.held
            await self._withdraw_new(group, session)
            synced = await self._sync(group)
            for notice in _notices(session, synced):
                if notice not in session.record.notices:
                    session.record.notices.append(notice)
            # Even if our monitor has seen the change already: theirs may not have woken yet.
            for other in self._colleagues(group) if group.held or before else ():
                await self._sync(other)
        finally:
            del group.sessions[session.id]
            if not group.sessions:
                del self._groups[group.store, group.checkout]

    async def refresh(self, project: int) -> None:
        """Bring the project's running sessions up to date."""
        for group in [group for group in self._groups.values() if group.project == project]:
            await self._sync(group)

    def _join(self, session: Session) -> _Group | None:
        record, checkout = session.record, Checkout.used_by(session.record)
        person = self.people.by_uid(record.uid)
        if not (HOLDING.get(record) and checkout and person and record.project_id):
            return None
        store = self.store(record.project_id, person)
        group = _Group(record.project_id, person, checkout, store)
        group = self._groups.setdefault((store, checkout), group)
        group.sessions[session.id] = session
        return group

    def _colleagues(self, group: _Group) -> list[_Group]:
        groups = self._groups.values()
        return [one for one in groups if one.checkout == group.checkout and one is not group]

    async def _sync(
        self, group: _Group, *, starting: bool = False, for_agent: bool = False
    ) -> Synced:
        # A monitor is cancelled when its session ends, which must not cut a step in two.
        with anyio.CancelScope(shield=True):
            async with self.locks[group.store]:
                holdings = group.holdings
                synced = await self.folders.sync(
                    group.project,
                    group.person,
                    group.checkout,
                    group.store,
                    holdings,
                    starting,
                    for_agent,
                )
                for guarded in {one for holding in holdings for one in holding.guarded}:
                    if not guarded.is_folder:
                        await self._sync_config(group, guarded, synced)
        self._tell(group, synced)
        return synced

    async def _sync_config(self, group: _Group, guarded: Guarded, synced: Synced) -> None:
        config = HeldConfig(group.store, guarded)
        synced.watch(guarded.root, [guarded.path])
        synced.watch(str(group.store.path / CONFIG), [config.name])
        try:
            is_held = bool((await self.configs.sync(group.person, config)).held)
        except FileNotFoundError:
            return
        except OSError as error:
            synced.failed[guarded] = str(error.strerror)
            return
        except AgentdError:  # its sessions can mend it, and `trust` says what is wrong
            is_held = True
        if is_held:
            synced.held.append(guarded.host_path)

    def _tell(self, group: _Group, synced: Synced) -> None:
        group.for_git = HeldPaths(
            *map(tuple, (synced.needs_trust, synced.filtered, synced.ignored))
        )
        for session in group.sessions.values():
            self.introduce(session)
            if (holding := HOLDING.get(session.record)) is None:
                continue
            if synced.unprotected and _UNPROTECTED not in session.record.notices:
                session.record.notices.append(_UNPROTECTED)
            if holding.mount_points:  # replacing a file of the copy knocks off what is on it
                self.guard_monitor.wake(session)
            if (names := _names(holding, synced.held)) != session.record.held:
                session.record.held = names
                session.publish("session.held", paths=names)
        if group.held != sorted(synced.held):
            group.held = sorted(synced.held)
            for other in self._colleagues(group):
                other.wakeup()
            project = self.projects.by_id(group.project)
            owner = project and self.people.by_uid(project.owner)
            if project and owner and owner.uid != group.person.uid:
                about = {"person": owner.name, "project": project.name}
                self.events.publish(
                    "trust.held", slot=owner.uid, held_by=group.person.name, **about
                )

    async def _stop_unprotected(self, group: _Group, synced: Synced) -> None:
        """An agent could load anything from a copy that we cannot read."""
        for session in list(group.sessions.values()):
            holding = HOLDING.get(session.record)
            if holding and session.launched.is_set() and session.pidfd is not None:
                for guarded in holding.in_work_tree:
                    if cause := synced.failed.get(guarded):
                        notice = f"its guard on {guarded.path} could not be kept up: {cause}"
                        session.record.notices.append(notice)
                        session.record.ended_by = session.record.ended_by or "guard_lost"
                        session.kill()

    async def _withdraw_new(self, group: _Group, session: Session) -> None:
        """A missing path has no guard, so a new submodule's config and hooks are real."""
        holding = HOLDING.get(session.record)
        assert holding
        found, unsearched = await run_sync(_new_in_repository, holding)
        for folder in unsearched:
            self._warn(group, session, folder, guard_rules.UNSEARCHED)
        if not found or await self._is_a_colleagues(group, holding):
            return
        assert holding.repository
        main = Guarded(holding.repository, "config", is_folder=False)
        async with self.locks[group.store]:
            for guarded in found:
                try:
                    if guarded.is_folder:
                        is_held = await run_sync(_withdraw_hooks, group.store, guarded)
                    else:
                        config = HeldConfig(group.store, guarded)
                        is_held = await self.configs.withdraw(group.person, config, main)
                except (OSError, AgentdError) as error:
                    self._warn(group, session, guarded.host_path, str(error))
                else:
                    if is_held:  # it may have been made on the host, where it is now missed
                        (path,) = _names(holding, [guarded.host_path])
                        self.guard_monitor.alerts.publish(HELD, group.checkout, path, [session])
                    await self._extend(group, guarded)

    def _warn(self, group: _Group, session: Session, host_path: str, cause: str) -> None:
        """The owner hears of it too: theirs is the git that would run it."""
        holding = HOLDING.get(session.record)
        assert holding
        (path,) = _names(holding, [host_path])
        session.record.notices.append(
            f"what is new in {path} could not be held ({cause}); read it before you run git"
            " outside agentd"
        )
        self.guard_monitor.alerts.publish(CREATED, group.checkout, path, [session])

    async def _is_a_colleagues(self, group: _Group, holding: Holding) -> bool:
        """Whoever holds a submodule's address probably made its folder, and still uses it."""
        assert holding.repository
        main = Guarded(holding.repository, "config", is_folder=False)

        async def has_submodules(one: _Group) -> bool:
            with suppress(OSError, AgentdError):
                async with self.locks[one.store]:
                    pending = await self.configs.sync(one.person, HeldConfig(one.store, main))
                return any(key.startswith("submodule.") for key in pending.held)
            return False

        others = [one for one in self._colleagues(group) if main.host_path in one.held]
        return any([await has_submodules(one) for one in others]) and not await has_submodules(
            group
        )

    async def _extend(self, group: _Group, guarded: Guarded) -> None:
        """The person's other sessions go on with the copy."""
        for session in list(group.sessions.values()):
            holding = HOLDING.get(session.record)
            if holding is None or guarded.host_path in holding.known:
                continue
            known = (*holding.known, guarded.host_path)
            HOLDING.set(
                session.record, replace(holding, known=known, guarded=(*holding.guarded, guarded))
            )
            access = Access.READ if session.record.read_only else Access.WRITE
            with ExitStack() as opened, suppress(AgentdError):  # it has ended
                step = held_paths.step(holding, guarded, group.store, access, opened)
                await self.guard_monitor.launcher.amend(
                    session.require_live(), session.user, [step]
                )


def _new_in_repository(holding: Holding) -> tuple[list[Guarded], list[str]]:
    """Also the folders that can no longer be searched."""
    if holding.repository:
        with suppress(OSError), open_root(holding.repository) as root:
            present, unsearched = held_paths.of_repository(holding.repository, root)
            new = [one for one in present if holding.could_have_made(one)]
            return new, [folder for folder in unsearched if folder not in holding.known]
    return [], []


def _forget(store: HeldStore, checkout: str, with_changes: bool) -> None:
    for state in store.states():
        if state.guarded.root == checkout and (with_changes or not state.held):
            folders.discard_all(store, state.guarded)


def _withdraw_hooks(store: HeldStore, guarded: Guarded) -> bool:
    with folders.opened(store, guarded) as folder:
        folder.withdraw()
        return bool(folder.state.held)


def _names(holding: Holding, held: Iterable[str]) -> list[str]:
    return sorted(one_line(os.path.relpath(path, holding.checkout)) for path in held)


def _notices(session: Session, synced: Synced) -> Iterator[str]:
    project = session.record.project
    if names := session.record.held:
        yield f"{_HELD}: {_some(names)}; `agentctl trust -p {project}` shows and applies them"
    if synced.held_in_work_tree:
        yield _STALE


def is_notice(text: str) -> bool:
    """Whether it tells of the changes that were held when a session ended."""
    return text.startswith((_HELD, _STALE))


def _some(names: Sequence[str]) -> str:
    more = f" and {len(names) - MAX_NAMED} more" if len(names) > MAX_NAMED else ""
    return ", ".join(names[:MAX_NAMED]) + more
