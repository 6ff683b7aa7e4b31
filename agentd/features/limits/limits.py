"""Which limits a session gets: its person's, or what it asked for and may have."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

from agentd.confine.plan import Limits
from agentd.errors import Conflict, Forbidden, Invalid, TooMany
from agentd.people.callers import Caller
from agentd.people.limits import PersonLimits
from agentd.projects.registry import Project
from agentd.protocol.groups import show_limit
from agentd.protocol.options import Option
from agentd.protocol.sessions import StartSession
from agentd.sessions.authorization import require_right_to
from agentd.sessions.records import Note, Record
from agentd.sessions.registry import Sessions
from agentd.sessions.start import SandboxSpec, StartContext
from agentd.settings import Config

_RANGES = {"idle": (1, 10 * 365 * 86400), "max_tokens": (1, 2**50), "tmp_size": (2**20, 2**50)}


@dataclass(frozen=True)
class Allowance:
    """The limits that we enforce ourselves. Kept in the session's record."""

    idle: float | None = None
    max_tokens: int | None = None

    @classmethod
    def of(cls, record: Record) -> "Allowance":
        return _ALLOWANCE.get(record) or cls()


_ALLOWANCE = Note("budget", Allowance)


class Chosen(NamedTuple):
    cgroup: Limits
    tmp_size: int
    timeout: float | None


@dataclass(frozen=True, eq=False)
class SessionLimits:
    config: Config
    limits: PersonLimits
    sessions: Sessions

    def choose(self, ctx: StartContext, spec: SandboxSpec, *, brokered: bool) -> Chosen:
        memory, tasks, tokens, tmp_size = (
            int(chosen) if (chosen := self._choose(ctx, name)) else None
            for name in ("memory", "tasks", "max_tokens", "tmp_size")
        )
        cpu, timeout = self._choose(ctx, "cpu"), self._choose(ctx, "timeout")
        is_saved = Option("max_tokens", ctx.request.max_tokens) in ctx.defaults
        if ctx.request.max_tokens and not (brokered or is_saved):
            raise Conflict(
                "limit_unenforceable",
                "the token budget cannot be enforced: this session has no brokered key to count on",
                "set one with `agentctl secret set PROVIDER`, or drop --max-tokens",
            )
        budget = Allowance(self._choose(ctx, "idle"), tokens if brokered else None)
        if budget.idle:
            spec.policy_notes["idle"] = f"stopped when it has done nothing for {budget.idle:g} s"
        if budget.max_tokens:
            spec.policy_notes["tokens"] = f"stopped when it has used {budget.max_tokens}"
        if ctx.live:
            _ALLOWANCE.set(ctx.live.session.record, budget)
        assert tmp_size
        return Chosen(Limits(memory, tasks, cpu), tmp_size, timeout)

    def passed_on(self, caller: Record, guest: StartSession) -> StartSession:
        """`guest`, with each limit that `caller` lowered. One that it raised is not passed on."""
        lowered = {
            name: asked
            for name in ("memory", "tasks", "cpu", "tmp_size", "idle")
            if (asked := getattr(caller.request, name)) and self.is_lower(caller.uid, name, asked)
        }
        return replace(guest, **lowered)

    def is_lower(self, uid: int | None, name: str, asked: float) -> bool:
        return asked < (self.limits.of(uid, name).value or math.inf)

    def check(
        self, asker: Caller, user: Caller, project: Project | None, name: str, asked: float
    ) -> None:
        """`user` gets the session. `asker` is another if they saved the value as a default."""
        least, most = _RANGES.get(name, (0, math.inf))
        if not least <= asked <= most:
            remedy = f"choose a value from {least} to {most}"
            raise Invalid("out_of_range", f"{name} cannot be {asked}", remedy)
        limit = self.limits.of(user.uid, name)
        if not limit.value or asked <= limit.value:
            return
        if limit.holder is None:
            ceiling: float | None = getattr(self.config.settings.limits.ceiling, name)
            require_right_to(
                f"raise {name} above {limit.value:.15g}",
                asker,
                project,
                within_ceiling=asked <= (ceiling or limit.value),
                setting=f"limits.ceiling.{name}",
            )
        elif not user.admin:
            cause = f"{show_limit(name, asked)} is over {limit.source}"
            cause += f", which is {show_limit(name, limit.value)}"
            raise Forbidden("over_ceiling", cause, limit.remedy)

    def _choose(self, ctx: StartContext, name: str) -> float | None:
        asked: float | None = getattr(ctx.request, name)
        if asked is None:
            return self.limits.of(ctx.person.uid, name).value
        self.check(ctx.asker(name, asked), ctx.caller, ctx.project, name, asked)
        return asked

    def require_room(self, ctx: StartContext) -> None:
        """Only earlier sessions count, so that one of two concurrent starts is still admitted.

        A worktree's set-up is not counted, because the session that waits for it is.
        """
        if not ctx.live or ctx.live.session.parent:
            return
        listed = self.sessions.listed()
        earlier = listed[: listed.index(ctx.live.session)]
        earlier = [s for s in earlier if s.pidfd is not None and not s.parent]
        own = [session for session in earlier if session.record.uid == ctx.person.uid]
        limit = self.limits.of(ctx.person.uid, "sessions_per_person")
        for count, most, whose in (
            (len(own), limit.value, f"one person ({limit.source})"),
            (len(earlier), self.config.settings.limits.sessions, "this daemon (limits.sessions)"),
        ):
            if most and count >= most:
                cause = f"{most} is the most sessions that may run at once for {whose}"
                raise TooMany("too_many_sessions", cause, "stop one; `agentctl ps` lists yours")
