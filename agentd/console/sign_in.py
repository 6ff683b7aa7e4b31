"""Signing a browser in and out."""

from contextlib import suppress

from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from agentd.console import credentials
from agentd.console.site import Site
from agentd.console.visits import Pages, Visit, go_to, problem, read_form
from agentd.errors import AgentdError, Conflict, Forbidden, Unauthorized
from agentd.protocol.sign_in import FinishSignIn
from agentd.protocol.tokens import NewToken

pages = Pages()


async def _by_link(request: Request) -> Response:
    """A link has its token in the fragment, which no log or proxy sees. The page sends it."""
    try:
        key = (await read_form(request)).get("key", "")
        new = await run_in_threadpool(_redeem, request, key)
        return credentials.signed_in(Site.of(request), new)
    except AgentdError as error:
        return problem(request, error)


def _redeem(request: Request, key: str) -> NewToken:
    """Anybody can send a link of their own, to have the reader type secrets into their account."""
    site, present = Site.of(request), None
    with suppress(Unauthorized, Forbidden):
        present = site.client(credentials.token_of(request, key)).daemon.status().person
    new = site.client(request.headers.get(credentials.KEY_HEADER, "")).tokens.redeem_link()
    if present not in (None, new.info.person):
        site.client(new.token).tokens.revoke(new.info.id)
        cause = f"that link was {new.info.person}'s, and you are signed in as {present}"
        raise Conflict("signed_in", cause, "to change, sign out first and use a new link")
    return new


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
