"""Events and undos in words. The text is not yet escaped."""

import difflib
import json
from collections.abc import Iterator

from agentd.errors import Conflict
from agentd.protocol.history import Reason
from agentd.protocol.transcript import (
    AgentQuestion,
    FileEdit,
    OpenRequest,
    PermissionRequest,
    QuestionField,
    ToolUse,
    TurnEnded,
    TurnUsage,
)

REASONS = {
    Reason.OVERLAP: "",
    Reason.CHANGED_LATER: "changed again afterwards",
    Reason.GUARDED: "guarded",
    Reason.NOT_COMPARED: "now left out of checkpoints",
    Reason.IN_THE_WAY: "something that stays is in its way",
    Reason.FAILED: "it cannot be changed",
    Reason.NO_SPACE: "",
    Reason.IN_USE: "a program is writing it, or has locked it",
    Reason.NOT_RECOVERABLE: "not recoverable",
    Reason.REBUILDABLE: "not recoverable",
    Reason.ONLY_COPY: "the only copy of something that was moved here",
    Reason.TOO_LARGE: "too large to keep a copy of first",
    Reason.NEW_HISTORY: "stays",
    Reason.SHARED: "somebody in another checkout could have done this",
    Reason.CHECKED_OUT: "another checkout is on this branch",
}
"""Why an undo left a path."""
_ENDINGS = {
    "cancelled": "the turn was cancelled",
    "interrupted": "the turn was interrupted",
    "failed": "the turn failed",
    "refused": "the model refused to go on",
    "limit": "the turn ran into a limit",
}


def ending(event: TurnEnded) -> str:
    """Of a turn that did not complete."""
    said = _ENDINGS.get(event.reason, f"the turn ended as {event.reason}")
    return f"{said}: {event.cause}" if event.cause else said


def failure(event: TurnEnded, name: str) -> Conflict:
    remedy = event.remedy or f"see `agentctl transcript {name}`"
    return Conflict(f"turn_{event.reason}", ending(event), remedy)


def how_to_answer(request: OpenRequest, name: str) -> str:
    command = "answer" if isinstance(request, AgentQuestion) else "approve"
    return f"use `agentctl {command} {name}` or `agentctl deny {name}`"


def still_open(request: OpenRequest, name: str) -> Conflict:
    cause = f"the message was not sent, as an earlier turn of {name} waits for an answer"
    return Conflict("dialog_open", cause, how_to_answer(request, name))


def usage(event: TurnUsage) -> str:
    counts = {"in": event.input_tokens, "cached": event.cached_tokens, "out": event.output_tokens}
    tokens = ", ".join(f"{count:,} {kind}" for kind, count in counts.items() if count is not None)
    parts = [f"tokens: {tokens}"] if tokens else []
    if event.cost is not None:
        parts.append(f"${event.cost:.4f} as the agent reports")
    if event.context_used is not None and event.context_size:
        parts.append(f"context {event.context_used / event.context_size:.0%} full")
    return "; ".join(parts)


def call(event: ToolUse) -> str:
    """Its title, and what it works on if the title is only the tool's name."""
    title = event.title or event.kind
    given = (event.input.get(name) for name in ("command", "cmd", "file_path", "filePath", "path"))
    subject = next((each for each in given if isinstance(each, str)), "")
    return title if " " in title or subject in title else f"{title} {subject}"


def patch(edit: FileEdit) -> Iterator[str]:
    yield f"{'new file' if edit.old is None else 'file'} {edit.path}"
    yield from hunks(edit)


def hunks(edit: FileEdit) -> Iterator[str]:
    old, new = (_lines(text) for text in (edit.old or "", edit.new))
    for group in _Matcher(None, old, new).get_grouped_opcodes():
        first, last = group[0], group[-1]
        yield f"@@ -{_range(first[1], last[2])} +{_range(first[3], last[4])} @@"
        for tag, old_start, old_end, new_start, new_end in group:
            mark = " " if tag == "equal" else "-"
            yield from (mark + line for line in old[old_start:old_end])
            yield from (f"+{line}" for line in new[new_start:new_end] if tag != "equal")


class _Matcher(difflib.SequenceMatcher[str]):
    """difflib can take minutes. Past a budget, what is still unmatched is shown as replaced."""

    a: list[str]
    b2j: dict[str, list[int]]
    _budget = 1_000_000

    def find_longest_match(
        self, alo: int = 0, ahi: int | None = None, blo: int = 0, bhi: int | None = None
    ) -> difflib.Match:
        self._budget -= sum(1 + len(self.b2j.get(line, ())) for line in self.a[alo:ahi])
        if self._budget < 0:
            return difflib.Match(alo, blo, 0)
        return super().find_longest_match(alo, ahi, blo, bhi)


def _range(start: int, end: int) -> str:
    return str(end) if end == start + 1 else f"{start + (end > start)},{end - start}"


def _lines(text: str) -> list[str]:
    return text.removesuffix("\n").split("\n") if text else []


def arguments(request: PermissionRequest | ToolUse) -> Iterator[str]:
    """Each line of a call's title and input, but for what an edit's diffs show."""
    edits = request.diffs if request.kind == "edit" else ()
    in_diffs = [text for edit in edits for text in (edit.path, edit.old, edit.new) if text]
    shown = {name: value for name, value in request.input.items() if value not in in_diffs}
    if request.title not in shown.values():
        yield from request.title.split("\n")
    for name, value in shown.items():
        yield from _argument(name, value)


def reported(request: str) -> tuple[list[str], list[FileEdit]]:
    """A terminal agent's `Approval.request`, as `arguments` gives a conversation's, and its edits.

    Its hook's fields come one to a line, as `name: JSON`. Any other text is left as it is.
    """
    lines, edits = list[str](), list[FileEdit]()
    try:
        for name, _, text in (line.partition(": ") for line in request.split("\n")):
            match json.loads(text):
                case str(title) if not lines and "\n" not in title:
                    lines.append(title)
                    given = {}
                case {
                    "file_path": str(path),
                    "old_string": str(old),
                    "new_string": str(new),
                    **given,
                }:
                    # With a line end added to each, a change to the last one shows too.
                    edits.append(FileEdit(path, f"{old}\n", f"{new}\n"))
                case {**given}:
                    pass
                case value:
                    given = {name: value}
            lines += (line for each in given.items() for line in _argument(*each))
    except (ValueError, RecursionError):
        return request.split("\n"), []
    return lines, edits


def _argument(name: object, value: object) -> list[str]:
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return f"{name}: {text}".replace("\n", "\n  ").split("\n")


def field(asked: QuestionField) -> Iterator[str]:
    about = ": ".join(filter(None, (asked.title, asked.description)))
    yield f"{asked.name}: {about}" if about else f"{asked.name}:"
    for number, choice in enumerate(asked.choices, 1):
        description = f" - {choice.description}" if choice.description else ""
        yield f"  {number}. {choice.title or choice.value}{description}"
