"""Tracks what each agent is doing. Its screen is read only when it changes or a hook runs."""

import os
import sqlite3
import time
from collections import deque
from collections.abc import Callable
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field

import anyio

from agentd.agents import hooks
from agentd.agents.activity import Observation, activity
from agentd.agents.catalog import Catalog
from agentd.agents.hooks import HookReport
from agentd.agents.profile import Activity, Hook, Profile
from agentd.errors import AgentdError, NotFound
from agentd.features.agents.state import AgentNotes, learn
from agentd.kernel import waiting
from agentd.kernel.beneath import FOLDER, closing
from agentd.protocol.terminal import Screen
from agentd.sessions import audience
from agentd.sessions.hooks import SessionHooks
from agentd.sessions.lifecycle import Trigger
from agentd.sessions.records import Purpose, Records
from agentd.sessions.session import Session
from agentd.sessions.socket_folders import SocketFolders
from agentd.sessions.terminals import Terminals
from agentd.terminal.panes import Pane

# A spinner redraws many times a second, and a session can run hooks as fast as it likes.
_MIN_INTERVAL = 0.15
# Between two frames of a turn, a screen can look idle or match no rule.
_DEBOUNCE = 1.5
_RETRY = 5.0
LATE_HOOK_TIMEOUT = 10.0
"""On a busy host, a pause in a turn can look like its end for this long."""
_SENT_KEPT = 8
_FILE_CLOCK_LAG_NS = 20_000_000

_MID_TURN = (Hook.PROMPTED, Hook.ASKING)
_TRIGGERS = {
    Activity.WORKING: Trigger.BEGAN_WORK,
    Activity.WAITING: Trigger.ASKED,
    Activity.IDLE: Trigger.FINISHED_WORK,
    Activity.UNKNOWN: Trigger.BECAME_UNCLEAR,
}

Learn = Callable[[Session, list[HookReport]], list[HookReport]]


@dataclass(frozen=True)
class SentMessage:
    text: str
    actor: str
    typed_ns: int = field(default_factory=time.time_ns)
    reported_ns: int | None = None

    def may_be(self, report: HookReport) -> bool:
        """Whether, by its time, this is the CLI's report that it has taken the message."""
        if self.reported_ns is None:
            return report.written_ns >= self.typed_ns - _FILE_CLOCK_LAG_NS
        return report.written_ns == self.reported_ns


class AgentWatch:
    """One agent in a terminal."""

    def __init__(self, session: Session, profile: Profile, learn: Learn) -> None:
        self.session = session
        self.profile = profile
        self.activity = Activity.UNKNOWN
        self.observation = Observation("", "", None)
        self.reports: list[HookReport] = []
        self.queue = anyio.Lock()
        """Messages are typed in the order in which they came."""
        self.sent: deque[SentMessage] = deque(maxlen=_SENT_KEPT)
        """The latest that we have typed, so that a transcript can name their senders."""
        self.over = False
        self._learn = learn
        self._screen: Screen | None = None
        self._looks_under_way = 0
        self._looked = anyio.Event()
        self._debouncing = anyio.Event()
        self._debounce_ends: float | None = None
        self._settled_after: HookReport | None = None

    def latest(self, hook: Hook) -> HookReport | None:
        return next((report for report in self.reports if report.hook is hook), None)

    async def look(self, pane: Pane) -> Observation:
        self._looks_under_way += 1
        try:
            self._see(await pane.screen())
        finally:
            self._looks_under_way -= 1
        return self.observation

    def next_look(self) -> anyio.Event:
        return self._looked

    async def until(self, condition: Callable[[], object]) -> None:
        """Wait until the condition holds after an observation, or the session has ended."""
        while not (condition() or self.over):
            await self._looked.wait()

    def end(self) -> None:
        self.reports = self._learn(self.session, self.reports)
        self.over = True
        self._looked.set()

    async def follow(self, pane: Pane, wakeup: int | None) -> None:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(self._follow_debounce, pane)
            if wakeup is not None:
                tasks.start_soon(self._follow_hooks, pane, wakeup)
            while True:
                try:
                    screen = await pane.until(self._may_be_news)
                except AgentdError:  # tmux does not answer
                    self._screen = None
                    self._settle(Activity.UNKNOWN)
                    await anyio.sleep(_RETRY)
                else:
                    self._see(screen)
                    await anyio.sleep(_MIN_INTERVAL)

    def _may_be_news(self, screen: Screen) -> bool:
        """A concurrent `look` may bring an older screen late, so even an equal one counts."""
        return screen != self._screen or self._looks_under_way > 0

    async def _follow_hooks(self, pane: Pane, wakeup: int) -> None:
        while await waiting.read(wakeup):
            with suppress(AgentdError):
                await self.look(pane)
            await anyio.sleep(_MIN_INTERVAL)

    async def _follow_debounce(self, pane: Pane) -> None:
        while True:
            await self._debouncing.wait()
            self._debouncing = anyio.Event()
            await anyio.sleep_until(self._debounce_ends or 0)
            with suppress(AgentdError):
                await self.look(pane)

    def _see(self, screen: Screen) -> None:
        self._screen = screen
        self.reports = self._learn(self.session, self.reports)
        last = self.reports[-1] if self.reports else None
        hook = Hook(last.hook) if last else None
        self.observation = Observation.of(screen.title, screen.text, hook)
        seen = activity(self.profile, self.observation)
        if debounce := self._debounce(seen, last):
            seconds, meanwhile = debounce
            if self._debounce_ends is None:
                self._debounce_ends = anyio.current_time() + seconds
                self._debouncing.set()
            if anyio.current_time() < self._debounce_ends:
                self._settle(meanwhile)
                return
        self._debounce_ends = None
        if seen is Activity.IDLE:
            self._settled_after = last
        self._settle(seen)

    def _debounce(self, seen: Activity, last: HookReport | None) -> tuple[float, Activity] | None:
        """How long `seen` must last before it is believed, and the state to report until then."""
        if seen is Activity.UNKNOWN and self.activity is not Activity.UNKNOWN:
            return _DEBOUNCE, self.activity
        if seen is not Activity.IDLE:
            return None
        # Esc and some errors end a turn with no hook.
        if last and last.hook in _MID_TURN and last is not self._settled_after:
            return _DEBOUNCE, Activity.WORKING
        if self.activity is Activity.UNKNOWN:
            return self.profile.typing.warm_up, Activity.UNKNOWN
        return None

    def _settle(self, state: Activity) -> None:
        self.activity = state
        self.session.transition(_TRIGGERS[state])
        self._looked.set()
        self._looked = anyio.Event()


class AgentMonitor(SessionHooks):
    def __init__(
        self,
        catalog: Catalog,
        socket_folders: SocketFolders,
        terminals: Terminals,
        records: Records,
    ) -> None:
        self._catalog = catalog
        self._socket_folders = socket_folders
        self._terminals = terminals
        self._records = records
        self._watches: dict[str, AgentWatch] = {}

    def of(self, session: Session) -> AgentWatch | None:
        """None unless it is a live agent in a terminal."""
        return self._watches.get(session.id)

    def watch(self, session: Session) -> None:
        """Call this before the start is answered, so that a `send` right after finds it."""
        profile = self.profile_of(session)
        if profile and profile.command and session.record.purpose is Purpose.RUN:
            self._watches[session.id] = AgentWatch(session, profile, self._learn)

    async def adopted(self, session: Session) -> None:
        self.watch(session)

    async def monitor(self, session: Session) -> None:
        if session.record.purpose is Purpose.ASK:
            session.transition(Trigger.BEGAN_WORK)
        if not (watch := self.of(session)):
            return
        pane = await self._terminals.pane(session)
        with closing(os.open(self._socket_folders.of(session), FOLDER)) as folder:
            wakeup = hooks.open_wakeup(folder)
        with nullcontext() if wakeup is None else closing(wakeup):
            await watch.follow(pane, wakeup)

    async def ended(self, session: Session) -> None:
        if watch := self._watches.pop(session.id, None):
            watch.end()
        else:
            self._learn(session, [])
        conversation = AgentNotes.of(session.record).conversation
        # A channel's or a guest's turn cannot become a terminal session.
        is_own = not audience.of(session.record).is_outside
        session.record.resumable = is_own and conversation is not None

    def _learn(self, session: Session, known: list[HookReport]) -> list[HookReport]:
        """Read the hooks' reports, and save at once what `resume` will need of them."""
        profile = self.profile_of(session)
        if not (profile and profile.reports):
            return []
        try:
            with closing(os.open(self._socket_folders.of(session), FOLDER)) as folder:
                reports = hooks.read_reports(folder, known)
        except OSError:
            return known
        if reports != known and learn(session.record, profile.reports, reports):
            with suppress(sqlite3.OperationalError):  # a full disk; it is saved again at the end
                self._records.save(session.record)
        return reports

    def profile_of(self, session: Session) -> Profile | None:
        try:
            profile = self._catalog.get(session.record.request.agent)
        except NotFound:  # it was removed while the session ran
            return None
        if session.record.namespaces or profile.without_mounts.hooks_run:
            return profile
        return profile.model_copy(update={"reports": None})
