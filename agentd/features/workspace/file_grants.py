"""`--read FILE`: a mount holds on to one inode, and most programs save by renaming another over it.

Landlock takes no new rule for the new inode either. So the file is mounted among the grants that
come later, where it can be replaced, and its own path is a link to there.
"""

import os
import sqlite3
import stat
import time
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace

import anyio

from agentd.confine.launcher import Launcher
from agentd.confine.plan import GRANTS, Access, Bind, Link, Unmount
from agentd.errors import AgentdError
from agentd.features.workspace.guard_monitor import Wakeup
from agentd.kernel import paths
from agentd.kernel.beneath import closing
from agentd.people.callers import Caller
from agentd.people.slots import People
from agentd.projects.folders import within
from agentd.projects.watching import Watcher
from agentd.sessions.grants import Grants
from agentd.sessions.hooks import SessionHooks
from agentd.sessions.records import Note, Records
from agentd.sessions.session import Session
from agentd.sessions.start import SandboxSpec, StartContext, Workspace

_BASE_MOUNTS = ("/usr", "/etc", "/sys", "/proc", "/dev", "/tmp")
_LEAST_PAUSE = 0.1


@dataclass(frozen=True)
class _Followed:
    path: str
    target: str
    inode: int


_NOTE = Note("file_grants", list[_Followed])


@dataclass(frozen=True)
class FileGrants(SessionHooks):
    grants: Grants
    people: People
    launcher: Launcher
    watcher: Watcher
    records: Records

    def follow(self, ctx: StartContext, ws: Workspace, spec: SandboxSpec) -> None:
        """It must see every mount: a file within another is that one's to show."""
        mounts = (step.target for step in spec.steps if isinstance(step, Bind))
        around, followed = [*_BASE_MOUNTS, ws.target, *mounts], list[_Followed]()
        for bind in spec.grants if ctx.namespaces and ctx.request.read else ():
            info = os.fstat(bind.source.descriptor)
            is_alone = sum(within(bind.target, other) for other in around) == 1
            if bind.why.startswith("--read") and stat.S_ISREG(info.st_mode) and is_alone:
                target = f"{GRANTS}/.{len(followed)}/{os.path.basename(bind.target)}"
                spec.steps[spec.steps.index(bind)] = replace(bind, target=target)
                spec.steps.append(Link(bind.target, target, bind.why))
                followed.append(_Followed(bind.target, target, info.st_ino))
        if ctx.live and followed:
            _NOTE.set(ctx.live.session.record, followed)

    async def monitor(self, session: Session) -> None:
        async with anyio.create_task_group() as tasks:
            for followed in _NOTE.get(session.record) or ():
                tasks.start_soon(self._keep_current, session, followed)

    async def _keep_current(self, session: Session, followed: _Followed) -> None:
        wakeup, (folder, name) = Wakeup(), os.path.split(followed.path)
        try:
            while True:
                began = time.process_time()
                # While the file is missing or not the person's, the session keeps the last one.
                with suppress(AgentdError, OSError):
                    with closing(paths.open_path(folder)) as parent:
                        self.watcher.watch(wakeup, parent, [name])
                    followed = await self._remount(session, followed)
                await anyio.sleep(max(_LEAST_PAUSE, time.process_time() - began))
                await wakeup.wait()
        finally:
            self.watcher.forget(wakeup)

    async def _remount(self, session: Session, followed: _Followed) -> _Followed:
        """The new file is checked as a new grant would be."""
        if (person := self.people.by_uid(session.record.uid)) is None:
            return followed
        with ExitStack() as opened:
            caller = Caller.of(person)
            file, bind = self.grants.check(caller, followed.path, Access.READ, "--read", opened)
            is_plain = file.path == followed.path and stat.S_ISREG(file.info.st_mode)
            if not is_plain or file.info.st_ino == followed.inode:
                return followed
            init = opened.enter_context(closing(os.dup(session.require_live())))
            steps = Unmount(followed.target, "replaced"), replace(bind, target=followed.target)
            await self.launcher.amend(init, session.user, steps)
        # The old inode is free now, and a later daemon must not take its next use for this file.
        mounted, record = replace(followed, inode=file.info.st_ino), session.record
        _NOTE.set(
            record, [mounted if each == followed else each for each in _NOTE.get(record) or ()]
        )
        with suppress(sqlite3.OperationalError):
            self.records.save(record)
        return mounted
