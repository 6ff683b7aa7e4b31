"""Making a session's guard mounts, and making them again when they are lost.

When a file is replaced by a rename from outside the session, the kernel drops what was mounted
on it. So each session's mounts are worked out again whenever the folder changes near one, and
compared with the mounts that the session really has.
"""

import os
import re
import sqlite3
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from pathlib import Path

import anyio

from agentd.confine.launcher import Launcher
from agentd.confine.plan import Access, Guard, Redirect, Step
from agentd.errors import AgentdError, TimedOut
from agentd.features.workspace.checkout import Checkout
from agentd.features.workspace.config_alerts import ConfigAlerts
from agentd.features.workspace.git_filter import GitFilter
from agentd.features.workspace.git_runner import GitRunner
from agentd.features.workspace.guard_rules import GIT
from agentd.features.workspace.leases import SessionLeases
from agentd.features.workspace.scanner import GuardScanner
from agentd.projects import prompt_files, tree, trust
from agentd.projects.folders import Opened
from agentd.projects.git import index, layout
from agentd.projects.guard_mounts import GuardKind, GuardMount, Rules
from agentd.projects.guard_steps import Steps
from agentd.projects.leases import LeaseManager
from agentd.projects.registry import Projects
from agentd.projects.watching import Listener, Watcher
from agentd.sessions.records import Note
from agentd.sessions.registry import Sessions
from agentd.sessions.session import Session
from agentd.sessions.start import SandboxSpec, StartContext, Workspace

ATTEMPTS = 8
# The first look finds whatever changed since the start, and can let its caller be answered first.
FIRST_PAUSE = 0.02
LONGEST_STALL, STALL_PAUSE = 120.0, 0.25

_BURYING = (GuardKind.VIEW, GuardKind.OPEN, GuardKind.HELD, GuardKind.SEALED)


@dataclass(frozen=True)
class GuardState:
    """What it takes to make the guard mounts again. It is stored with the session's record."""

    target: str
    rules: Rules
    in_repository: tuple[str, ...] = ()
    """Guarded files of a linked worktree's repository, which lies outside the folder."""
    redirects: dict[str, str] = field(default_factory=dict)
    """Those of them that are held, each with the session's path of the copy."""


STATE = Note("folder", GuardState)


class Wakeup:
    """Calls that come while nobody waits count as one."""

    def __init__(self) -> None:
        self._called = anyio.Event()

    def __call__(self) -> None:
        self._called.set()

    async def wait(self) -> None:
        await self._called.wait()
        self._called = anyio.Event()


@dataclass(frozen=True)
class GuardMonitor:
    database: sqlite3.Connection
    projects: Projects
    sessions: Sessions
    launcher: Launcher
    watcher: Watcher
    leases: SessionLeases
    git: GitRunner
    git_filter: GitFilter
    alerts: ConfigAlerts
    scanner: GuardScanner
    id_mapped: bool
    _applied: dict[str, dict[str, GuardMount]] = field(default_factory=dict)
    _wakeups: dict[str, Wakeup] = field(default_factory=dict)

    async def first_steps(
        self,
        ctx: StartContext,
        ws: Workspace,
        spec: SandboxSpec,
        state: GuardState,
        wanted: Sequence[GuardMount],
    ) -> list[Step]:
        """The steps for a start."""
        checkout = None
        if ctx.live:
            checkout = Checkout.of(ws)
            STATE.set(ctx.live.session.record, state)
            self._applied[ctx.live.session.id] = {mount.path: mount for mount in wanted}
        return await self._steps(checkout, ws.folder, state, wanted, wanted, spec.resources)

    def forget(self, session: Session) -> None:
        self._applied.pop(session.id, None)
        self._wakeups.pop(session.id, None)

    def wake(self, session: Session) -> None:
        if wakeup := self._wakeups.get(session.id):
            wakeup()

    async def monitor(self, session: Session) -> None:
        """Refuse rather than weaken: a session whose guards can't be kept in place is stopped."""
        state, checkout = STATE.get(session.record), Checkout.used_by(session.record)
        if not (state and checkout):
            return
        if session.record.request.terminal:  # the supervisor has let the others wait already
            await anyio.sleep(FIRST_PAUSE)
        wakeup = self._wakeups[session.id] = Wakeup()
        repository_wakeup = partial(wakeup)  # a listener of its own, as it watches another folder
        try:
            with ExitStack() as opened:
                folder = await self._open(checkout, opened)
                while True:
                    began = time.process_time()
                    await _persist(partial(self._reapply, session, checkout, folder, state, wakeup))
                    await _persist(
                        partial(self._reapply_repository, session, folder, state, repository_wakeup)
                    )
                    # A session that changes such files in a loop must not have all our time.
                    await anyio.sleep(time.process_time() - began)
                    await wakeup.wait()
        except Exception as error:
            session.record.notices.append(f"its guards could not be kept up: {error}")
            await self.sessions.stop(session, "guard_lost", grace=0)
        finally:
            self.watcher.forget(wakeup)
            self.watcher.forget(repository_wakeup)

    async def _open(self, checkout: Checkout, until: ExitStack) -> Opened:
        """A file server that stalls for a while is no reason to stop everybody who works on it."""
        with anyio.move_on_after(LONGEST_STALL):
            while True:
                try:
                    return checkout.open(self.projects, until)
                except TimedOut:
                    await anyio.sleep(STALL_PAUSE)
        return checkout.open(self.projects, until)

    async def _reapply(
        self,
        session: Session,
        checkout: Checkout,
        folder: Opened,
        state: GuardState,
        wakeup: Wakeup,
    ) -> None:
        root, record = folder.descriptor, session.record
        applied = self._applied.setdefault(session.id, {})
        # Watching comes before looking, or a change between the two would go unseen.
        self.watcher.watch(wakeup, root, self._of_interest(checkout, root, state, applied))
        self._restore_placeholders(session, checkout, root, state)
        self.alerts.check(checkout, root)
        assert record.project_id is not None
        accepted = trust.Acceptances(self.database, record.project_id, record.uid)
        wanted = (await self.scanner.scan(record.uid, root, state.rules, accepted)).mounts
        due = _due(wanted, applied, _mount_points(record.pid, state.target))
        unwatched = [mount for mount in wanted if mount.path not in applied]
        self.git_filter.mask(
            session, root, (mount.path for mount in wanted if mount.alters_content)
        )
        if due:
            with ExitStack() as opened:
                steps = await self._steps(checkout, folder, state, due, wanted, opened)
                await self.launcher.amend(session.require_live(), session.user, steps)
            session.publish("session.guarded", paths=[mount.path for mount in due])
        applied.update((mount.path, mount) for mount in (*due, *unwatched))
        if unwatched:
            wakeup()

    async def _reapply_repository(
        self, session: Session, folder: Opened, state: GuardState, wakeup: Listener
    ) -> None:
        with ExitStack() as opened:
            if not state.in_repository or (found := layout.find(folder, opened)) is None:
                return
            top, root = found.common.path, found.common.descriptor
            paths = [path.removeprefix(f"{top}/") for path in state.in_repository]
            self.watcher.watch(wakeup, root, paths)
            mounted = _mount_points(session.record.pid, top)
            lost = [path for path in paths if path not in mounted and tree.status(root, path)]
        if lost:
            targets = (f"{top}/{path}" for path in lost)
            steps = [
                Redirect(target, to, GIT)
                if (to := state.redirects.get(target))
                else Guard(target, GIT)
                for target in targets
            ]
            await self.launcher.amend(session.require_live(), session.user, steps)

    def _restore_placeholders(
        self, session: Session, checkout: Checkout, root: int, state: GuardState
    ) -> None:
        """`git clean` outside the session removes an empty folder, and our wall with it."""
        leases = LeaseManager(self.leases.journal, checkout.key, root)
        for hold in self.leases.journal.holds(checkout.key):
            is_needed = f"{hold.path}/" in (*state.rules.protect, *state.rules.unprotect)
            if hold.session == session.id and is_needed and not tree.status(root, hold.path):
                leases.acquire_folder(session.id, hold.path)

    def _of_interest(
        self, checkout: Checkout, root: int, state: GuardState, applied: dict[str, GuardMount]
    ) -> set[str]:
        rules = state.rules
        whole = (f"{path}/" for path, mount in applied.items() if mount.kind is GuardKind.VIEW)
        exact = (name.rstrip("/") for name in (*rules.protect, *rules.hide, *rules.dotenv_files))
        blocks = (e.path for e in self.leases.journal.entries(checkout.key) if not e.is_folder)
        alarming = () if rules.read_only else (*self.alerts.paths, *self.alerts.pointers(checkout))
        trusted = {*map(prompt_files.folder_of, rules.trust)}
        inner = (
            f"{path}/"
            for name in tree.possible(root, trusted)
            if name.endswith("/") and (real := tree.resolve(root, name).path)
            for path in (
                real,
                *(p for p, is_dir in islice(tree.walk(root, real), trust.MAX_FILES) if is_dir),
            )
        )
        return {*applied, *whole, *exact, *blocks, "AGENTS.md", *trusted, *alarming, *inner}

    async def _steps(
        self,
        checkout: Checkout | None,
        folder: Opened,
        state: GuardState,
        due: Sequence[GuardMount],
        wanted: Sequence[GuardMount],
        until: ExitStack,
    ) -> list[Step]:
        blanks = (mount.path for mount in due if mount.kind is GuardKind.BLANK)
        blanked = [path for path in blanks if path not in state.rules.inner_projects]
        tracked = {}
        if checkout and blanked:
            tracked = index.sizes(await self.git.run(checkout, index.list_tracked(blanked)))
        mapped_from = folder.owner if self.id_mapped else None
        access = Access.READ if state.rules.read_only else Access.WRITE
        make = Steps(
            folder.descriptor, state.target, mapped_from, tracked, state.rules.skills, access, until
        )
        return [step for mount in due for step in make.of(mount, wanted)]


async def _persist(reapply: Callable[[], Awaitable[None]]) -> None:
    """A path may change again between our look and the mount."""
    for attempt in range(ATTEMPTS - 1):
        try:
            return await reapply()
        except (AgentdError, OSError):
            await anyio.sleep(0.01 * 2**attempt)
    await reapply()


def _due(
    wanted: Sequence[GuardMount], applied: dict[str, GuardMount], mounted: set[str]
) -> list[GuardMount]:
    due: list[GuardMount] = []
    for mount in wanted:
        before = applied.get(mount.path)
        # A copy of accepted bytes is as good as ever when the real file has moved on.
        tightened = mount.kind is GuardKind.BLANK and (
            before is None or before.kind is not GuardKind.COPY
        )
        outdated = (tightened or mount.kind is GuardKind.VIEW) and mount != before
        buried = any(o.kind in _BURYING and tree.under(mount.path, o.path) for o in due)
        if mount.path not in mounted or outdated or buried:
            due.append(mount)
    return due


def _mount_points(pid: int, target: str) -> set[str]:
    """Those beneath `target` in that process's view, relative to it."""
    fields = (
        line.split(b" ")[4] for line in Path(f"/proc/{pid}/mountinfo").read_bytes().splitlines()
    )
    points = (re.sub(rb"\\([0-7]{3})", lambda code: bytes([int(code[1], 8)]), f) for f in fields)
    return {os.fsdecode(point).removeprefix(f"{target}/") for point in points}
