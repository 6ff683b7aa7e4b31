"""Sessions and people as a caller may see them, with what they have cost."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace

from agentd.gateway.usage_store import UsageStore, day_of
from agentd.gateway.vault import Holder
from agentd.people.callers import Caller
from agentd.people.slots import Person
from agentd.projects.registry import Projects
from agentd.protocol.people import PersonInfo, Spending
from agentd.protocol.secrets import Scope
from agentd.protocol.sessions import SessionInfo
from agentd.protocol.usage import Usage
from agentd.sessions.registry import Sessions
from agentd.sessions.session import Session


@dataclass(frozen=True)
class Overview:
    projects: Projects
    sessions: Sessions
    usage: UsageStore

    def of_sessions(self, caller: Caller, sessions: Sequence[Session]) -> list[SessionInfo]:
        used = self.usage.of_sessions(session.id for session in sessions)
        shown = self.sessions.describe(caller, sessions)
        return [_with_usage(info, used[info.id]) if info.id in used else info for info in shown]

    def with_projects_and_spend(self, person: Person, info: PersonInfo) -> PersonInfo:
        roles = {project.name: project.role_of(person.uid) for project in self.projects.all()}
        today = day_of(time.time())
        return replace(
            info,
            projects={name: role for name, role in roles.items() if role},
            spent_today=self._spending(person, today),
            spent_this_month=self._spending(person, f"{today[:-2]}01"),
        )

    def _spending(self, person: Person, first_day: str) -> Spending:
        spend = self.usage.spend_of(Holder(Scope.PERSON, person.uid), first_day)
        cost = round(spend.cost, 9)
        return Spending(int(spend.tokens), None if spend.unpriced else cost, cost)


def _with_usage(info: SessionInfo, used: Usage) -> SessionInfo:
    return replace(info, tokens=used.tokens, cost=used.cost, reported_cost=used.reported_cost)
