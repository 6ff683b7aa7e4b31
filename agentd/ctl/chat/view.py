"""Printing a transcript's events. Whatever an agent or a person wrote is escaped on its way."""

import json
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, Self, TextIO

from agentd.client import describing
from agentd.ctl import output
from agentd.protocol import transcript as events
from agentd.protocol import wire
from agentd.protocol.text import one_line, printable, spelled_out

_OUTPUT_LINES = 5
_DIFF_LINES = 40
_WIDTH = 200
_COLOURS = {"+": "green", "-": "red", "@": "cyan"}
_MARKS = {"completed": "x", "in_progress": ">"}
_DECISIONS = {"allow": "allowed once", "allow_always": "allowed from now on", "deny": "denied"}


@dataclass
class _Call:
    event: events.ToolUse
    output: list[str] = field(default_factory=list)
    announced: str | None = None
    """The title that it was last shown with."""
    reviewed: bool = False
    """A permission request has shown its diffs."""


class View:
    def __init__(self, *, split: bool = False, full: bool = False) -> None:
        """With `split`, only replies go to stdout. With `full`, no output or diff is cut short."""
        self._rest = sys.stderr if split else sys.stdout
        self._full = full
        self._calls: dict[str, _Call] = {}
        self._last_call: _Call | None = None
        """The one that the last line was about."""
        self._unasked: str | None = None
        """The id of the latest request that was answered automatically."""
        self._unfinished: tuple[TextIO, str] | None = None
        """Where a line is under way, and the type of the events that write it."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._finish_calls()
        self.end_line()

    @property
    def is_mid_line(self) -> bool:
        return self._unfinished is not None

    def show(self, event: events.AnyEvent, *, echo: bool = True) -> None:
        """Without `echo`, leave out what only repeats to a person what they typed."""
        match event:
            case events.UserMessage() if echo:
                self._message(event)
            case events.AgentText():
                self._stream(sys.stdout, event)
            case events.AgentThought():
                self._stream(self._rest, event, dim=True)
            case events.ToolUse():
                self._tool_call(event)
            case events.ToolOutput():
                self._call(event.id).output.append(event.text)
            case events.AgentPlan():
                self.line("Plan", bold=True)
                for entry in event.entries:
                    mark = _MARKS.get(entry.status, " ")
                    self.line(f"  [{mark}] {entry.text}", dim=mark == "x")
            case events.PermissionRequest(automatic=True):
                self._unasked = event.id
            case events.PermissionRequest():
                self._permission(event)
            case events.PermissionAnswer() if echo and event.id == self._unasked:
                self.line(f"  allowed without asking, as {event.by} chose earlier", dim=True)
            case events.PermissionAnswer() if echo:
                self.line(f"  {_DECISIONS.get(event.decision)} by {event.by}", dim=True)
            case events.AgentQuestion():
                self.line("The agent asks:", fg="yellow", bold=True)
                self._quote(event.text.split("\n"))
                self._quote(line for each in event.fields for line in describing.field(each))
            case events.QuestionAnswer() if echo:
                values = json.dumps(event.values, ensure_ascii=False)
                said = "declined" if event.values is None else f"answered {values}"
                self.line(f"  {event.by} {said}", dim=True)
            case events.TurnUsage() if text := describing.usage(event):
                self.line(f"({text})", dim=True)
            case events.Notice():
                self.line(f"agentd: {event.text}", fg="yellow")
            case events.TurnEnded():
                self._turn_ended(event)

    def line(self, text: str, **style: Any) -> None:
        self.end_line()
        self._last_call = None
        shown = output.styled(printable(text).replace("\n", "\\n"), stream=self._rest, **style)
        print(shown, file=self._rest, flush=True)

    def end_line(self) -> None:
        if self._unfinished:
            print(file=self._unfinished[0], flush=True)
            self._unfinished = None

    def _stream(
        self, stream: TextIO, event: events.AgentText | events.AgentThought, **style: Any
    ) -> None:
        if self._unfinished != (stream, event.type):
            self.end_line()
        if text := printable(event.text.replace("\r\n", "\n")):
            print(output.styled(text, stream=stream, **style), end="", file=stream, flush=True)
            self._unfinished = None if text.endswith("\n") else (stream, event.type)
            self._last_call = None

    def _message(self, event: events.UserMessage) -> None:
        first, *rest = event.text.split("\n")
        self.line(f"{event.sender} [{event.turn}]> {first}", bold=True)
        for line in rest:
            self.line(f"  {line}", bold=True)
        for each in event.attachments:
            self.line(f"  attached: {each.name} ({each.size:,} bytes)", dim=True)

    def _call(self, its_id: str) -> _Call:
        return self._calls.setdefault(its_id, _Call(events.ToolUse(id=its_id)))

    def _tool_call(self, event: events.ToolUse) -> None:
        call = self._call(event.id)
        call.event = event
        if event.status not in ("pending", "running"):
            self._finish(self._calls.pop(event.id))
        # A pending call with nothing in it has only a placeholder for a title.
        elif (event.status == "running" or event.input) and call.announced != event.title:
            self._announce(call)

    def _announce(self, call: _Call) -> None:
        self.line(f"* {self._clipped(one_line(describing.call(call.event)))}", fg="blue")
        call.announced, self._last_call = call.event.title, call

    def _finish(self, call: _Call) -> None:
        event = call.event
        diffs = () if call.reviewed else event.diffs
        text = "".join(call.output).replace("\r\n", "\n").strip("\n")
        has_more = text or diffs or event.status in ("failed", "cancelled")
        if call.announced != event.title or (has_more and self._last_call is not call):
            self._announce(call)
        for edit in diffs:
            self._excerpt([*describing.patch(edit)], _DIFF_LINES, _diff_style)
        if text:
            self._excerpt(text.split("\n"), _OUTPUT_LINES, lambda _: {"dim": True})
        if event.status in ("failed", "cancelled"):
            self.line(f"    {event.status}", fg="red")

    def _finish_calls(self) -> None:
        calls, self._calls = self._calls, {}
        for call in calls.values():
            if call.output:
                self._finish(call)

    def _excerpt(self, lines: list[str], most: int, style: Callable[[str], Any]) -> None:
        shown = lines if self._full or len(lines) <= most + 1 else lines[:most]
        for line in shown:
            self.line(f"    {self._clipped(line)}", **style(line))
        if len(shown) < len(lines):
            self.line(f"    ... {len(lines) - len(shown):,} more lines", dim=True)

    def _clipped(self, line: str) -> str:
        return line if self._full or len(line) <= _WIDTH else f"{line[:_WIDTH]}..."

    def _permission(self, request: events.PermissionRequest) -> None:
        """All of it, as the person answers for what they were shown."""
        call = self._call(request.tool_call)
        call.reviewed, call.announced = bool(request.diffs), request.title
        self.line("The agent asks for permission:", fg="yellow", bold=True)
        self._quote(describing.arguments(request))
        for line in (line for edit in request.diffs for line in describing.patch(edit)):
            self._quote([line], **_diff_style(line))
        self._last_call = call

    def _quote(self, lines: Iterable[str], **style: Any) -> None:
        for line in lines:
            self.line(f"  | {spelled_out(line)}", **style)

    def _turn_ended(self, event: events.TurnEnded) -> None:
        self._finish_calls()
        self.end_line()
        if event.reason != "completed":
            self.line(describing.ending(event), fg="red")
        if event.remedy:
            self.line(event.remedy)


def _diff_style(line: str) -> dict[str, Any]:
    return {"fg": _COLOURS.get(line[:1])}


class JsonView(View):
    """Each event as a line of JSON."""

    def __init__(self) -> None:
        super().__init__(split=True)

    def show(self, event: events.AnyEvent, *, echo: bool = True) -> None:
        print(json.dumps(wire.encode(event)), flush=True)
