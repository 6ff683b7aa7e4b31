"""How a page is served.

A browser that opens any address gets the same empty shell, since it cannot send its key with that
request. The shell's script asks for the address again, with the key, and gets the page. Forms are
posted by the script too, as JSON.

A page's function runs in a thread, and calls the daemon with the typed client.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property
from typing import Any, TypeVar
from urllib.parse import urlencode, urlsplit

from pydantic import TypeAdapter, ValidationError
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import ImmutableMultiDict, QueryParams
from starlette.requests import Request
from starlette.responses import HTMLResponse, Response
from starlette.routing import BaseRoute, Route

from agentd.client import Client
from agentd.console import credentials
from agentd.console.rendering import render
from agentd.console.site import Site
from agentd.errors import AgentdError, Invalid, Unauthorized
from agentd.protocol.daemon import Status

Handler = TypeVar("Handler", bound=Callable[..., Response | None])
Choice = TypeVar("Choice", bound=StrEnum)

_FORM = TypeAdapter(list[tuple[str, str]])


@dataclass(frozen=True)
class Visit:
    """One request of a browser that has a token."""

    site: Site
    client: Client
    path: str
    query: QueryParams
    form: ImmutableMultiDict[str, str]

    @cached_property
    def status(self) -> Status:
        return self.client.daemon.status()

    def field(self, name: str) -> str:
        return self.form.get(name, "")

    def choice(self, name: str, choices: type[Choice]) -> Choice:
        try:
            return choices(self.field(name))
        except ValueError:
            cause = f"{self.field(name)[:80]!r} is not a {name}"
            raise Invalid("bad_form", cause, f"choose one of {', '.join(choices)}") from None

    def page(self, template: str, /, **values: Any) -> Response:
        """A template that extends layout.html, or a part for a form's `<output>`."""
        return HTMLResponse(render(template, status=self.status, path=self.path, **values))


def go_to(address: str) -> Response:
    """Answers a form. A function that returns None has the present page loaded again instead."""
    return Response(status_code=204, headers={"Agentd-Location": address})


def address_with(path: str, query: Mapping[str, str], /, **changes: object) -> str:
    """An address with some of its parameters changed. An empty one is left out."""
    kept = {name: value for name, value in {**query, **changes}.items() if value}
    return f"{path}?{urlencode(kept)}" if kept else path


class Pages:
    """A module's routes. Each function gets a `Visit`, and the parameters of its path."""

    def __init__(self) -> None:
        self.routes: list[BaseRoute] = []

    def get(self, path: str) -> Callable[[Handler], Handler]:
        return self._adding("GET", path)

    def post(self, path: str) -> Callable[[Handler], Handler]:
        return self._adding("POST", path)

    def _adding(self, method: str, path: str) -> Callable[[Handler], Handler]:
        def add(handler: Handler) -> Handler:
            async def serve(request: Request) -> Response:
                return await _serve(handler, request)

            self.routes.append(Route(path, serve, methods=[method]))
            return handler

        return add


def problem(request: Request, error: AgentdError) -> Response:
    """A whole page, or for a form only the message."""
    if request.method == "POST":
        html = render("problem.html", error=error)
    else:
        html = render("error.html", error=error, status=None, path=request.url.path)
    return HTMLResponse(html, error.status)


async def _serve(handler: Callable[..., Response | None], request: Request) -> Response:
    key, site = request.headers.get(credentials.KEY_HEADER), Site.of(request)
    if key is None and request.method != "POST":
        return HTMLResponse(render("shell.html"))
    try:
        client = site.client(credentials.token_of(request, key or ""))
        visit = Visit(
            site, client, request.url.path, request.query_params, await read_form(request)
        )
        response = await run_in_threadpool(handler, visit, **request.path_params)
    except AgentdError as error:
        if isinstance(error, Unauthorized) and request.method != "POST":
            return await run_in_threadpool(_sign_in_page, request)
        return problem(request, error)
    return response or Response(status_code=204)


def _sign_in_page(request: Request) -> Response:
    try:
        issuer = Site.of(request).client("").tokens.sign_in_methods().issuer
    except AgentdError as error:
        return problem(request, error)
    return HTMLResponse(render("sign_in.html", provider=issuer and urlsplit(issuer).hostname), 401)


async def read_form(request: Request) -> ImmutableMultiDict[str, str]:
    try:
        return ImmutableMultiDict(_FORM.validate_json(await request.body() or b"[]"))
    except ValidationError:
        raise Invalid("bad_form", "the form cannot be read", "load the page again") from None
