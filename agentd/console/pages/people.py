"""People: who has a slot. An administrator sees what each spends, and can suspend them."""

from collections import Counter

from starlette.responses import Response

from agentd.console.pages.usage import this_month
from agentd.console.spending import spend_by
from agentd.console.visits import Pages, Visit
from agentd.protocol.usage import Grouping

pages = Pages()


@pages.get("/people")
def people(visit: Visit) -> Response:
    return visit.page(
        "people/people.html",
        people=sorted(visit.client.people.all(), key=lambda each: each.name),
        sessions=Counter(each.person for each in visit.client.sessions.all()),
        spend=spend_by(this_month(visit.client, Grouping.PERSON), lambda row: row.person),
    )


@pages.post("/people/suspend")
def suspend(visit: Visit) -> None:
    visit.client.people.suspend(visit.field("person"))
