"""Answering an agent's request for approval: only the one that the person has seen."""

import hashlib
import json

import anyio

from agentd.agents.activity import dialog
from agentd.agents.profile import Activity, ApprovalDialog, Hook
from agentd.errors import Conflict
from agentd.features.agents.monitor import AgentMonitor, AgentWatch
from agentd.people.callers import Caller
from agentd.protocol.messages import Approval
from agentd.sessions import audience
from agentd.sessions.audience import Audience
from agentd.sessions.session import Session
from agentd.sessions.terminals import Terminals
from agentd.terminal import keyboard

_HOOK_TIMEOUT = 10.0
_REACTION_TIMEOUT = 30.0


class Approvals:
    def __init__(self, terminals: Terminals, monitor: AgentMonitor) -> None:
        self._terminals = terminals
        self._monitor = monitor

    async def pending(self, session: Session) -> Approval:
        pane = await self._terminals.pane(session)
        watch = self._watch(session)
        await watch.look(pane)
        _open_dialog(watch)
        # The dialog can be drawn before its hook has run, and ignores keys for a moment.
        with anyio.move_on_after(_HOOK_TIMEOUT):
            await watch.until(
                lambda: watch.observation.hook is Hook.ASKING or not watch.profile.reports
            )
        await keyboard.settle(pane)
        await watch.look(pane)
        _open_dialog(watch)
        found = _describe(watch)
        texts = (self._terminals.masked(session, text) for text in (found.request, found.screen))
        return Approval(found.id, *texts)

    async def decide(self, caller: Caller, session: Session, seen: str, *, approve: bool) -> None:
        pane = await self._terminals.pane(session)
        watch, name = self._watch(session), session.record.name
        async with pane.typing:
            await watch.look(pane)
            keys = _open_dialog(watch)
            if _describe(watch).id != seen:
                cause = f"nothing was answered: {name} now asks for something else"
                raise Conflict("dialog_changed", cause, "run the command again to see what")
            event = "session.approved" if approve else "session.denied"
            session.publish(event, actor=caller.actor, approval=seen)
            await pane.press(*(keys.approve if approve else keys.deny))
            with anyio.move_on_after(_REACTION_TIMEOUT):
                await watch.until(lambda: _has_moved_on(watch, seen))
                return
        cause = "the answer is unconfirmed: its key was pressed, and the dialog is still open"
        raise Conflict("unconfirmed", cause, f"look with `agentctl screen {name}`")

    def _watch(self, session: Session) -> AgentWatch:
        if watch := self._monitor.of(session):
            return watch
        cause = f"{session.record.name} is not an agent, and asks for no approval"
        raise Conflict("no_dialog", cause, "press keys with `agentctl keys`")


def _open_dialog(watch: AgentWatch) -> ApprovalDialog:
    name = watch.session.record.name
    if found := dialog(watch.profile, watch.observation):
        return found
    if watch.activity is Activity.WAITING:
        cause = f"what {name} shows is not a request for approval"
        raise Conflict("unknown_dialog", cause, f"answer it with `agentctl attach {name}`")
    cause = f"{name} is {watch.activity}, and asks for no approval"
    raise Conflict("no_dialog", cause, f"wait for one with `agentctl wait {name} --for waiting`")


def _has_moved_on(watch: AgentWatch, seen: str) -> bool:
    if watch.activity is not Activity.WAITING:
        return True
    return bool(dialog(watch.profile, watch.observation)) and _describe(watch).id != seen


def _describe(watch: AgentWatch) -> Approval:
    names, screen = watch.profile.reports, watch.observation.screen
    report = watch.reports[-1] if watch.observation.hook is Hook.ASKING else None
    request = report.request(names) if names and report else ""
    # Only the screen's letters count, because spinners and clocks keep moving behind a dialog.
    marks = [report and report.written_ns, request, "".join(filter(str.isalpha, screen))]
    identity = hashlib.sha256(json.dumps(marks).encode()).hexdigest()[:12]
    has_terminal = audience.of(watch.session.record) is Audience.WRITER
    return Approval(identity, request, screen if has_terminal else "")
