"""The check that every request on the token socket passes before its route runs."""

from fastapi import Request

from agentd.api import token_rights
from agentd.api.peers import ControlPeer, bearer_token, caller_of
from agentd.errors import Forbidden
from agentd.features.admin.projects import ProjectService
from agentd.features.conversations.directory import Directory
from agentd.features.workspace import crews
from agentd.people.callers import Caller
from agentd.sessions import host_access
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
    denies = isinstance(body, dict) and body.get("decision") == "deny"
    steers = route.name in token_rights.STEERING and not (denies and route.name == "answer_request")
    if steers and (session := _session_of(request, caller)):
        _admit_to(session, request, caller)


def _admit_to(session: Session, request: Request, caller: Caller) -> None:
    """For as long as the session has nothing of the host, since the call may wait."""
    record = session.record
    if refusal := host_access.refusal(record):
        raise refusal
    projects = request.app.state.parts[ProjectService].projects
    if caller.projects is not None and crews.has_usual_home(record, projects):
        cause = (
            f"{record.name} has the home that all of {record.person}'s projects share, so a token"
            " that is limited to projects may not act in it"
        )
        raise Forbidden("token_scope", cause, "start a session with this token")
    peer: ControlPeer = request.state.peer
    session.token_calls.add(peer.cut_off)
    peer.until_closed.callback(session.token_calls.discard, peer.cut_off)


def _session_of(request: Request, caller: Caller) -> Session | None:
    directory: Directory = request.app.state.parts[Directory]
    if name := request.path_params.get("conversation"):
        return directory.sessions.by_id(directory.find(caller, name).session)
    return directory.sessions.find(caller, request.path_params["session"])
