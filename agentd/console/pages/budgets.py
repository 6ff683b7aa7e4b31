"""Setting and removing budgets, from Usage and from a project's page."""

from dataclasses import dataclass

from starlette.responses import Response

from agentd.console.spending import Spend
from agentd.console.visits import Pages, Visit
from agentd.errors import Invalid
from agentd.protocol.budgets import BudgetInfo, Period, Unit, parse_dollars, parse_tokens
from agentd.protocol.projects import ProjectInfo
from agentd.protocol.secrets import Scope

pages = Pages()


@dataclass(frozen=True)
class Budgets:
    """Those that a page shows, and which buttons it offers. The daemon checks each right itself."""

    all: list[BudgetInfo]
    managed: list[tuple[Scope, str]]
    is_admin: bool

    @classmethod
    def of(cls, visit: Visit) -> "Budgets":
        client, me, admin = visit.client, visit.status.person or "", visit.status.admin
        people = [each.name for each in client.people.all()] if admin else [me]
        projects = [each.name for each in client.projects.all() if admin or each.owner == me]
        accounts = [each.name for each in client.accounts.all() if each.managed]
        names = {Scope.PERSON: people, Scope.PROJECT: projects, Scope.ACCOUNT: accounts}
        managed = [(scope, name) for scope in names for name in names[scope]]
        return cls(client.budgets.all(), managed, admin)

    @classmethod
    def of_project(cls, visit: Visit, project: ProjectInfo) -> "Budgets":
        holder, admin = (Scope.PROJECT, project.name), visit.status.admin
        its = [each for each in visit.client.budgets.all() if (each.scope, each.holder) == holder]
        return cls(its, [holder] if admin or project.owner == visit.status.person else [], admin)

    @staticmethod
    def cost_of(budget: BudgetInfo) -> str:
        return Spend(budget.used, unknowns=budget.unpriced_calls).text()

    def may_change(self, budget: BudgetInfo) -> bool:
        is_managed = (budget.scope, budget.holder) in self.managed
        return self.is_admin or (is_managed and not budget.locked)


@pages.post("/budgets")
def set_budget(visit: Visit) -> Response:
    scope, holder, period, unit = _named(visit)
    try:
        limit = (parse_dollars if unit is Unit.USD else parse_tokens)(visit.field("limit"))
    except ValueError as error:
        cause, _, remedy = str(error).rpartition("; ")
        raise Invalid("bad_amount", cause, remedy) from None
    budget = visit.client.budgets.set(scope, holder, period, unit, limit)
    return visit.page("notices.html", notices=budget.notices)


@pages.post("/budgets/remove")
def remove_budget(visit: Visit) -> None:
    visit.client.budgets.remove(*_named(visit))


def _named(visit: Visit) -> tuple[Scope, str, Period, Unit]:
    """One field names both the scope and the holder, as in `project:shop`."""
    given, _, holder = visit.field("holder").partition(":")
    if given not in tuple(Scope):
        raise Invalid("bad_form", "the form does not say whose budget it is", "choose one")
    return Scope(given), holder, visit.choice("period", Period), visit.choice("unit", Unit)
