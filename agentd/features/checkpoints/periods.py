"""The stretch of a session's checkpoints that a diff or an undo covers. Pure."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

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


def undos_in(checkpoints: Iterable[Checkpoint]) -> tuple[tuple[str, str], ...]:
    """What each found, and what it set out to leave."""
    undos = (each for each in checkpoints if each.occasion is Occasion.UNDO)
    return tuple((each.tree, each.outcome) for each in undos if each.outcome)


def pauses_since(first: Checkpoint, later: list[Checkpoint], now: str) -> list[Pause]:
    """When the session was stopped, or was a conversation's and between two turns."""
    return [
        Pause(one.last_seen, other.tree if other else now, one.idle_after, undos_in(undos))
        for one, undos, other in _gaps(first, later)
        if (one.occasion is Occasion.END and other)
        or (one.idle_after and not _lacks_one(one, undos, other))
    ]


def lacks_a_turn(first: Checkpoint, later: list[Checkpoint]) -> bool:
    """Whether a conversation's turn is no longer kept, and with it the pauses on both sides."""
    return any(gap[0].idle_after and _lacks_one(*gap) for gap in _gaps(first, later))


def _gaps(
    first: Checkpoint, later: list[Checkpoint]
) -> Iterator[tuple[Checkpoint, list[Checkpoint], Checkpoint | None]]:
    """Each checkpoint that is no undo's, the undos after it, and the next one."""
    if first.occasion is Occasion.UNDO:
        return
    one, undos = first, list[Checkpoint]()
    for each in later:
        if each.occasion is Occasion.UNDO:
            undos.append(each)
        else:
            yield one, undos, each
            one, undos = each, []
    yield one, undos, None


def _lacks_one(one: Checkpoint, undos: list[Checkpoint], other: Checkpoint | None) -> bool:
    kept = [one, *undos, other] if other else [one, *undos]
    return kept[-1].number - one.number >= len(kept)
