"""Signing a browser in and out."""

from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from agentd.console import credentials
from agentd.console.site import Site
from agentd.console.visits import Pages, Visit, go_to, problem, read_form
from agentd.errors import AgentdError
from agentd.protocol.sign_in import FinishSignIn

pages = Pages()


async def _by_link(request: Request) -> Response:
    """A link has its token in the fragment, which no log or proxy sees. The page sends it."""
    site = Site.of(request)
    client = site.client(request.headers.get(credentials.KEY_HEADER, ""))
    try:
        return credentials.signed_in(site, await run_in_threadpool(client.tokens.redeem_link))
    except AgentdError as error:
        return problem(request, error)


async def _begin(request: Request) -> Response:
    """The page keeps the answer in its tab's storage. In a cookie, other ports would get it."""
    try:
        begun = await run_in_threadpool(Site.of(request).client("").tokens.begin_oidc)
        return JSONResponse(vars(begun))
    except AgentdError as error:
        return problem(request, error)


async def _finish(request: Request) -> Response:
    site = Site.of(request)
    try:
        form = await read_form(request)
        grant = FinishSignIn(*(form.get(name, "") for name in ("code", "nonce", "code_verifier")))
        new = await run_in_threadpool(site.client("").tokens.finish_oidc, grant)
        return credentials.signed_in(site, new)
    except AgentdError as error:
        return problem(request, error)


@pages.post("/sign-out")
def sign_out(visit: Visit) -> Response:
    for token in visit.client.tokens.all():
        if token.current:
            visit.client.tokens.revoke(token.id)
    credentials.sign_out(response := go_to("/"), visit.site)
    return response


routes = [
    Route("/sign-in/link", _by_link, methods=["POST"]),
    Route("/sign-in/begin", _begin, methods=["POST"]),
    Route("/sign-in/finish", _finish, methods=["POST"]),
    *pages.routes,
]
