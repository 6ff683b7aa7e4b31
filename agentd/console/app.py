"""The console as an ASGI application."""

from collections.abc import Mapping

from starlette.applications import Starlette
from starlette.middleware import Middleware

from agentd.console import api, assets, sign_in, streams
from agentd.console.guard import Guard
from agentd.console.pages import (
    audit,
    budgets,
    chat,
    home,
    jobs,
    keys,
    me,
    people,
    projects,
    schedules,
    sessions,
    terminals,
    transcripts,
    usage,
)
from agentd.console.site import Site
from agentd.console.visits import Pages, Visit
from agentd.errors import NotFound

_unknown = Pages()


@_unknown.get("/{address:path}")
def _no_such_page(visit: Visit, address: str) -> None:
    raise NotFound("no_such_page", f"there is no page /{address}", "check the address")


def create_app(site: Site, libraries: Mapping[str, bytes]) -> Starlette:
    routes = [
        assets.route("/static", assets.read_folder("static")),
        assets.route("/vendor", libraries),
        *api.routes,
        *streams.routes,
        *sign_in.routes,
        *home.pages.routes,
        *sessions.pages.routes,
        *terminals.routes,
        *chat.pages.routes,
        *transcripts.routes,
        *jobs.pages.routes,
        *schedules.pages.routes,
        *projects.pages.routes,
        *usage.pages.routes,
        *budgets.pages.routes,
        *audit.pages.routes,
        *people.pages.routes,
        *me.pages.routes,
        *keys.pages.routes,
        *_unknown.routes,
    ]
    app = Starlette(routes=routes, middleware=[Middleware(Guard, site)])
    app.state.site = site
    return app
