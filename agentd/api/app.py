"""The application: all routes under /v1."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from fastapi import APIRouter, Depends, FastAPI
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException

from agentd import __version__
from agentd.api import audit, daemon, people, problems, projects, sessions, terminal
from agentd.protocol.daemon import Problem
from agentd.protocol.wire import ACT_AS_HEADER

# Routes are tried in turn, so those that are called most come first.
_ROUTERS = (terminal.router, sessions.router, daemon.router, people.router, projects.router)
_PROBLEM = {"$ref": "#/components/schemas/Problem"}
_ACT_AS = {
    "name": ACT_AS_HEADER,
    "in": "header",
    "required": False,
    "description": "Administrators: act as this person.",
    "schema": {"anyOf": [{"type": "string"}, {"type": "null"}]},
}


class _App(FastAPI):
    def openapi(self) -> dict[str, Any]:
        """FastAPI's document, with what is true of every route and declared by none."""
        if self.openapi_schema:
            return self.openapi_schema
        document = super().openapi()
        for path in document["paths"].values():
            for operation in path.values():
                operation.setdefault("parameters", []).append(_ACT_AS)
                refusal = operation["responses"]["default"]
                refusal["content"] = {problems.MEDIA_TYPE: {"schema": _PROBLEM}}
        return document


def create_app(
    parts: Mapping[type, object],
    more_routers: Iterable[APIRouter],
    around: Iterable[Callable[..., object]] = (),
) -> FastAPI:
    """Routes ask for `parts` by type. Each of `around` is a dependency of every route."""
    app = _App(
        title="agentd",
        version=__version__,
        openapi_url="/v1/openapi.json",
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
        dependencies=[Depends(dependency, scope="function") for dependency in around],
        responses={"default": {"model": Problem, "description": "Refused, or failed."}},
        generate_unique_id_function=lambda route: route.name,
    )
    app.state.parts = parts
    app.add_middleware(problems.RequestCheck)
    for kind in (HTTPException, RequestValidationError):
        app.add_exception_handler(kind, problems.handle)
    for router in (*_ROUTERS, *more_routers):
        for route in router.routes:
            audit.class_of(route)  # raises unless the route says how it is audited
        app.include_router(router, prefix="/v1")
    return app
