"""The stretch of a session's checkpoints that a diff or an undo covers. Pure."""

from dataclasses import dataclass
from itertools import pairwise

from agentd.history.attribution import Pause
from agentd.history.index import Checkpoint
from agentd.protocol.history import Occasion


@dataclass(frozen=True)
class Run:
    """A time in which the session could write."""

    start: Checkpoint
    end: str | None
    """The snapshot that it left. None if it goes on, or if its end was not recorded."""
    ended_at: float | None
    last_change: float | None = None
    """Of a turn. That of a session is in the index."""
    is_exact: bool = True
    """Otherwise it was over by `end`, which may have changes that came after it."""


def runs_since(first: Checkpoint, later: list[Checkpoint]) -> list[Run]:
    """One for each time that the session was started. An undo is one short run."""
    if first.occasion is Occasion.UNDO:
        return [Run(first, first.outcome, first.taken_at)]
    starts = [first, *(each for each in later if each.occasion is Occasion.START)]
    ends = {each.session: each for each in (first, *later) if each.occasion is Occasion.END}
    return [
        Run(start, end.tree, end.taken_at)
        if (end := ends.get(start.session))
        else Run(start, None, None)
        for start in starts
    ]


def run_of_turn(turn: Checkpoint, later: list[Checkpoint]) -> Run:
    if turn.outcome:
        return Run(turn, turn.outcome, turn.ended_at, turn.last_change)
    following = next((each for each in later if each.occasion is not Occasion.UNDO), None)
    if following is None:
        return Run(turn, None, None)
    return Run(turn, following.tree, following.taken_at, is_exact=False)


def pauses_since(first: Checkpoint, later: list[Checkpoint], now: str) -> list[Pause]:
    """When the session was stopped, or was a conversation's and between two turns."""
    if first.occasion is Occasion.UNDO:
        return []
    own = [each for each in (first, *later) if each.occasion is not Occasion.UNDO]
    kept = {each.number for each in (first, *later)}
    pauses = []
    for one, other in pairwise(own):
        if one.occasion is Occasion.END:
            pauses.append(Pause(one.tree, other.tree, between_turns=False))
        # Where a checkpoint has been dropped, there was a turn.
        elif one.idle_after and kept.issuperset(range(one.number, other.number)):
            pauses.append(Pause(one.last_seen, other.tree, between_turns=True))
    if own[-1].idle_after:
        pauses.append(Pause(own[-1].last_seen, now, between_turns=True))
    return pauses
