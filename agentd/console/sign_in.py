"""Signing a browser in and out."""

from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from agentd.console import credentials
from agentd.console.site import Site
from agentd.console.visits import Pages, Visit, go_to, problem
from agentd.errors import AgentdError

pages = Pages()


async def _by_link(request: Request) -> Response:
    """A link has its token in the fragment, which no log or proxy sees. The page sends it."""
    site = Site.of(request)
    client = site.client(request.headers.get(credentials.KEY_HEADER, ""))
    try:
        return credentials.signed_in(site, await run_in_threadpool(client.tokens.redeem_link))
    except AgentdError as error:
        return problem(request, error)


@pages.post("/sign-out")
def sign_out(visit: Visit) -> Response:
    for token in visit.client.tokens.all():
        if token.current:
            visit.client.tokens.revoke(token.id)
    credentials.sign_out(response := go_to("/"), visit.site)
    return response


routes = [Route("/sign-in/link", _by_link, methods=["POST"]), *pages.routes]
