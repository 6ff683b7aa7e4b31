"""The application: all routes under /v1."""

from typing import Any

from fastapi import Depends, FastAPI
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException

from agentd import __version__
from agentd.api import (
    agents,
    audit,
    budgets,
    cluster,
    conversations,
    daemon,
    disk,
    folder,
    grants,
    groups,
    history,
    home,
    jobs,
    load,
    logins,
    messages,
    network,
    notifications,
    people,
    problems,
    projects,
    schedules,
    secrets,
    service,
    sessions,
    shell,
    sign_in,
    suggestions,
    team,
    terminal,
    tokens,
    usage,
)
from agentd.api.token_check import check_token
from agentd.api.token_rights import BOT_ROUTES
from agentd.protocol.daemon import Problem
from agentd.protocol.wire import ACT_AS_HEADER, SPEAK_FOR_HEADER

# Routes are tried in order, so those that are called most come first.
_ROUTES = (
    home,
    shell,
    *(
        terminal,
        sessions,
        conversations,
        daemon,
        people,
        groups,
        projects,
        history,
        load,
        folder,
        network,
        grants,
    ),
    *(secrets, usage, budgets, audit, logins, suggestions, messages, agents, service, team),
    *(disk, notifications, tokens, sign_in, jobs, schedules, cluster),
)
_PROBLEM = {"$ref": "#/components/schemas/Problem"}
_ACT_AS = {
    "name": ACT_AS_HEADER,
    "in": "header",
    "required": False,
    "description": "Administrators: act as this person.",
    "schema": {"anyOf": [{"type": "string"}, {"type": "null"}]},
}
_SPEAK_FOR = _ACT_AS | {
    "name": SPEAK_FOR_HEADER,
    "description": "With a bot's token: speak for this person.",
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
                if operation["operationId"] in BOT_ROUTES:
                    operation["parameters"].append(_SPEAK_FOR)
                refusal = operation["responses"]["default"]
                refusal["content"] = {problems.MEDIA_TYPE: {"schema": _PROBLEM}}
        return document


def create_app(*parts: object) -> FastAPI:
    """Routes ask for the `parts` by type."""
    app = _App(
        title="agentd",
        version=__version__,
        openapi_url="/v1/openapi.json",
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
        dependencies=[Depends(audit.audited, scope="function"), Depends(check_token)],
        responses={"default": {"model": Problem, "description": "Refused, or failed."}},
        generate_unique_id_function=lambda route: route.name,
    )
    app.state.parts = {type(part): part for part in parts}
    app.add_middleware(problems.RequestCheck)
    for kind in (HTTPException, RequestValidationError):
        app.add_exception_handler(kind, problems.handle)
    for router in (module.router for module in _ROUTES):
        for route in router.routes:
            audit.class_of(route)  # raises unless the route says how it is audited
        app.include_router(router, prefix="/v1")
    return app
