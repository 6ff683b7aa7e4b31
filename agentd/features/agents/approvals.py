"""Answering an agent's request for approval, or its question: only what the person has seen."""

import hashlib
import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import anyio

from agentd.agents.activity import Question, dialog, question
from agentd.agents.profile import Activity, Hook
from agentd.errors import Conflict, Invalid
from agentd.features.agents.monitor import AgentMonitor, AgentWatch
from agentd.people.callers import Caller
from agentd.protocol.messages import Approval, Decide
from agentd.sessions import audience
from agentd.sessions.audience import Audience
from agentd.sessions.session import Session
from agentd.sessions.terminals import Terminals
from agentd.terminal import keyboard
from agentd.terminal.panes import Pane

_HOOK_TIMEOUT = 10.0
_REACTION_TIMEOUT = 30.0


@dataclass(frozen=True)
class Approvals:
    terminals: Terminals
    monitor: AgentMonitor
    audit: Callable[..., None]
    """`AuditRecorder.note`."""

    async def pending(self, session: Session) -> Approval:
        pane = await self.terminals.pane(session)
        watch = self._watch(session)
        await watch.look(pane)
        _require_dialog(watch)
        # The dialog can be drawn before its hook has run, and ignores keys for a moment.
        if dialog(watch.profile, watch.observation) and watch.profile.reports:
            with anyio.move_on_after(_HOOK_TIMEOUT):
                await watch.until(lambda: watch.observation.hook is Hook.ASKING)
        await keyboard.settle(pane)
        await watch.look(pane)
        _require_dialog(watch)
        return self._masked(session, _describe(watch))

    async def decide(
        self, caller: Caller, session: Session, answer: Decide, *, approve: bool
    ) -> None:
        pane = await self.terminals.pane(session)
        watch, name = self._watch(session), session.record.name
        async with pane.typing:
            await watch.look(pane)
            _require_dialog(watch)
            if (shown := _describe(watch)).id != answer.id:
                cause = f"nothing was answered: {name} now asks for something else"
                raise Conflict("dialog_changed", cause, "run the command again to see what")
            presses = _presses(watch, answer.choices, approve=approve)
            self._record(caller, watch, shown, answer, approve=approve)
            with anyio.move_on_after(_REACTION_TIMEOUT):
                for keys in presses[:-1]:
                    await _press(watch, pane, keys)
                    if not question(watch.profile, watch.observation):
                        return
                before = _describe(watch).id
                await pane.press(*presses[-1])
                await watch.until(lambda: _has_moved_on(watch, before))
                if answer.choices:
                    await _submit_if_complete(watch, pane)
                return
        cause = "the answer is unconfirmed: its key was pressed, and the dialog is still open"
        raise Conflict("unconfirmed", cause, f"look with `agentctl approve {name} --show`")

    def _record(
        self, caller: Caller, watch: AgentWatch, shown: Approval, answer: Decide, *, approve: bool
    ) -> None:
        session = watch.session
        event = "session.approved" if approve else "session.denied"
        session.publish(event, actor=caller.actor, approval=shown.id)
        asked = self._masked(session, replace(shown, screen=watch.observation.screen))
        self.audit(
            "agent.permission",
            session.record,
            decision="allow" if approve else "deny",
            by=caller.actor,
            id=shown.id,
            **({"choices": answer.choices} if answer.choices else {}),
            reported_by="session",
            request=asked.request or "\n".join(asked.screen.split("\n")[-20:]),
        )

    def _masked(self, session: Session, found: Approval) -> Approval:
        def mask(text: str) -> str:
            return self.terminals.masked(session, audience.without_notice(text))

        return replace(found, request=mask(found.request), screen=mask(found.screen))

    def _watch(self, session: Session) -> AgentWatch:
        if watch := self.monitor.of(session):
            return watch
        cause = f"{session.record.name} is not an agent, and asks for no approval"
        raise Conflict("no_dialog", cause, "press keys with `agentctl keys`")


def _has_terminal(watch: AgentWatch) -> bool:
    return audience.of(watch.session.record) is Audience.WRITER


def _is_known(watch: AgentWatch) -> bool:
    profile, seen = watch.profile, watch.observation
    return bool(dialog(profile, seen) or question(profile, seen))


def _require_dialog(watch: AgentWatch) -> None:
    """A reader may see and dismiss any dialog, having no other way past it."""
    name, is_waiting = watch.session.record.name, watch.activity is Activity.WAITING
    if _is_known(watch) or (is_waiting and not _has_terminal(watch)):
        return
    if is_waiting:
        cause = f"what {name} shows is not a request for approval"
        raise Conflict("unknown_dialog", cause, f"answer it with `agentctl attach {name}`")
    cause = f"{name} is {watch.activity}, and asks for no approval"
    raise Conflict("no_dialog", cause, f"wait for one with `agentctl wait {name} --for waiting`")


def _presses(watch: AgentWatch, choices: Sequence[int], *, approve: bool) -> list[Sequence[str]]:
    """The keys that give the answer, in groups between which the screen must change."""
    name, asked = watch.session.record.name, question(watch.profile, watch.observation)
    if choices and not (asked and approve):
        cause = "only the answer to a question has choices"
        raise Invalid("bad_choice", cause, "leave out --choose")
    if found := dialog(watch.profile, watch.observation):
        return [found.approve if approve else found.deny]
    if not approve:
        return [watch.profile.typing.dismiss]
    otherwise = f"dismiss it with `agentctl deny {name}`, and `send` your answer"
    if asked and asked.is_review and not choices:
        return [asked.keys.submit]
    if not (asked and asked.choices):
        cause = f"what {name} shows is not a request for approval, and has nothing to choose"
        raise Conflict("unknown_dialog", cause, otherwise)
    remedy = f"give --choose with one of {', '.join(map(str, asked.choices))}; or {otherwise}"
    if not choices:
        raise Conflict("unknown_dialog", f"{name} asks a question", remedy)
    if not {*choices} <= {*asked.choices} or (len(choices) > 1 and not asked.takes_several):
        raise Invalid("bad_choice", "the question does not offer that", remedy)
    return _choosing(asked, choices)


def _choosing(asked: Question, choices: Sequence[int]) -> list[Sequence[str]]:
    if not asked.takes_several:
        return [[str(choices[0])]]
    return [*([str(number)] for number in sorted({*choices} ^ {*asked.ticked})), asked.keys.next]


async def _press(watch: AgentWatch, pane: Pane, keys: Sequence[str]) -> None:
    before = await pane.screen()
    await pane.press(*keys)
    await keyboard.changes(pane, before, _REACTION_TIMEOUT)
    await keyboard.settle(pane)
    await watch.look(pane)


async def _submit_if_complete(watch: AgentWatch, pane: Pane) -> None:
    """After the last of several questions, a CLI shows all the answers once more."""
    await keyboard.settle(pane)
    asked = question(watch.profile, await watch.look(pane))
    if asked and asked.is_review:
        before = _describe(watch).id
        await pane.press(*asked.keys.submit)
        await watch.until(lambda: _has_moved_on(watch, before))


def _has_moved_on(watch: AgentWatch, seen: str) -> bool:
    if watch.activity is not Activity.WAITING:
        return True
    return (_is_known(watch) or not _has_terminal(watch)) and _describe(watch).id != seen


def _describe(watch: AgentWatch) -> Approval:
    names, screen = watch.profile.reports, watch.observation.screen
    if asked := question(watch.profile, watch.observation):
        turn = watch.latest(Hook.PROMPTED)
        return Approval(
            _id(turn and turn.written_ns, "", asked.text), asked.text, "", asked.choices
        )
    report = watch.reports[-1] if watch.observation.hook is Hook.ASKING else None
    request = report.request(names) if names and report else ""
    is_shown = _has_terminal(watch) or not (request and _is_known(watch))
    identity = _id(report and report.written_ns, request, screen)
    return Approval(identity, request, screen if is_shown else "")


def _id(moment: object, request: str, screen: str) -> str:
    # Only the screen's letters count, because spinners and clocks keep moving behind a dialog.
    marks = [moment, request, "".join(filter(str.isalpha, screen))]
    return hashlib.sha256(json.dumps(marks).encode()).hexdigest()[:12]
