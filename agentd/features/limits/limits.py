"""Which limits a session gets: the settings' defaults, or what it asked for and may have."""

import math
from dataclasses import dataclass, replace

from agentd.confine.plan import Limits
from agentd.errors import Conflict, Invalid, TooMany
from agentd.protocol.sessions import StartSession
from agentd.sessions.authorization import require_right_to
from agentd.sessions.records import Purpose, Record
from agentd.sessions.registry import Sessions
from agentd.sessions.start import Participant, Start
from agentd.settings import Config

_RANGES = {"idle": (1, 10 * 365 * 86400), "max_tokens": (1, 2**50), "tmp_size": (2**20, 2**50)}


@dataclass(frozen=True)
class Allowance:
    """The limits that we enforce ourselves. Kept in the session's record."""

    idle: float | None = None
    max_tokens: int | None = None

    @classmethod
    def of(cls, record: Record) -> "Allowance":
        return cls(**record.notes.get("budget", {}))


@dataclass(frozen=True, eq=False)
class SessionLimits(Participant):
    config: Config
    sessions: Sessions

    purposes = frozenset(Purpose)

    async def prepare(self, start: Start) -> None:
        if start.purpose is Purpose.INTERNAL:
            # A sign-in or a version probe runs a program of the caller's choosing.
            memory, tasks = (int(self._default(name) or 0) or None for name in ("memory", "tasks"))
            start.limits = Limits(memory, tasks, self._default("cpu"))
            return
        self._check_room(start)
        memory, tasks, tokens, tmp_size = (
            int(chosen) if (chosen := self._choose(start, name)) else None
            for name in ("memory", "tasks", "max_tokens", "tmp_size")
        )
        start.limits = Limits(memory, tasks, self._choose(start, "cpu"))
        start.tmp_size = tmp_size or start.tmp_size
        # A feature may have set a deadline of its own, as for a guest's turn.
        timeouts = (start.timeout, self._choose(start, "timeout"))
        start.timeout = min(filter(None, timeouts), default=None)
        if start.request.max_tokens and not start.brokered:
            raise Conflict(
                "limit_unenforceable",
                "the token budget cannot be enforced: this session has no brokered key to count on",
                "set one with `agentctl secret set PROVIDER`, or drop --max-tokens",
            )
        budget = Allowance(self._choose(start, "idle"), tokens if start.brokered else None)
        if budget.idle:
            start.terms["idle"] = f"stopped when it has done nothing for {budget.idle:g} s"
        if budget.max_tokens:
            start.terms["tokens"] = f"stopped when it has used {budget.max_tokens}"
        if start.session:
            start.session.record.notes["budget"] = vars(budget)

    def passed_on(self, caller: StartSession, guest: StartSession) -> StartSession:
        """`guest`, with each limit that `caller` lowered. One that it raised is not passed on."""
        lowered = {
            name: asked
            for name in ("memory", "tasks", "cpu", "tmp_size", "idle")
            if (asked := getattr(caller, name)) and asked < (self._default(name) or math.inf)
        }
        return replace(guest, **lowered)

    def _default(self, name: str) -> float | None:
        settings = self.config.settings
        section = settings.sessions if name == "tmp_size" else settings.limits
        given = (getattr(section, name), getattr(settings.limits.ceiling, name))
        return min(filter(None, given), default=None)

    def _choose(self, start: Start, name: str) -> float | None:
        asked: float | None = getattr(start.request, name)
        ceiling: float | None = getattr(self.config.settings.limits.ceiling, name)
        default = self._default(name)
        if asked is None:
            return default
        least, most = _RANGES.get(name, (0, math.inf))
        if not least <= asked <= most:
            remedy = f"choose a value from {least} to {most}"
            raise Invalid("out_of_range", f"{name} cannot be {asked}", remedy)
        if default and asked > default:
            require_right_to(
                f"raise {name} above {default:.15g}",
                start.caller,
                start.workplace.project if start.workplace else None,
                within_ceiling=asked <= (ceiling or default),
                setting=f"limits.ceiling.{name}",
            )
        return asked

    def _check_room(self, start: Start) -> None:
        """Only sessions that came before count, so that of two at once one gets the last place."""
        limits = self.config.settings.limits
        if start.session is None or not (limits.sessions or limits.sessions_per_person):
            return
        listed = self.sessions.listed()
        earlier = [s for s in listed[: listed.index(start.session)] if s.pidfd is not None]
        own = [session for session in earlier if session.record.uid == start.person.uid]
        for count, most, whose in (
            (len(own), limits.sessions_per_person, "one person (limits.sessions_per_person)"),
            (len(earlier), limits.sessions, "this daemon (limits.sessions)"),
        ):
            if most and count >= most:
                cause = f"{most} is the most sessions that may run at once for {whose}"
                raise TooMany("too_many_sessions", cause, "stop one; `agentctl ps` lists yours")
