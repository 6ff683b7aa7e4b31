"""What `top` knows of the sessions, and the order in which it shows them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from agentd.ctl import output
from agentd.ctl.worktrees import branch_of
from agentd.protocol import wire
from agentd.protocol.budgets import dollars
from agentd.protocol.daemon import Event
from agentd.protocol.history import WorktreeInfo
from agentd.protocol.jobs import JobTotals
from agentd.protocol.load import Load
from agentd.protocol.network import Denial
from agentd.protocol.schedules import ScheduleInfo, ScheduleState
from agentd.protocol.sessions import SessionInfo, State
from agentd.protocol.text import one_line
from agentd.protocol.units import short

COLUMNS = (
    *("name", "person", "project", "branch", "agent", "state", "age"),
    *("cpu", "mem", "tokens", "cost"),
)
LINGER = 60.0
"""How long a session that has ended stays in the list."""
JOB_LINGER = 3.0
"""A job's, since a batch may end hundreds in a minute."""

# Working and idle rank alike, or rows would jump about with every turn.
_RANKS = {State.WAITING: 0, State.EXITED: 2}


@dataclass
class Row:
    session: SessionInfo
    load: Load | None = None
    cpu: float | None = None
    """In cores, between the last two measurements."""
    refused: tuple[str, ...] = ()
    """The rules that would let through what it was refused, the latest first."""
    branch: str | None = None
    """That of its worktree, with git's latest word on it."""

    @property
    def cost(self) -> str | None:
        if not (self.load and self.load.tokens):
            return None
        return "unknown" if self.load.cost is None else dollars(self.load.cost)

    def cells(self, now: float) -> dict[str, str]:
        session, load = self.session, self.load
        live = session.state is not State.EXITED
        values = (
            *(session.name, session.person, session.project, self.branch or session.worktree),
            session.agent,
            session.state if live else f"exit {output.cell(session.exit_code)}",
            output.age((session.ended_at or now) - session.started_at),
            f"{self.cpu:.0%}" if live and self.cpu is not None else None,
            short(load.memory, 1024, "BKMGT") if live and load and load.memory else None,
            short(load.tokens, 1000, " kMGT") if load and load.tokens else None,
            self.cost,
        )
        return dict(zip(COLUMNS, map(output.cell, values), strict=True))

    def as_data(self) -> dict[str, Any]:
        memory, tokens = (self.load.memory, self.load.tokens) if self.load else (None, None)
        return {**wire.encode(self.session), "cpu": self.cpu, "memory": memory, "tokens": tokens}


class Board:
    def __init__(self) -> None:
        self._rows: dict[str, Row] = {}
        self._measured_at = 0.0
        self.jobs = JobTotals()
        self.schedules: Sequence[ScheduleInfo] = ()

    def about_jobs(self, now: float) -> str:
        """Their counts, and the schedule that runs next. Empty if there is nothing to say."""
        counts = ((getattr(self.jobs, state), state) for state in ("running", "queued", "failed"))
        parts = [f"{count:,} {state}" for count, state in counts if count]
        active = (each for each in self.schedules if each.state is ScheduleState.ACTIVE)
        if runs := [(at, each.name) for each in active for at in each.next_runs if at > now]:
            at, name = min(runs)
            parts.append(f"next: {one_line(name)} in {output.age(at - now)}")
        return "  ".join(parts)

    def rows(self, matching: str = "") -> list[Row]:
        """Those that have each word of `matching` in a name or in their state."""
        words = matching.lower().split()
        found = [row for row in self._rows.values() if _matches(row.session, words)]
        return sorted(found, key=lambda r: (_RANKS.get(r.session.state, 1), r.session.started_at))

    def reset(self, sessions: Iterable[SessionInfo], denials: Iterable[Denial] = ()) -> None:
        self._rows = {session.id: Row(session) for session in sessions}
        for denial in sorted(denials, key=lambda each: each.last_at):
            self._refuse(denial.session, denial.allow)

    def add(self, session: SessionInfo) -> None:
        self._rows.setdefault(session.id, Row(session)).session = session

    def apply(self, event: Event) -> None:
        if (row := self._rows.get(event.session or "")) is None:
            return
        if event.type == "session.state":
            row.session = replace(row.session, state=State(event.data["state"]))
        elif event.type == "session.exited":
            ending = {name: event.data[name] for name in ("exit_code", "ended_by")}
            row.session = replace(row.session, state=State.EXITED, ended_at=event.at, **ending)
        elif event.type == "session.held":
            row.session = replace(row.session, held=tuple(event.data["paths"]))
        elif event.type == "network.denied":
            self._refuse(row.session.id, event.data["allow"])

    def allowed(self, session: str, rule: str) -> None:
        if row := self._rows.get(session):
            row.refused = tuple(each for each in row.refused if each != rule)

    def measure(self, loads: Iterable[Load], at: float) -> None:
        elapsed, self._measured_at = at - self._measured_at, at
        for load in loads:
            if row := self._rows.get(load.session):
                before = row.load.cpu_seconds if row.load else None
                if before is not None and load.cpu_seconds is not None:
                    row.cpu = max(0.0, load.cpu_seconds - before) / elapsed
                row.load = load

    def inspect(self, worktrees: Sequence[WorktreeInfo]) -> None:
        for row in self._rows.values():
            row.branch = branch_of(row.session, worktrees)

    def forget_ended(self, now: float) -> None:
        self._rows = {
            key: row
            for key, row in self._rows.items()
            if now - (row.session.ended_at or now) < (JOB_LINGER if row.session.job else LINGER)
        }

    def _refuse(self, session: str, rule: str) -> None:
        if row := self._rows.get(session):
            row.refused = tuple(dict.fromkeys((rule, *row.refused)))


def _matches(session: SessionInfo, words: list[str]) -> bool:
    names = session.name, session.person, session.project, session.agent, session.state
    return all(word in " ".join(names).lower() for word in words)
