"""The sessions that there are, and which of them a caller may see."""

import itertools
import math
import time
from collections import Counter
from collections.abc import Iterable
from functools import cache

import anyio

from agentd.errors import Conflict, NotFound
from agentd.people.callers import Caller
from agentd.projects.registry import Projects
from agentd.protocol.sessions import SessionInfo
from agentd.sessions import rights
from agentd.sessions.events import Events
from agentd.sessions.records import Purpose, Record, Records
from agentd.sessions.rights import Oversight, Right, Work, drives, reaches
from agentd.sessions.session import Session
from agentd.settings import Config

MAX_ENDED_LISTED = 1000


class Sessions:
    def __init__(
        self, config: Config, projects: Projects, records: Records, events: Events
    ) -> None:
        self._config = config
        self._projects = projects
        self._records = records
        self._events = events
        self.live: dict[str, Session] = {}
        """By id, internal ones included."""
        self.is_closing = False
        """All are being stopped, since the daemon is about to stop."""
        self._add, self.added = anyio.create_memory_object_stream[Session](math.inf)

    def add(self, session: Session) -> None:
        """The supervisor reads `added`, and cleans up after the session whatever becomes of it."""
        self.live[session.id] = session
        self._add.send_nowait(session)

    def close(self) -> None:
        self._add.close()
        self.added.close()

    def listed(self) -> list[Session]:
        return [s for s in self.live.values() if s.record.purpose is not Purpose.INTERNAL]

    def counts(self) -> Counter[int | None]:
        """The number of live sessions, by project id."""
        return Counter(session.record.project_id for session in self.listed())

    def scope(self, caller: Caller, project: str | None) -> tuple[int | None, int | None]:
        """The uid and the project's id that a list is limited to.

        An owner gets other people's work only by naming the project. So a script that stops all
        that it lists never stops a colleague's.
        """
        if project is None:
            return None if caller.admin else caller.uid, None
        found = self._projects.find(caller, project)
        return None if caller.admin or found.owner == caller.uid else caller.uid, found.id

    def visible_to(
        self,
        caller: Caller,
        *,
        project: str | None = None,
        ended_too: bool = False,
        own: bool = False,
        max_ended: int = MAX_ENDED_LISTED,
    ) -> list[Session]:
        uid, project_id = self.scope(caller, project)
        uid = caller.require_person().uid if own else uid
        found = [session for session in self.listed() if _is_in(session, uid, project_id)]
        if ended_too:
            if project_id is None:
                ended = self._records.ended(uid, max_ended)
            else:
                ended = self._records.ended_in(project_id, uid, max_ended)
            found += [Session(r, self._events) for r in ended if r.id not in self.live]
        found = [session for session in found if reaches(caller, session.record)]
        return sorted(found, key=lambda session: session.record.started_at)

    def oversight(self, project_id: int | None) -> Oversight:
        return Oversight.of(self._projects, project_id)

    def right(self, caller: Caller, work: Work) -> Right:
        if drives(caller, work):
            return Right.DRIVE
        return self.oversight(work.project_id).right(caller, work)

    def admits(self, caller: Caller, work: Work, needed: Right) -> bool:
        """False if the caller may not know of it. Raises if they may, but lack that right."""
        if Right.NONE < (right := self.right(caller, work)) < needed:
            raise rights.refusal(work, needed)
        return right >= needed

    def describe(self, caller: Caller, sessions: Iterable[Session]) -> list[SessionInfo]:
        oversight = cache(self.oversight)

        def reads(record: Record) -> bool:
            return drives(caller, record) or (
                oversight(record.project_id).right(caller, record) is Right.READ
            )

        return [each.info() if reads(each.record) else each.summary() for each in sessions]

    def find(self, caller: Caller, id_or_name: str, needed: Right = Right.DRIVE) -> Session:
        """By id, or else by name: the caller's own before another's, a live one before an ended.

        Only an administrator finds another's by its name.
        """
        session = self.by_id(id_or_name)
        # Never an internal one, such as a shared account's terminal, whose input is filtered.
        is_listed = session and session.record.purpose is not Purpose.INTERNAL
        if session and is_listed and self.admits(caller, session.record, needed):
            return session
        live = [session for session in self.listed() if session.record.name == id_or_name]
        ended = [Session(r, self._events) for r in self._records.called(id_or_name) if r.ended_at]
        live, ended = ([s for s in some if reaches(caller, s.record)] for some in (live, ended))
        own = [session for session in live + ended if session.record.uid == caller.uid]
        candidates = own[:1] or ((live or ended) if caller.admin else [])
        if len(candidates) > 1:
            people = ", ".join(sorted(session.record.person for session in candidates))
            cause = f"several people have a session called {id_or_name}: {people}"
            raise Conflict("ambiguous_session", cause, "use its id, or --as PERSON")
        if not candidates:
            cause = f"session {id_or_name!r} was not found"
            remedy = self.hint_at_id(caller, (session.record for session in live + ended))
            raise NotFound("no_such_session", cause, remedy or "see `agentctl ps --all`")
        return candidates[0]

    def hint_at_id(self, caller: Caller, named: Iterable[Work]) -> str | None:
        """For an owner who has named a colleague's work as their project's list shows it."""
        for work in named:
            if self.right(caller, work) > Right.NONE:
                return f"a colleague's is found only by its id, and {work.person}'s is {work.id}"
        return None

    def by_id(self, session_id: str) -> Session | None:
        if live := self.live.get(session_id):
            return live
        if (record := self._records.get(session_id)) is None:
            return None
        record.ended_at = record.ended_at or time.time()  # a full disk kept its end from the record
        return Session(record, self._events)

    def namesakes(self, session: Session) -> list[Session]:
        records = self._records.namesakes(session.record)
        return [self.live.get(each.id) or Session(each, self._events) for each in records]

    def choose_name(self, uid: int, wanted: str | None, stem: str) -> str:
        taken = {s.record.name for s in self.live.values() if s.record.uid == uid}
        if wanted in taken:
            cause = f"you already have a live session called {wanted}"
            raise Conflict(
                "name_taken", cause, f"choose another name, or `agentctl attach {wanted}`"
            )
        numbered = (f"{stem}-{number}" for number in itertools.count(1))
        return wanted or next(name for name in numbered if name not in taken)

    async def stop(
        self, session: Session, reason: str, grace: float | None = None, *, by: str | None = None
    ) -> None:
        usual = self._config.settings.sessions.stop_grace
        await session.stop(reason, usual if grace is None else grace, by)

    async def stop_all(self, reason: str) -> None:
        self.is_closing = True
        async with anyio.create_task_group() as tasks:
            for session in list(self.live.values()):
                tasks.start_soon(self.stop, session, reason)


def _is_in(session: Session, uid: int | None, project_id: int | None) -> bool:
    return uid in (None, session.record.uid) and project_id in (None, session.record.project_id)
