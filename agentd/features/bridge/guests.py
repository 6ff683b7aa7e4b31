"""One Crew asking another.

The answer is a turn that runs as the calling person, read-only, in the called Crew. The caller's
key and budget therefore pay for it, and it never has anything that belongs to the Crew's owner.
"""

import time
from collections import Counter
from dataclasses import dataclass, field, replace

import anyio

from agentd.agents import escape
from agentd.errors import Conflict, Forbidden, Invalid, NotFound, TimedOut, TooMany
from agentd.features.admin.projects import ProjectService
from agentd.features.agents.command import Opening
from agentd.features.bridge.deliveries import Deliveries
from agentd.features.budgets.balances import Balances
from agentd.features.conversations.ask import AskService
from agentd.features.defaults.accounts import AccountChooser
from agentd.features.limits.limits import SessionLimits
from agentd.features.network.egress import Egress
from agentd.gateway.bridge.tools import AskCrew
from agentd.people.callers import Caller
from agentd.projects.guests import GuestList
from agentd.projects.registry import Project
from agentd.protocol.guests import Guest
from agentd.protocol.projects import Kind
from agentd.protocol.sessions import StartSession
from agentd.sessions.records import Note
from agentd.sessions.session import Session
from agentd.settings import Config

MAX_AT_ONCE = 3
"""How many answers one session or conversation may wait for at once."""
MAX_ANSWER = 200_000
_CALLERS = Note("guest of", list[str])


def _callers(session: Session) -> list[str]:
    """For a guest's turn, the projects that its question came through, the latest last."""
    return _CALLERS.get(session.record) or []


@dataclass(frozen=True)
class Guests:
    config: Config
    guest_list: GuestList
    project_service: ProjectService
    budgets: Balances
    limits: SessionLimits
    network: Egress
    asks: AskService
    deliveries: Deliveries
    accounts: AccountChooser
    _waiting: Counter[str] = field(default_factory=Counter)

    def listed(self, caller: Caller, name: str) -> list[Guest]:
        crew = self.project_service.find(caller, name)
        return [Guest(name, guest) for guest in self.guest_list.guests_of(crew.id)]

    def add(self, caller: Caller, name: str, guest_name: str) -> list[Guest]:
        crew, guest = self._pair(caller, name, guest_name)
        if crew.kind is not Kind.CREW:
            cause = f"{name} is not a Crew, and only a Crew takes guests"
            raise Invalid("not_a_crew", cause, "share it with people: `agentctl project share`")
        if guest.id == crew.id:
            raise Invalid("bad_guest", "a Crew cannot be its own guest", "name another project")
        self.guest_list.add(crew.id, guest.id)
        return self.listed(caller, name)

    async def remove(self, caller: Caller, name: str, guest_name: str) -> list[Guest]:
        crew, guest = self._pair(caller, name, guest_name)
        sessions = self.project_service.sessions
        try:
            self.guest_list.remove(crew.id, guest.id)
        finally:  # on a full disk too
            for session in sessions.listed():
                is_theirs = _callers(session)[-1:] == [guest.name]
                if is_theirs and session.record.project_id == crew.id:
                    await sessions.stop(session, "access_revoked", grace=0)
        return self.listed(caller, name)

    def open_to(self, session: Session) -> list[str]:
        return self.guest_list.crews_open_to(session.record.project_id or 0)

    async def ask(self, caller: Caller, session: Session, call: AskCrew) -> str:
        record = session.record
        callers = [*_callers(session), record.project]
        self._check(session, callers, call.crew)
        if not call.wait:
            self.deliveries.require_reachable(session)
        if refusal := self.budgets.refusal(record):
            raise refusal
        # The turn inherits the caller's restrictions, so that asking another Crew cannot lift them.
        request = StartSession(
            project=call.crew,
            agent=call.agent or record.request.agent,
            network=self.network.narrowed(session),
            search_path=record.request.search_path,
        )
        request = self.limits.passed_on(record, self.accounts.passed_on(record, request))
        guest = replace(caller, guest_in=call.crew, guest_from=record.project)
        opening = Opening(escape.cleaned(call.question))
        timeout = self.config.settings.bridge.guest_timeout
        deadline = time.time() + timeout
        self._waiting[session.id] += 1
        try:
            with anyio.move_on_after(timeout):
                async with self.asks.starting(guest, request) as (ctx, spec):
                    assert ctx.live
                    # Again, now that removing the guest from the list would find this session.
                    self._require_listed(session, call.crew)
                    _CALLERS.set(ctx.live.session.record, callers)
                    self.budgets.charge_to(session, ctx.live.session)
                    turn = await self.asks.launch(ctx, spec, opening)
                    if not call.wait:
                        self.deliveries.expect(session, turn, deadline)
                        return f"Asked, as call {turn.id}. Its answer will come as a message."
                reply = (await self.asks.answer(turn)).reply
                return reply[:MAX_ANSWER] + "\n[cut short]" * (len(reply) > MAX_ANSWER)
        finally:
            self._waiting.subtract([session.id])
            if not self._waiting[session.id]:
                del self._waiting[session.id]
        cause = f"{call.crew} did not answer within {timeout:g} s"
        raise TimedOut(
            "guest_timed_out", cause, "ask for less, or have bridge.guest_timeout raised"
        )

    def _check(self, session: Session, callers: list[str], crew: str) -> None:
        self._require_listed(session, crew)
        remedy = "answer with what you have"
        if crew in callers:
            raise Conflict("guest_loop", f"{crew} is itself waiting for your answer", remedy)
        if len(callers) > (most := self.config.settings.bridge.guest_depth):
            cause = f"a chain of calls between Crews may be only {most} long"
            raise Forbidden("guest_too_deep", cause, remedy)
        if self._waiting[session.id] + self.deliveries.count_for(session) >= MAX_AT_ONCE:
            cause = f"this session is already waiting for {MAX_AT_ONCE} answers"
            raise TooMany("too_many_guests", cause, "ask again when one has come")

    def _require_listed(self, session: Session, crew: str) -> None:
        if crew not in self.open_to(session):
            project = session.record.project
            cause = f"no Crew called {crew!r} takes questions from {project}"
            remedy = f"its owner allows that with `agentctl guests CREW --add {project}`"
            raise NotFound("no_such_crew", cause, remedy)

    def _pair(self, caller: Caller, name: str, guest: str) -> tuple[Project, Project]:
        # An owner may well invite a project in which they have no role.
        crew = self.project_service.owned(caller, name)
        return crew, self.project_service.projects.find(replace(caller, admin=True), guest)
