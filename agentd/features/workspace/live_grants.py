"""Folders given to a session that is already running, and taken back."""

import os
import sqlite3
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace
from weakref import WeakKeyDictionary

import anyio

from agentd.confine.launcher import Launcher
from agentd.confine.plan import GRANTS, Access, Unmount
from agentd.errors import AgentdError, Conflict, Invalid, NotFound, TooMany
from agentd.kernel import beneath
from agentd.people.callers import Caller
from agentd.projects.folders import Opened
from agentd.projects.registry import Projects
from agentd.protocol.grants import AddGrant, Grant
from agentd.protocol.text import as_name, check_name
from agentd.sessions import host_access
from agentd.sessions.grants import Grants
from agentd.sessions.landlock_only import require_namespaces
from agentd.sessions.records import Note, Records
from agentd.sessions.session import Session

MAX_GRANTS = 32

_NOTE = Note("grants", list[Grant])


@dataclass(frozen=True)
class LiveGrants:
    grants: Grants
    launcher: Launcher
    projects: Projects
    records: Records
    locks: WeakKeyDictionary[Session, anyio.Lock] = field(default_factory=WeakKeyDictionary)

    def of(self, session: Session) -> list[Grant]:
        return self.last_of(session) if session.pidfd is not None else []

    def last_of(self, session: Session) -> list[Grant]:
        """Those that it has, or had when it ended."""
        return _NOTE.get(session.record) or []

    async def add(self, caller: Caller, session: Session, request: AddGrant) -> Grant:
        caller.require_host("grant a path of the host")
        require_namespaces(session.record.namespaces, "a grant to a running session")
        await session.launched.wait()
        async with self.locks.setdefault(session, anyio.Lock()):
            with ExitStack() as opened:
                init = opened.enter_context(beneath.closing(os.dup(session.require_live())))
                access = Access.WRITE if request.write else Access.READ
                folder, bind = self.grants.check(caller, request.path, access, "a grant", opened)
                name = check_name(request.name or as_name(os.path.basename(folder.path)), "grant")
                self._check(session, folder, name, write=request.write)
                grant = Grant(name, folder.path, f"{GRANTS}/{name}", request.write)
                bind = replace(bind, target=grant.target)
                # The session would see the folder for a moment before the masks within it.
                if any(self.grants.masks([bind], session.record.uid)):
                    cause = f"{folder.path} holds something that this session may not see"
                    raise Invalid("bad_grant", cause, "grant a narrower folder, or use --read")
                host_access.note(session)
                # Noted first: a grant that a restarted daemon knew nothing of could not be revoked.
                _NOTE.set(session.record, [*self.of(session), grant])
                self.grants.note_projects(session.record, folder.path)
                try:
                    self.records.save(session.record)
                    await self.launcher.amend(init, session.user, [bind])
                except BaseException:
                    with anyio.CancelScope(shield=True), suppress(AgentdError):
                        await self._take_back(session, grant)
                    self._drop(session, grant)
                    raise
        session.publish("grant.added", path=grant.path, target=grant.target, write=grant.write)
        return grant

    async def revoke(self, session: Session, name: str) -> Grant:
        async with self.locks.setdefault(session, anyio.Lock()):
            session.require_live()
            grant = next((grant for grant in self.of(session) if grant.name == name), None)
            if grant is None:
                cause = f"{session.record.name} has no grant {name!r}"
                raise NotFound(
                    "no_such_grant", cause, f"see `agentctl grant {session.record.name}`"
                )
            await self._take_back(session, grant)
            self._drop(session, grant)
        session.publish("grant.revoked", path=grant.path, target=grant.target)
        return grant

    def _check(self, session: Session, folder: Opened, name: str, *, write: bool) -> None:
        if not folder.is_folder:
            raise Invalid(
                "bad_grant", f"{folder.path} is not a folder", "grant the one that holds it"
            )
        if write and session.record.may_set_gid:
            cause = "a session in a group-shared project could leave setgid files in that folder"
            raise Invalid("bad_grant", cause, "leave out --write, or start a session with it")
        # Seen through a grant, a project has none of its guards and hides nothing.
        for project in (*self.projects.holding(folder.path), *self.projects.beneath(folder.path)):
            if project.id == session.record.project_id:
                cause = f"{folder.path} is, holds or lies in the session's own project"
                raise Invalid("bad_grant", cause, "grant a folder outside it")
            if write:
                cause = f"{folder.path} is, holds or lies in a project, whose guards it would lift"
                raise Invalid("bad_grant", cause, "leave out --write, or start a session there")
        granted = self.of(session)
        if any(grant.name == name for grant in granted):
            cause = f"{session.record.name} already has a grant called {name}"
            raise Conflict("name_taken", cause, "revoke that one, or choose another with --name")
        if len(granted) >= MAX_GRANTS:
            cause = f"a session may have {MAX_GRANTS} grants"
            raise TooMany("too_many_grants", cause, "revoke one with `agentctl grant --revoke`")

    async def _take_back(self, session: Session, grant: Grant) -> None:
        with beneath.closing(os.dup(session.require_live())) as init:
            await self.launcher.amend(init, session.user, [Unmount(grant.target, "revoked")])

    def _drop(self, session: Session, grant: Grant) -> None:
        _NOTE.set(session.record, [other for other in self.of(session) if other != grant])
        with suppress(sqlite3.OperationalError):
            self.records.save(session.record)
