"""`logs` of a CLI that redraws its screen, and so leaves nothing in the terminal's scrollback."""

from collections import Counter, deque
from itertools import islice

import anyio.lowlevel

from agentd.conversations.transcripts import Transcripts
from agentd.protocol.text import one_line, printable
from agentd.protocol.transcript import AgentText, AnyEvent, ToolUse, TurnEnded, UserMessage
from agentd.sessions.links import transcript_of
from agentd.sessions.records import Purpose, Record

MAX_EVENTS = 5000
MAX_SIZE = 2**20
_PAGE = 200
_COMPARED = 40
_MAX_SEARCHES = 8
"""For the oldest messages, which a terminal loses first. A session can make each search slow."""
_MAX_INPUT = 200


async def with_earlier_turns(transcripts: Transcripts, record: Record, terminal: str) -> str:
    """The terminal's text, after the transcript's latest turns unless it shows them all itself."""
    if record.purpose is not Purpose.RUN:
        return terminal
    transcript = transcript_of(record)
    last = transcripts.head(transcript).last
    after, size = max(last - MAX_EVENTS, 0), 0
    parts, openings = deque[str](), Counter[str]()
    while after < last and (page := transcripts.read(transcript, after, _PAGE)):
        for event in (stored.decoded() for stored in page):
            if isinstance(event, UserMessage):
                openings[_letters(event.text[: 10 * _COMPARED])[:_COMPARED]] += 1
            parts.append(_shown(event))
            size += len(parts[-1])
        while size > MAX_SIZE:
            size -= len(parts.popleft())
        after = page[-1].number
        await anyio.lowlevel.checkpoint()
    oldest = [*islice(openings.items(), _MAX_SEARCHES)]
    letters = _letters(terminal) if oldest else ""
    if all(letters.count(opening) >= count for opening, count in oldest):
        return terminal
    return f"--- the transcript ---\n{printable(''.join(parts))}\n--- the terminal ---\n{terminal}"


def _letters(text: str) -> str:
    """What is left of a text however a screen has wrapped and framed it."""
    return "".join(filter(str.isalnum, text))


def _shown(event: AnyEvent) -> str:
    match event:
        case UserMessage():
            return f"\n{event.sender}> {event.text}\n"
        case AgentText():
            return event.text
        case ToolUse(status="completed" | "failed" | "cancelled"):
            given = one_line(" ".join(map(str, event.input.values()))[:_MAX_INPUT])
            return f"[{event.title} {given}: {event.status}]\n"
        case TurnEnded():
            return "\n" if event.reason == "completed" else f"[{event.cause or event.reason}]\n"
    return ""
