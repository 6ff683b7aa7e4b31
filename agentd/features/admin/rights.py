"""Ending what a change of rights leaves without the right to go on.

A session rests on a few rights, such as a role in its project and the use of an account. Each is
checked before a change and after it, and a session that has lost one is stopped. So no change has
to know whom it affects, and a right that is taken and given back in one change ends nothing.
"""

import sqlite3
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Any

import anyio
import anyio.abc

from agentd.agents.accounts import Accounts
from agentd.people.slots import People
from agentd.projects.registry import Projects
from agentd.protocol.projects import Role
from agentd.protocol.sessions import NO_ACCOUNT
from agentd.protocol.text import listed
from agentd.sessions import audience
from agentd.sessions.audience import Audience
from agentd.sessions.grants import GRANTED_PROJECTS, LENDER, WIDENED
from agentd.sessions.hooks import Service
from agentd.sessions.records import Purpose, Record
from agentd.sessions.registry import Sessions
from agentd.sessions.session import Session

MAX_NAMED = 8
"""In one notice."""

Right = tuple[Callable[..., bool], *tuple[Any, ...]]
"""A check and its arguments. Many sessions share one, and it is made once."""


@dataclass(frozen=True)
class Revoker(Service):
    database: sqlite3.Connection
    people: People
    projects: Projects
    accounts: Accounts
    sessions: Sessions
    tasks: anyio.abc.TaskGroup

    @asynccontextmanager
    async def changing_rights(self) -> AsyncIterator[Callable[[], list[Session]]]:
        """One transaction, after which whatever has lost a right is ended.

        The block must not await, and should leave its events for afterwards. If it raises, it is
        rolled back and nothing ends. It gets a function that lists what would end so far.
        """
        rights = {each: set(self._rights_of(each.record)) for each in self.sessions.live.values()}
        held, ending = _holding(set[Right]().union(*rights.values())), list[Session]()

        def losing_a_right() -> list[Session]:
            lost = held - _holding(held)
            return [session for session, its in rights.items() if its & lost]

        try:
            with self.database:
                yield losing_a_right
                ending = losing_a_right()
        finally:  # even if a full disk has failed the commit
            async with anyio.create_task_group() as tasks:
                for session in ending:
                    tasks.start_soon(self.sessions.stop, session, "access_revoked")

    async def recovered(self, live: list[Session]) -> None:
        """The last daemon may have been killed between a change and its stops."""
        needs = {session: set(self._rights_needed(session.record)) for session in live}
        held = _holding(set[Right]().union(*needs.values()))
        for session in (session for session, its in needs.items() if its - held):
            self.tasks.start_soon(self.sessions.stop, session, "access_revoked")

    def _rights_of(self, record: Record) -> Iterator[Right]:
        """All that the session may have made use of, if its person holds them."""
        uid = record.uid
        yield from self._rights_needed(record)
        # What began as a reader's needs no more, whatever role its person has had since.
        is_readers = audience.of(record) in (Audience.READER, Audience.GUEST)
        if record.project_id and (WIDENED.get(record) or not is_readers):
            yield from ((self._has_role, uid, record.project_id, role) for role in Role)
        if name := record.request.account:
            # A usage terminal runs as the keeper, whichever manager is looking at it.
            is_usage_terminal = record.purpose is Purpose.INTERNAL and record.request.terminal
            if is_usage_terminal and (account := self.accounts.named(name)):
                yield from ((self._manages, manager, name) for manager in account.members.managers)

    def _rights_needed(self, record: Record) -> Iterator[Right]:
        """Those without which it could not have got what it has."""
        serves = audience.of(record)
        if record.project_id and serves is not Audience.GUEST:
            role = Role.EDITOR if serves is Audience.WRITER else Role.READER
            yield self._has_role, record.uid, record.project_id, role
        if lender := LENDER.get(record):
            role = Role.READER if record.read_only else Role.EDITOR
            yield self._has_role, record.uid, lender, role
        for granted in GRANTED_PROJECTS.get(record) or ():
            yield self._may_grant, record.uid, granted
        if record.request.account not in (None, NO_ACCOUNT):
            yield self._may_use, record.uid, record.request.account

    def _is_admin(self, uid: int) -> bool:
        person = self.people.by_uid(uid)
        return person is not None and (person.admin or person.login_uid == 0)

    def _has_role(self, uid: int, project_id: int, least: Role) -> bool:
        project = self.projects.by_id(project_id)
        role = project.role_of(uid) if project else None
        return role is not None and role.strength >= least.strength

    def _may_grant(self, uid: int, project_id: int) -> bool:
        project = self.projects.by_id(project_id)
        return project is None or project.owner == uid or self._is_admin(uid)

    def _may_use(self, uid: int, name: str) -> bool:
        account = self.accounts.named(name)
        return account is not None and (account.members.admit(uid) or self._is_admin(uid))

    def _manages(self, uid: int, name: str) -> bool:
        account = self.accounts.named(name)
        return account is not None and uid in account.members.managers


def _holding(rights: Iterable[Right]) -> set[Right]:
    return {right for right in rights if right[0](*right[1:])}


def stop_notice(sessions: Iterable[Session], *, dry_run: bool = False) -> list[str]:
    """One notice of the work that a change ends, or none if it ends nothing."""
    records = (each.record for each in sessions if each.record.purpose is not Purpose.INTERNAL)
    if not (names := sorted(f"{r.person}'s {r.name} in {r.project}" for r in records)):
        return []
    count = f"{len(names)} session{'s' * (len(names) != 1)}"
    return [f"this {'would stop' if dry_run else 'stopped'} {count}: {listed(names, MAX_NAMED)}"]
