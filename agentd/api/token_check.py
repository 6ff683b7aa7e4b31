"""The check that every request on the token socket passes before its route runs."""

from fastapi import Request

from agentd.api import token_rights
from agentd.api.peers import bearer_token, caller_of
from agentd.features.conversations.directory import Directory
from agentd.people.callers import Caller, not_by_token
from agentd.sessions import grants
from agentd.sessions.session import Session


async def check_token(request: Request) -> None:
    """It runs within `audited`, so a refusal is recorded."""
    if not (request.state.peer.by_token and bearer_token(request.headers)):
        return  # without a token, a request on that socket has no caller for a route to get
    route, caller = request.scope["route"], await caller_of(request)
    token = caller.token
    assert token
    token_rights.require_route(token, route.name)
    token_rights.require_parameters(request.query_params)
    body = await request.json() if await request.body() else None
    token_rights.require_fields(token, token_rights.hints_of(route.endpoint).get("request"), body)
    only_denies = isinstance(body, dict) and body.get("decision") == "deny"
    if route.name in token_rights.STEERING and not (only_denies and route.name == "answer_request"):
        session = _session_of(request, caller)
        if session and grants.has_host_access(session.record):
            raise not_by_token(
                f"act in {session.record.name}, which was given a path, a port or an ssh-agent of"
                " the host, or had a guard lifted"
            )


def _session_of(request: Request, caller: Caller) -> Session | None:
    directory: Directory = request.app.state.parts[Directory]
    if name := request.path_params.get("conversation"):
        return directory.sessions.by_id(directory.find(caller, name).session)
    return directory.sessions.find(caller, request.path_params["session"])
