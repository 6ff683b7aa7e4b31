"""A transcript's events, gathered into the turns and blocks that a page shows."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from agentd.client import Client
from agentd.protocol import transcript as events
from agentd.protocol.transcript import AnyEvent

FIRST_PAGE = 200
"""So many events from the end are read first."""
PAGE = 1000
"""So many are read if no turn begins among those, and at least so many for earlier turns."""
MAX_OUTPUT = 50_000
"""Of a tool call's output, the last so many characters are shown."""


@dataclass
class Block:
    """A message, a run of text, a tool call, a plan, a request or a notice."""

    number: int
    """That of its first event."""
    event: AnyEvent
    """Its latest."""
    pieces: list[str] = field(default_factory=list)
    """Of its text, or of a call's output."""
    left_out: int = 0
    answer: events.PermissionAnswer | events.QuestionAnswer | None = None

    def text(self) -> str:
        text = "".join(self.pieces)
        if isinstance(self.event, events.ToolUse):
            self.left_out += max(len(text) - MAX_OUTPUT, 0)
            text = text[-MAX_OUTPUT:]
        self.pieces = [text]
        return text


@dataclass
class Turn:
    id: str
    number: int
    is_queued: bool = False
    has_checkpoint: bool = False
    usage: events.TurnUsage | None = None
    ending: events.TurnEnded | None = None
    calls: dict[str, Block] = field(default_factory=dict)
    requests: dict[str, Block] = field(default_factory=dict)
    """The open ones."""
    changed: dict[int, Block] = field(default_factory=dict)
    """The blocks that the page has yet to get, by their numbers."""
    _plan: Block | None = None
    _latest: Block | None = None

    def add(self, event: AnyEvent) -> None:
        self.is_queued = isinstance(event, events.UserMessage)
        match event:
            case events.UserMessage() | events.Notice():
                self._block(event)
            case events.TurnStarted():
                self.has_checkpoint = event.checkpoint is not None
            case events.AgentText() | events.AgentThought():
                goes_on = self._latest and self._latest.event.type == event.type
                self._block(event, self._latest if goes_on else None).pieces.append(event.text)
            case events.ToolUse():
                self.calls[event.id] = self._block(event, self.calls.get(event.id))
            case events.ToolOutput():
                known = self.calls.get(event.id)
                call = known.event if known else events.ToolUse(id=event.id, number=event.number)
                self.calls[event.id] = self._block(call, known)
                self.calls[event.id].pieces.append(event.text)
            case events.AgentPlan():
                self._plan = self._block(event, self._plan)
            case events.PermissionRequest(automatic=False) | events.AgentQuestion():
                self.requests[event.id] = self._block(event)
            case events.PermissionAnswer() | events.QuestionAnswer():
                if asked := self.requests.pop(event.id, None):
                    self._block(asked.event, asked).answer = event
            case events.TurnUsage():
                self.usage = event
            case events.TurnEnded():
                self.ending = event
                self.changed |= {block.number: block for block in self.requests.values()}

    def _block(self, event: AnyEvent, known: Block | None = None) -> Block:
        if known is None:
            known = self._latest = Block(event.number, event)
        known.event = event
        self.changed[known.number] = known
        return known


class Transcript:
    """It holds only the turns that can still change."""

    def __init__(self) -> None:
        self._open: dict[int, Turn] = {}

    def add(self, new: Iterable[AnyEvent]) -> list[Turn]:
        """The turns that these events change, each with only the blocks that they change."""
        for turn in self._open.values():
            turn.changed = {}
        changed: dict[str, Turn] = {}
        for event in new:
            if event.turn not in self._open:
                # What belongs to no turn is shown where it came, in as many parts as that takes.
                self._open.pop(0, None)
                its_id = f"turn-{event.turn}" if event.turn else f"between-{event.number}"
                self._open[event.turn] = Turn(its_id, event.turn)
            turn = self._open[event.turn]
            turn.add(event)
            changed[turn.id] = turn
            if turn.ending:
                del self._open[event.turn]
        return list(changed.values())


@dataclass(frozen=True)
class Window:
    """The end of a transcript. It begins with a message, unless that turn is very long."""

    events: list[AnyEvent]
    last: int
    has_earlier: bool

    @classmethod
    def at_the_end(cls, client: Client, name: str) -> "Window":
        for count in (FIRST_PAGE, PAGE):
            found = client.conversations.transcript(name, last=count)
            if len(found) < count or found[0].number == 1:
                return cls._of(found, has_earlier=False)
            if whole := _whole_turns(found):
                return cls._of(found, whole)
        return cls._of(found)

    @classmethod
    def since(cls, client: Client, name: str, first: int, more: int) -> "Window":
        """From the event `first` on, and up to `more` events before it."""
        start = max(first - more, 1)
        found = client.conversations.transcript(name, after=start - 1)
        if start == 1 or not found or found[0].number > start:
            return cls._of(found, has_earlier=False)
        whole = _whole_turns(found)
        return cls._of(found, whole if whole and whole[0].number <= first - bool(more) else None)

    @classmethod
    def _of(
        cls, found: list[AnyEvent], shown: list[AnyEvent] | None = None, has_earlier: bool = True
    ) -> "Window":
        return cls(shown or found, found[-1].number if found else 0, has_earlier)


def _whole_turns(found: list[AnyEvent]) -> list[AnyEvent]:
    """From the first message on, without the turns before it. Empty if one of those still runs."""
    first = next((event for event in found if event.type == "message"), None)
    if first is None:
        return []
    earlier = {event.turn for event in found if 0 < event.turn < first.turn}
    if earlier - {event.turn for event in found if event.type == "turn_ended"}:
        return []
    return [event for event in found if event.number >= first.number and event.turn not in earlier]
