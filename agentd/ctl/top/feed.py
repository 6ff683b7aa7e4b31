"""Keeping `top` up to date. The client blocks, so each source has a thread, which only reports."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from textual.message import Message

from agentd.client import Client
from agentd.errors import AgentdError
from agentd.protocol.daemon import Event
from agentd.protocol.history import WorktreeInfo
from agentd.protocol.jobs import JobTotals
from agentd.protocol.load import Load
from agentd.protocol.network import Denial
from agentd.protocol.schedules import ScheduleInfo
from agentd.protocol.sessions import SessionInfo, State

_RECONNECT_AFTER = 1.0
_MEASURE_EVERY = 2.0
_INSPECT_EVERY = 10.0
_PREVIEW_EVERY = 0.5


@dataclass
class Connected(Message):
    sessions: list[SessionInfo]
    denials: list[Denial]


@dataclass
class Disconnected(Message):
    cause: str


@dataclass
class SessionStarted(Message):
    session: SessionInfo


@dataclass
class Happened(Message):
    event: Event


@dataclass
class Measured(Message):
    loads: list[Load]
    at: float


@dataclass
class Counted(Message):
    jobs: JobTotals


@dataclass
class Scheduled(Message):
    schedules: list[ScheduleInfo]


@dataclass
class Inspected(Message):
    worktrees: list[WorktreeInfo]


@dataclass
class Seen(Message):
    session: str
    screen: str


class Feed:
    def __init__(
        self, client: Client, project: str | None, report: Callable[[Message], object]
    ) -> None:
        self._client = client
        self._project = project
        self._report = report
        self._previewed: SessionInfo | None = None
        self._look_now = threading.Event()

    def start(self) -> None:
        for source in (self._follow_events, self._measure, self._inspect, self._preview):
            threading.Thread(target=source, daemon=True).start()

    def preview(self, session: SessionInfo | None) -> None:
        if session != self._previewed:
            self._previewed = session
            self._look_now.set()

    def _follow_events(self) -> None:
        while True:
            try:
                self._follow_once()
                self._report(Disconnected("the daemon has closed the event stream"))
            except AgentdError as error:
                self._report(Disconnected(error.cause))
            time.sleep(_RECONNECT_AFTER)

    def _follow_once(self) -> None:
        # Listening comes before listing, or a change between the two would go unseen.
        events = self._client.daemon.events(project=self._project)
        sessions, denials = self._client.sessions.all(project=self._project), []
        with suppress(AgentdError):  # the sessions are worth showing without the gateway too
            denials = self._client.network.denials()
        self._report(Connected(sessions, denials))
        for event in events:
            if event.type == "session.started" and event.session:
                self._report(SessionStarted(self._client.sessions.get(event.session)))
            else:
                self._report(Happened(event))

    def _measure(self) -> None:
        while True:
            with suppress(AgentdError):  # the event stream is what tells of a lost daemon
                self._report(
                    Measured(self._client.load.all(project=self._project), time.monotonic())
                )
                self._report(Counted(self._client.jobs.totals(project=self._project)))
            time.sleep(_MEASURE_EVERY)

    def _inspect(self) -> None:
        while True:
            with suppress(AgentdError):
                self._report(Inspected(self._client.history.worktrees(state=True, used=True)))
            with suppress(AgentdError):
                self._report(Scheduled(self._client.schedules.all(project=self._project)))
            time.sleep(_INSPECT_EVERY)

    def _preview(self) -> None:
        while True:
            self._look_now.clear()
            if session := self._previewed:
                self._report(Seen(session.id, self._screen(session)))
            changes = session and session.terminal and session.state is not State.EXITED
            self._look_now.wait(_PREVIEW_EVERY if changes else None)

    def _screen(self, session: SessionInfo) -> str:
        if not session.terminal:
            return "(it runs on pipes, and has no screen)"
        try:
            if session.state is State.EXITED:
                return self._client.terminal.logs(session.id)
            return self._client.terminal.screen(session.id, colours=True).text
        except AgentdError as error:
            return f"({error.cause})"
