"""Turning the reports of a CLI's hooks into the events of a transcript."""

import hashlib
import json
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from agentd.agents.hooks import HookReport
from agentd.agents.profile import Hook, Reports, ToolHook
from agentd.conversations.transcripts import Transcripts
from agentd.features.agents.monitor import SentMessage
from agentd.features.secrets.service import Secrets
from agentd.gateway.vault import masked
from agentd.protocol.transcript import (
    AgentText,
    AnyEvent,
    ToolStatus,
    ToolUse,
    TurnEnded,
    TurnStarted,
    UserMessage,
)
from agentd.sessions.audience import without_notice
from agentd.sessions.links import transcript_of
from agentd.sessions.records import Record

MAX_TEXT = 256 * 1024
MAX_INPUT = 4096
MAX_OPEN_CALLS = 16
_MAX_NAME = 200
_MAX_CONTAINERS = 50
_NO_REPLY = "the turn was interrupted, denied or failed"
_ENDINGS: dict[ToolHook, ToolStatus] = {ToolHook.CALLED: "completed", ToolHook.FAILED: "failed"}


@dataclass
class TurnState:
    number: int = 0
    """Of the turn that is under way, if one is."""
    conversation: str | None = None
    id: str = ""
    """The CLI's own for the turn."""
    prompt: str = ""
    reply: str = ""
    """Digests of the latest of each. Some CLIs report them twice."""
    calls: list[ToolUse] = field(default_factory=list)


@dataclass
class HookEvents:
    """It changes `state`, and collects the events in `new`. It stores nothing."""

    record: Record
    names: Reports
    state: TurnState
    transcripts: Transcripts
    secrets: Secrets
    to_mask: tuple[str, ...]
    sent: Sequence[SentMessage]
    new: list[AnyEvent] = field(default_factory=list)
    begun: list[ToolUse] = field(default_factory=list)
    _latest_turn: int = 0

    def take(self, reports: Iterable[HookReport]) -> None:
        for report in reports:
            if isinstance(report.hook, ToolHook):
                self._call(report, _ENDINGS.get(report.hook, "running"))
            elif self._is_of_inner_agent(report):
                continue
            elif report.hook is Hook.PROMPTED:
                self._prompted(report)
            elif report.hook is Hook.FINISHED:
                self._finished(report)

    def end_turn(self, cause: str = _NO_REPLY) -> None:
        self._end(TurnEnded(reason="interrupted", cause=cause))

    def _is_of_inner_agent(self, report: HookReport) -> bool:
        """An agent may run its own CLI as a tool, whose hooks report too."""
        ids = self.state.conversation, report.conversation(self.names)
        return bool(self.state.calls) and None not in ids and ids[0] != ids[1]

    def _prompted(self, report: HookReport) -> None:
        state, prompt = self.state, report.text(self.names.prompt)
        its_id = report.text(self.names.turn)[:_MAX_NAME]
        if state.number and its_id and its_id == state.id:
            if _digest(prompt) != state.prompt:
                self._add(self._message(report))
        else:
            self.end_turn()
            stored = self.transcripts.latest_turn(transcript_of(self.record))
            state.number = self._latest_turn = max(stored, self._latest_turn) + 1
            state.conversation, state.id = report.conversation(self.names), its_id
            self._add(self._message(report), TurnStarted(session=self.record.id))
        state.prompt = _digest(prompt)

    def _message(self, report: HookReport) -> UserMessage:
        """As it was sent, if it came through us. Otherwise it was typed in the terminal."""
        record, text = self.record, report.text(self.names.prompt)
        sender, letters = record.person, "".join(text.split())
        for sent in reversed(self.sent):
            if sent.may_be(report) and (not text or "".join(sent.text.split()) in letters):
                text, sender = sent.text, sent.actor
                break
        text = self.secrets.masked_message(record, text)
        return UserMessage(text=self._clean(text), sender=sender)

    def _finished(self, report: HookReport) -> None:
        reply, state = report.text(self.names.reply), self.state
        has_failed = bool(report.fields.get(self.names.error))
        if reply and not has_failed and (state.number or _digest(reply) != state.reply):
            self._add(AgentText(text=self._clean(reply)))
        state.reply = _digest(reply)
        cause = self._clean(reply, MAX_INPUT) or "the agent reported an error"
        failed = TurnEnded(reason="failed", cause=cause)
        self._end(failed if has_failed else TurnEnded(reason="completed"))

    def _call(self, report: HookReport, status: ToolStatus) -> None:
        name, state = self._clean(report.text(self.names.tool), _MAX_NAME), self.state
        given = self._input(report.fields.get(self.names.tool_input))
        its_id = self._clean(report.text(self.names.tool_id), _MAX_NAME)
        if status == "running":
            kind = self.names.tool_kinds.get(name, "other")
            its_id = its_id or f"call-{report.written_ns}"
            call = ToolUse(id=its_id, title=name, kind=kind, status=status, input=given)
            self._add(call := replace(call, turn=state.number))
            self.begun.append(call)
            state.calls = [*state.calls, call][-MAX_OPEN_CALLS:]
            return
        alike = [c for c in state.calls if (c.id == its_id if its_id else c.title == name)]
        if ended := min(alike, key=lambda each: each.input != given, default=None):
            state.calls.remove(ended)
            self._add(replace(ended, status=status))

    def _end(self, ending: TurnEnded) -> None:
        state = self.state
        self._add(*(replace(call, status="cancelled") for call in state.calls))
        if state.number:
            self._add(ending)
        state.number, state.calls = 0, []

    def _add(self, *events: AnyEvent) -> None:
        self.new += [replace(event, turn=self.state.number) for event in events]

    def _clean(self, text: str, most: int = MAX_TEXT) -> str:
        text = masked(without_notice(text), self.to_mask)
        return text if len(text) <= most else f"{text[:most]}\n[cut short]"

    def _input(self, value: object) -> dict[str, Any]:
        """One that is too large or too deep is given as the start of its JSON."""
        try:
            text = json.dumps(value, ensure_ascii=False).encode(errors="replace").decode()
        except RecursionError:
            return {}
        text = masked(without_notice(text), self.to_mask)
        is_small = len(text) <= MAX_INPUT and text.count("{") + text.count("[") <= _MAX_CONTAINERS
        if is_small and isinstance(value, dict):
            with suppress(ValueError):
                return dict(json.loads(text, parse_constant=str))
        return {} if value is None else {"json": text[:MAX_INPUT]}


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]
