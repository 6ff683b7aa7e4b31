"""Home: what needs me now, and then my live work."""

from starlette.responses import Response

from agentd.console.visits import Pages, Visit

pages = Pages()


@pages.get("/")
def home(visit: Visit) -> Response:
    return visit.page("home/home.html", sessions=visit.client.sessions.all())
