"""Giving a message to an agent: only into its input box, once, and with proof that it arrived."""

import math
from collections.abc import Callable
from dataclasses import replace

import anyio

from agentd.agents import escape
from agentd.agents.activity import activity, has_draft
from agentd.agents.hooks import HookReport
from agentd.agents.profile import Activity, Hook
from agentd.errors import AgentdError, Conflict, Forbidden, Invalid, TimedOut
from agentd.features.agents.monitor import LATE_HOOK_TIMEOUT, AgentMonitor, AgentWatch, SentMessage
from agentd.protocol.messages import Send, Sent
from agentd.sessions import audience
from agentd.sessions.audience import Audience
from agentd.sessions.session import Session
from agentd.sessions.terminals import Terminals
from agentd.terminal import keyboard
from agentd.terminal.panes import Pane

# Without --timeout, a message waits for any turn to end, but only this long at a dialog or at a
# screen that no rule recognises.
_DIALOG_TIMEOUT = 2.0
_STARTUP_TIMEOUT = 90.0
_CONFIRM_TIMEOUT = 30.0
_ENTER_INTERVAL = 3.0


class MessageService:
    def __init__(self, terminals: Terminals, monitor: AgentMonitor) -> None:
        self._terminals = terminals
        self._monitor = monitor

    async def send(
        self, actor: str, session: Session, request: Send, on_typed: Callable[[], None]
    ) -> Sent:
        if request.timeout is not None and not 0 < request.timeout < math.inf:
            raise Invalid("out_of_range", f"timeout cannot be {request.timeout}", "give seconds")
        pane = await self._terminals.pane(session)
        watch = self._monitor.of(session)
        if request.wait and not (watch and watch.profile.reports and _is_turn(request)):
            cause = "only a message to an agent whose hooks report has a reply to wait for"
            raise Invalid("no_reply", cause, "leave out --wait, and read `agentctl screen`")
        text = _escaped(watch, request) if watch else request.text
        if not (watch and watch.profile.states):
            _announce(actor, session, request)
            return Sent(await keyboard.type_text(pane, text, submit=request.submit))

        deadline = anyio.current_time() + (request.timeout or math.inf)
        message = _Message(watch, pane, request, text)
        with anyio.CancelScope(deadline=deadline):
            async with watch.queue:
                try:
                    await message.deliver(actor)
                finally:
                    if message.typed:
                        on_typed()
        if not message.typed:
            raise _not_typed(watch, TimedOut)
        if not (request.wait and message.confirmed):
            return Sent(message.confirmed)
        with anyio.CancelScope(deadline=deadline):
            reply = audience.without_notice(await message.reply())
            return Sent(True, self._terminals.masked(session, reply))
        cause = f"the message arrived, and {session.record.name} is still {session.state}"
        raise TimedOut("timed_out", cause, "do not send it again; use `agentctl wait --for idle`")


class _Message:
    def __init__(self, watch: AgentWatch, pane: Pane, request: Send, text: str) -> None:
        self._watch = watch
        self._pane = pane
        self._request = request
        self._text = text
        self._prompted_before: HookReport | None = None
        self._taken: HookReport | None = None
        """The hook's report that the CLI has taken this message."""
        self._next_began = math.inf
        self._set_aside = False
        self.typed = False
        self.confirmed = False

    async def deliver(self, actor: str) -> None:
        while not self.typed:
            await self._await_input_box()
            async with self._pane.typing:
                # Check again under the lock: a dialog may have opened since the last observation.
                if await self._is_clear():
                    _announce(actor, self._watch.session, self._request)
                    # Half a message left in the box would be worse than a late answer.
                    with anyio.CancelScope(shield=True):
                        await self._type(actor)

    async def reply(self) -> str:
        watch = self._watch

        def is_idle() -> bool:
            return watch.activity is Activity.IDLE

        while True:
            await watch.until(lambda: self._is_overtaken() or is_idle())
            with anyio.move_on_after(LATE_HOOK_TIMEOUT):
                await watch.until(lambda: self._is_overtaken() or self._end() or not is_idle())
            if self._is_overtaken() or self._end() or watch.over or is_idle():
                break
        if (finished := self._end()) and watch.profile.reports:
            return finished.text(watch.profile.reports.reply)
        name = watch.session.record.name
        cause = "the session ended" if watch.over else "the turn was interrupted, denied or failed"
        raise Conflict("no_reply", f"there is no reply: {cause}", f"see `agentctl logs {name}`")

    def _is_overtaken(self) -> bool:
        """Whether the next turn has begun. No end that is reported from then on is ours."""
        prompted, names = self._watch.latest(Hook.PROMPTED), self._watch.profile.reports
        if prompted and names and self._taken and self._follows(prompted):
            turn = prompted.text(names.turn)
            is_ours = prompted is self._taken or (turn and turn == self._taken.text(names.turn))
            if not is_ours:
                self._next_began = min(self._next_began, prompted.written_ns)
        return self._next_began < math.inf

    def _end(self) -> HookReport | None:
        """Compares times: the previous turn can report its end late or twice, as opencode does."""
        finished = self._watch.latest(Hook.FINISHED)
        if finished and self._follows(finished) and finished.written_ns < self._next_began:
            return finished
        return None

    def _follows(self, report: HookReport) -> bool:
        """Whether it came after our message, in the same conversation."""
        names = self._watch.profile.reports
        if not (names and self._taken) or report.written_ns < self._taken.written_ns:
            return False
        ids = report.conversation(names), self._taken.conversation(names)
        return None in ids or ids[0] == ids[1]

    async def _await_input_box(self) -> None:
        watch = self._watch
        while not self._may_type():
            before = watch.activity
            timeouts = {Activity.WORKING: math.inf, Activity.UNKNOWN: _STARTUP_TIMEOUT}
            seconds = math.inf if self._request.timeout else timeouts.get(before, _DIALOG_TIMEOUT)
            with anyio.move_on_after(seconds) as wait:
                await self._await_change(before)
            if wait.cancelled_caught or watch.over:
                raise _not_typed(watch, Conflict)

    async def _await_change(self, before: Activity) -> None:
        await self._watch.until(lambda: self._watch.activity is not before or self._may_type())

    def _may_type(self) -> bool:
        watch = self._watch
        if watch.over or watch.activity is not Activity.IDLE:
            return False
        if activity(watch.profile, watch.observation) is not Activity.IDLE:
            return False
        can_set_aside = bool(watch.profile.typing.set_aside) and not self._set_aside
        return can_set_aside or not has_draft(watch.profile, watch.observation)

    async def _is_clear(self) -> bool:
        watch = self._watch
        await watch.look(self._pane)
        if not self._may_type():
            return False
        if has_draft(watch.profile, watch.observation):
            self._set_aside = True
            await self._pane.press(*watch.profile.typing.set_aside)
            await keyboard.settle(self._pane)
            await watch.look(self._pane)
        return self._may_type()

    async def _type(self, actor: str) -> None:
        watch, pane = self._watch, self._pane
        self._prompted_before = watch.latest(Hook.PROMPTED)
        keyboard.check_lines(pane, self._text)
        empty = await pane.screen()
        self.typed = True
        await pane.paste(self._text)
        shown = await keyboard.changes(pane, empty, _CONFIRM_TIMEOUT)
        pasted = await keyboard.settle(pane)
        if not self._request.submit:
            self.confirmed = shown is not None
        elif watch.profile.reports and _is_turn(self._request):
            watch.sent.append(SentMessage(self._request.text, actor))
            await self._submit_until_reported()
            reported = self._taken.written_ns if self._taken and self.confirmed else 0
            watch.sent[-1] = replace(watch.sent[-1], reported_ns=reported)
        elif await self._press_enter():
            self.confirmed = await keyboard.reacts(pane, pasted, _CONFIRM_TIMEOUT)

    async def _submit_until_reported(self) -> None:
        watch = self._watch
        pressed, still_in_box = False, True
        with anyio.move_on_after(_CONFIRM_TIMEOUT):
            while not (self._is_reported() or watch.over):
                if still_in_box:
                    pressed |= await self._press_enter()
                with anyio.move_on_after(_ENTER_INTERVAL):
                    await watch.until(self._is_reported)
                # A CLI can ignore Enter while it starts, or take it for part of the paste, so press
                # it again. Stop once the box was empty or a stashed draft may be back in it.
                if pressed and (self._set_aside or not has_draft(watch.profile, watch.observation)):
                    still_in_box = False
        self.confirmed = self._is_reported()
        self._taken = watch.latest(Hook.PROMPTED)

    def _is_reported(self) -> bool:
        return self._watch.latest(Hook.PROMPTED) is not self._prompted_before

    async def _press_enter(self) -> bool:
        """Press Enter, unless a dialog has opened since the paste. Returns whether it did."""
        seen = activity(self._watch.profile, await self._watch.look(self._pane))
        # A command changes how the input box looks, so the rules may not recognise it.
        safe = seen is Activity.IDLE or (seen is Activity.UNKNOWN and self._request.command)
        if safe:
            await self._pane.press("Enter")
        return safe


def _is_turn(request: Send) -> bool:
    return request.submit and not request.command


def _escaped(watch: AgentWatch, request: Send) -> str:
    whose = audience.of(watch.session.record)
    if whose is not Audience.WRITER and not _is_turn(request):
        cause = f"{watch.session.record.name} is a read-only turn, which takes only whole messages"
        raise Forbidden("read_only", cause, "leave out --command and --no-enter")
    text = escape.cleaned(request.text)
    if request.command:
        return text
    text = escape.as_plain_text(watch.profile.typing, audience.with_notice(whose, text))
    return escape.for_pasting(text)


def _announce(actor: str, session: Session, request: Send) -> None:
    details = {"characters": len(request.text), "command": request.command}
    session.publish("session.message", actor=actor, **details)


def _not_typed(watch: AgentWatch, kind: type[AgentdError]) -> AgentdError:
    name = watch.session.record.name
    longer = "or give --timeout to keep the message queued for longer"
    if watch.over:
        cause = f"nothing was typed: {name} has ended"
        return Conflict("session_ended", cause, f"see `agentctl logs {name}`")
    has_terminal = audience.of(watch.session.record) is Audience.WRITER
    others = ", `deny` or `attach`" if has_terminal else " or `deny`"
    code, cause, remedy = {
        Activity.WAITING: (
            "dialog_open",
            f"{name} is waiting for an answer to a dialog",
            f"answer it with `agentctl approve {name}`{others}, {longer}",
        ),
        Activity.WORKING: ("agent_busy", f"{name} is still working", "give a longer --timeout"),
        Activity.IDLE: (
            "draft_in_the_way",
            f"the input box of {name} holds text that has not been sent",
            f"clear it with `agentctl keys {name} C-c`, {longer}",
        ),
        Activity.UNKNOWN: (
            "agent_not_ready",
            f"{name} shows no input box that its profile knows",
            f"look with `agentctl screen {name}`, {longer}",
        ),
    }[watch.activity]
    return kind(code, f"nothing was typed: {cause}", remedy)
