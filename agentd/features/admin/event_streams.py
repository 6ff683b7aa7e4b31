"""The daemon's events as one caller may see them. Each reader reads the log at its own pace."""

import json
import time
from collections.abc import AsyncGenerator, Callable
from dataclasses import dataclass

import anyio.lowlevel

from agentd.errors import AgentdError, Conflict
from agentd.people.callers import Caller
from agentd.projects.registry import Projects
from agentd.protocol import wire
from agentd.protocol.daemon import MISSED, Event
from agentd.sessions.events import Events
from agentd.sessions.records import Records
from agentd.sessions.registry import Sessions

_OF_STATE = (
    *("session.started", "session.state", "session.exited"),
    *("conversation.started", "conversation.turn_ended", "conversation.removed"),
)
"""The events that a project's owner gets of other people's work. They hold none of its content."""


@dataclass(frozen=True)
class EventStreams:
    events: Events
    projects: Projects
    records: Records
    sessions: Sessions

    def start(self, after: int | None) -> int:
        """The id that a stream begins after."""
        last = self.events.log.last
        if after is not None and after > last:
            cause = f"there is no event {after}: this daemon's latest is {last}"
            raise Conflict("no_such_event", cause, "list what you need, and listen from now on")
        return last if after is None else after

    async def follow(
        self, caller: Caller, after: int, identify: Callable[[], Caller], project: str | None
    ) -> AsyncGenerator[list[Event], None]:
        """It ends once `identify` finds the caller with other rights than at the start."""
        while caller.is_unchanged(identify):
            if after == self.events.log.last:
                await self.events.published()
                continue
            page, after = self._read(caller, after, project)
            if page:
                yield page
            await anyio.lowlevel.checkpoint()

    def _read(self, caller: Caller, after: int, project: str | None) -> tuple[list[Event], int]:
        logged, page = self.events.log.read(after), []
        if not logged:
            return [_missed(after, self.events.log.last)], self.events.log.last
        for each in logged:
            if each.id > after + 1:
                page.append(_missed(after, each.id - 1))
            after = each.id
            is_own = each.uid is not None and each.uid == caller.uid
            if not (caller.admin or is_own or project):
                continue
            event = wire.decode(Event, json.loads(each.json))
            if project not in (None, event.project) or not self._reaches(caller, event):
                continue
            is_for_them = self._is_still_theirs if is_own else self._oversees
            if caller.admin or is_for_them(caller, event):
                page.append(event)
        return page, after

    def _reaches(self, caller: Caller, event: Event) -> bool:
        """A token that is limited to projects hears only of those."""
        if caller.projects is None:
            return True
        if session := self.sessions.by_id(event.session or ""):
            return caller.reaches(session.record.project_id)
        projects = filter(None, map(self.projects.by_id, caller.projects))
        return any(project.name == event.project for project in projects)

    def _oversees(self, caller: Caller, event: Event) -> bool:
        """By the session's record, since a project's name may have been another's before."""
        session = event.type in _OF_STATE and self.sessions.by_id(event.session or "")
        return bool(session and self.sessions.right(caller, session.record))

    def _is_still_theirs(self, caller: Caller, event: Event) -> bool:
        """Who has left a project is told of that, and of their own sessions, and no more."""
        if event.project is None or event.type.startswith("project."):
            return True
        try:
            project = self.projects.get(event.project, None, admin=True)
        except AgentdError:
            return True
        if project.role_of(caller.uid):
            return True
        records = self.records.called(event.session) if event.session else ()
        return any(record.uid == caller.uid for record in records)


def _missed(after: int, until: int) -> Event:
    return Event(MISSED, time.time(), data={"after": after, "until": until}, id=until)
