"""What the gateway knows of one session: what it may do, and what it has done."""

import math
import re
import time
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import UTC, datetime

from anyio import CancelScope, CapacityLimiter

from agentd.errors import Invalid, TooMany
from agentd.gateway.charges import DOLLAR_DIGITS, Charge
from agentd.gateway.messages import (
    MAX_MODEL_NAME,
    MAX_QUOTED,
    MAX_QUOTED_REFS,
    MODEL_CHARACTERS,
    Admit,
    Decision,
    Endpoint,
    Key,
    OverBudget,
    Push,
    Spent,
    Total,
    Tried,
)
from agentd.gateway.process.http import Refusal
from agentd.gateway.process.listener import BaseListener, ConnectionCount
from agentd.gateway.process.names import NameTable
from agentd.gateway.process.responses import Responses
from agentd.protocol.hosts import ALL_PORTS, ANY, Destination, Rule

# How many destinations and pushes are remembered for a session. Each becomes an audit record.
MAX_REFUSED = 200
MAX_REACHED = 2000
MAX_PUSHES = 1000
MAX_MODELS = 100
MAX_LOOKUPS = 4


class GatewaySession:
    def __init__(self, policy: Admit, changed: Callable[["GatewaySession"], None]) -> None:
        self.id = policy.session
        self.listeners: dict[Endpoint, BaseListener] = {}
        self.watch: CancelScope | None = None  # Around the wait for the session's end.
        self.names = NameTable()
        self.responses = Responses()
        self.tokens = 0
        self.cost = 0.0
        self.calls_in_flight = 0
        # Its own, so that a session that looks up slow names delays only itself.
        self.lookups = CapacityLimiter(MAX_LOOKUPS)
        # Apart, so that whoever floods a published port can't cut the session off.
        self.outbound, self.inbound = ConnectionCount(), ConnectionCount()
        self._changed = changed
        self._last_active = time.monotonic()
        self._spent: dict[Hashable, Spent] = {}
        self._models: set[str] = set()
        self._refused: dict[Destination | str, Tried] = {}
        self._passed: dict[Decision, dict[Destination | str, Tried]] = defaultdict(dict)
        self._pushes: list[Push] = []
        self._unreported: dict[Hashable, Total] = {}
        self._permits: dict[CancelScope, Callable[[], bool]] = {}
        self.admit(policy)

    def admit(self, policy: Admit) -> None:
        self.policy = policy
        self.mirrors = tuple(_readable(policy.mirrors))
        self.rules = tuple(_readable(policy.allowed)) + self.mirrors
        if policy.public:
            self.rules += (Rule(ANY, ALL_PORTS),)
        for scope, still_holds in self._permits.items():
            if not still_holds():
                scope.cancel()

    @contextmanager
    def cancel_unless(self, holds: Callable[[], bool]) -> Iterator[None]:
        """Cancel the block as soon as a change of policy makes `holds` false."""
        with CancelScope() as scope:
            self._permits[scope] = holds
            if not holds():
                scope.cancel()
            try:
                yield
            finally:
                del self._permits[scope]

    def stop_watching(self) -> None:
        if self.watch:
            self.watch.cancel()

    def touch(self) -> None:
        self._last_active = time.monotonic()

    @property
    def quiet(self) -> float:
        return time.monotonic() - self._last_active

    def spend(self, key: Key, charge: Charge) -> None:
        day, tokens = datetime.now(UTC).date().isoformat(), charge.tokens
        model = self._model_name(charge.model)
        subject = key.provider, key.held_by, model, day
        before = self._spent.get(subject) or Spent(
            session=self.id, provider=key.provider, held_by=key.held_by, model=model, day=day
        )
        added = vars(tokens) | {
            "calls": 1,
            "estimated": charge.is_estimate,
            "priced": charge.cost is not None,
            "cost": charge.cost or 0,
        }
        sums = {name: getattr(before, name) + amount for name, amount in added.items()}
        self._spent[subject] = before.model_copy(update=sums)
        self.tokens += tokens.total
        self.cost += charge.cost or 0
        self._report(subject, self._spent[subject])

    def _model_name(self, model: str) -> str:
        """A session can choose the name, and each one becomes a row of the database."""
        name = re.sub(f"[^{MODEL_CHARACTERS}]", "_", model[:MAX_MODEL_NAME])
        if len(self._models) < MAX_MODELS:
            self._models.add(name)
        return name if name in self._models else ""

    @property
    def tokens_left(self) -> float:
        ceiling = self.policy.token_ceiling
        return math.inf if ceiling is None else ceiling.amount - self.tokens

    def require_budget(self) -> None:
        for code, ceiling, used in (
            ("token_budget", self.policy.token_ceiling, self.tokens),
            ("money_budget", self.policy.cost_ceiling, self.cost),
        ):
            if ceiling and round(ceiling.amount - used, DOLLAR_DIGITS) <= 0:
                self.report_over_budget()
                raise Refusal(402, code, ceiling.cause, ceiling.remedy)  # every SDK retries a 429

    def report_over_budget(self) -> None:
        self._report(OverBudget, OverBudget(session=self.id))

    def note(
        self, destination: Destination | str, verdict: Decision, wanted: Destination | str
    ) -> bool:
        """Count a try. False if the session has tried too many destinations to keep another."""
        tries = self._refused if verdict.is_refusal else self._passed[verdict]
        limit = MAX_REFUSED if verdict.is_refusal else MAX_REACHED
        before = tries.get(destination)
        if before is None and len(tries) >= limit:
            return False
        tries[destination] = Tried(
            session=self.id,
            destination=str(destination),
            verdict=verdict,
            wanted=str(wanted),
            count=before.count + 1 if before else 1,
            last=time.time(),
        )
        self._report((destination, verdict.is_refusal), tries[destination])
        return True

    def note_push(
        self, secret: str, repository: str, refs: Sequence[str], reason: str | None
    ) -> None:
        """Raises if no more can be kept, so that no push goes unrecorded."""
        if len(self._pushes) >= MAX_PUSHES:
            cause = f"this session has tried {MAX_PUSHES} pushes, and no more can be logged"
            raise TooMany("too_many_pushes", cause, "start a new session")
        push = Push(
            session=self.id,
            number=len(self._pushes),
            secret=secret,
            repository=_quoted(repository),
            refs=tuple(map(_quoted, refs[:MAX_QUOTED_REFS])),
            ref_count=len(refs),
            reason=reason,
        )
        self._pushes.append(push)
        self._report((Push, push.number), push)

    def may_look_up(self, name: str) -> bool:
        """A name can carry data out. So one that only the public network allows is recorded."""
        if any(rule.covers_name(name) for rule in self.rules if rule.host != ANY):
            return True
        return self.policy.public and self.note(name, Decision.LOOKED_UP, name)

    def totals(self) -> list[Total]:
        passed = (tried for tries in self._passed.values() for tried in tries.values())
        return [*self._spent.values(), *self._refused.values(), *passed, *self._pushes]

    def take_unreported(self) -> list[Total]:
        unreported, self._unreported = self._unreported, {}
        return list(unreported.values())

    def _report(self, subject: Hashable, total: Total) -> None:
        self._unreported[subject] = total
        self._changed(self)


def _quoted(text: str) -> str:
    """A ref's name need not be UTF-8."""
    return text.encode(errors="surrogateescape").decode(errors="backslashreplace")[:MAX_QUOTED]


def _readable(rules: Iterable[str]) -> Iterator[Rule]:
    """A rule that makes no sense allows nothing. Raising would end every session's gateway."""
    for text in rules:
        with suppress(Invalid):
            yield Rule.parse(text)
