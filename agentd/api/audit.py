"""The audit log: what every request writes to it, and the routes that read it.

Requests are recorded here, around the routes, so that a new route can't forget to.
"""

from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Annotated, Any

from fastapi import APIRouter, Query, Request

from agentd.api.peers import TheCaller, caller_of, provided, real_caller
from agentd.errors import AgentdError, Forbidden
from agentd.features.audit.recorder import AuditRecorder
from agentd.features.secrets.service import Secrets
from agentd.people.callers import Caller
from agentd.people.slots import People
from agentd.projects.registry import Projects
from agentd.protocol.audit import AuditRecord, AuditVerdict
from agentd.protocol.projects import Role
from agentd.protocol.wire import ACT_AS_HEADER
from agentd.sessions.registry import Sessions

router = APIRouter(prefix="/audit", tags=["audit"])

TheAuditing = Annotated[AuditRecorder, provided(AuditRecorder)]

# The fields of a request whose values are kept. Of any other, only the name is, so that a new
# field which carries a credential is safe without anyone having thought of this list.
RECORDED = frozenset(
    (
        *("accept", "account", "admin", "agent", "allow_hosts", "channel", "checkpoint"),
        *("conversation", "direction", "grace", "hide", "home", "homes", "host", "host_ports"),
        *("hosts", "id", "keys", "kind", "last_turn", "list", "listen", "login", "name"),
        *("network", "number", "owner", "path", "paths", "plan", "port", "project", "protect"),
        *("read", "replace", "revoke", "role", "save", "stop_sessions", "submit", "text"),
        *("toolchains", "unprotect", "version", "watch", "worktree", "write"),
    )
)
_STOPPING = ("stop_", "signal_", "shut_down", "deny")


async def audited(request: Request) -> AsyncIterator[None]:
    """Record a request before it is carried out, and its refusal afterwards."""
    parts, action = request.app.state.parts, request.scope["route"].name
    auditing: AuditRecorder = parts[AuditRecorder]
    real = real_caller(request)
    who = real.actor, request.headers.get(ACT_AS_HEADER, "")[:64] or None
    only_reads = request.method == "GET" or action.startswith("get_")

    async def attempt(action: str, details: dict[str, Any]) -> int | None:
        if not real.admin:
            await auditing.quota.wait_turn(real.actor)
        return auditing.attempt(action, *who, details)

    number = None
    if who[1] or not only_reads:
        details = await _details(request)
        if only_reads or _takes_away(request, action, details):
            number = await attempt(action, details)
            real_caller(request, afresh=True)  # the slot may have gone while they queued
        else:
            if not real.admin:
                auditing.quota.require(real.actor)
            number = auditing.require(action, *who, details)
    try:
        yield
    except Exception as error:
        if not only_reads or isinstance(error, Forbidden):
            facts: dict[str, object] = {"request": number, "of": action}
            facts |= await _subject(request) | {"code": getattr(error, "code", "bad_request")}
            await attempt("refused", facts)
        raise


async def _details(request: Request) -> dict[str, Any]:
    body = await request.json() if await request.body() else {}
    fields = body.items() if isinstance(body, dict) else ()
    kept = {name: value for name, value in fields if name in RECORDED}
    if others := [name for name, _ in fields if name not in RECORDED]:
        kept["unrecorded"] = others
    # Apart, or a parameter that the route ignores could stand in for the field that it obeys.
    given = request.query_params
    if query := {name: given.getlist(name) for name in given if name in RECORDED}:
        kept["query"] = query
    subject, parts = await _subject(request), request.app.state.parts
    if isinstance(text := kept.get("text"), str):
        caller = await _acting(request)
        session = parts[Sessions].live.get(subject.get("session"))
        [kept["text"]] = parts[Secrets].unquoted(caller, session, [text])
    # The subject comes first, so that it always fits, and last, so that no field can replace it.
    return subject | kept | subject


async def _acting(request: Request) -> Caller:
    with suppress(AgentdError):
        return await caller_of(request)
    return real_caller(request)


async def _subject(request: Request) -> dict[str, Any]:
    """The route's path parameters, with a session by its id: its name will be used again."""
    subject, sessions = dict(request.path_params), request.app.state.parts[Sessions]
    if "session" in subject:
        with suppress(AgentdError):
            subject["session"] = sessions.find(await _acting(request), subject["session"]).id
    return subject


def _takes_away(request: Request, action: str, details: dict[str, Any]) -> bool:
    """Stopping and revoking work even when nothing can be recorded."""
    if request.method == "DELETE" or action.startswith(_STOPPING):
        return True
    if action == "change_person":
        return details.keys() == {"admin", *request.path_params} and details["admin"] is False
    if action == "review_trust":
        return not details.get("accept")
    if action == "share_project" and details.get("role") == Role.READER:
        parts = request.app.state.parts
        with suppress(AgentdError):
            project = parts[Projects].get(details["name"], None, admin=True)
            return project.role_of(parts[People].get(details["person"]).uid) is Role.EDITOR
    return False


@router.get("")
async def list_audit(
    caller: TheCaller,
    auditing: TheAuditing,
    person: str | None = None,
    session: Annotated[str | None, Query(description="Its id.")] = None,
    action: Annotated[str | None, Query(description="How the action starts.")] = None,
    limit: Annotated[int, Query(ge=1, le=10_000)] = 100,
) -> list[AuditRecord]:
    """The latest records that match, the oldest first."""
    caller.require_admin("read the audit log")
    return await auditing.search(person=person, session=session, action=action, most=limit)


@router.get("/verify")
async def verify_audit(
    caller: TheCaller, auditing: TheAuditing, expect: str | None = None
) -> AuditVerdict:
    """Check the chain. `expect` is the head that an earlier check gave."""
    caller.require_admin("read the audit log")
    return await auditing.verify(expect)
