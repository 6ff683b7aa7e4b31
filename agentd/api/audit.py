"""The audit log: what every request writes to it, and the routes that read it.

Every route declares how it is audited, with a decorator from here beneath its router's. `audited`
runs around all routes and does the recording.
"""

from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, suppress
from dataclasses import dataclass, replace
from datetime import datetime
from functools import partial
from typing import Annotated, Any, TypeVar

from fastapi import APIRouter, Depends, Query, Request
from fastapi.responses import StreamingResponse
from fastapi.routing import APIRoute
from pydantic import AwareDatetime
from starlette.routing import BaseRoute
from starlette.types import Receive, Scope, Send

from agentd.api import audit_jobs, problems
from agentd.api.audit_project import project_of
from agentd.api.peers import TheCaller, caller_of, other_named, provided, real_caller
from agentd.errors import AgentdError, Forbidden, Invalid, NotFound
from agentd.features.admin.projects import ProjectService
from agentd.features.audit import search
from agentd.features.audit.entry import AuditEntry
from agentd.features.audit.recorder import AuditRecorder
from agentd.features.bridge.suggestions import Suggestions
from agentd.features.conversations.directory import Directory
from agentd.features.secrets.service import Secrets
from agentd.people.callers import Caller
from agentd.protocol.audit import DEFAULT_LIMIT, AuditRecord, AuditVerdict
from agentd.sessions.registry import Sessions
from agentd.sessions.session import Session
from agentd.store.audit import as_time

router = APIRouter(prefix="/audit", tags=["audit"])

TheRecorder = Annotated[AuditRecorder, provided(AuditRecorder)]

# The request fields whose values are recorded. For any other field only the name is recorded, so
# a new field that carries a credential is safe by default.
RECORDED = frozenset(
    (
        *("accept", "account", "admin", "agent", "allow_hosts", "apply", "channel", "checkpoint"),
        *("conversation", "direction", "discard", "grace", "held_by", "hide", "home", "homes"),
        *("host", "host_ports", "hosts", "id", "keys", "kind", "last_turn", "list", "listen"),
        *("login", "name", "network", "number", "owner", "path", "paths", "plan", "port"),
        *("project", "protect", "read", "replace", "revoke", "rewind", "role", "save"),
        *("stop_sessions", "submit", "text", "toolchains", "unprotect", "version", "watch"),
        *("worktree", "write", "branch", "force", "auto_approve", "choices", "decision", "turn"),
        *("limit", "expires", "projects", "scope", "speaks_for"),
        *("owner_reads", "prune", "transfer_to", "email", "subject"),
        *("add", "editors", "limits", "members", "readers", "remove", "roles", "users"),
        *("after", "ids", "parallel", "cron", "timezone", "writable", "draining"),
    )
)

Endpoint = TypeVar("Endpoint", bound=Callable[..., object])
RequestTest = Callable[[Request, dict[str, Any]], bool]
"""Takes a request and the details that are recorded of it."""


@dataclass(frozen=True)
class AuditClass:
    """A decorator that declares how a route's requests are recorded."""

    changes_state: bool
    only_revokes: RequestTest
    find_session: Callable[[Request, Caller], Awaitable[Session]] | None = None
    """For a route that has its own way to tell which session a name means."""
    names_its_session: bool = False
    """The route writes the record itself, with `AuditEntry.require_for`, unless it fails first."""

    def __call__(self, endpoint: Endpoint) -> Endpoint:
        _DECLARED[endpoint] = self
        return endpoint


_DECLARED: dict[Callable[..., object], AuditClass] = {}


def revocation_if(test: RequestTest) -> AuditClass:
    """A `revocation` for the requests that pass the test, and a `change` for the others."""
    return AuditClass(changes_state=True, only_revokes=test)


read = AuditClass(changes_state=False, only_revokes=lambda *_: False)
"""Recorded only when it is forbidden, or made as another person."""
change = revocation_if(lambda *_: False)
"""Recorded first, and refused if the record cannot be written."""
start = AuditClass(changes_state=True, only_revokes=lambda *_: False, names_its_session=True)
"""A `change` that is recorded once its session has an id, and before anything runs in it."""
revocation = revocation_if(lambda *_: True)
"""Stops something or takes access away, so it goes ahead even if it cannot be recorded."""
anonymous = AuditClass(changes_state=False, only_revokes=lambda *_: False)
"""It needs no person. The route itself decides whom it serves, and what to record."""


def class_of(route: BaseRoute) -> AuditClass:
    if isinstance(route, APIRoute) and route.endpoint in _DECLARED:
        return _DECLARED[route.endpoint]
    raise TypeError(f"{route!r} needs @audit.read, @audit.change or @audit.revocation")


async def audited(request: Request) -> AsyncIterator[None]:
    """Record a request before it is carried out, and its refusal afterwards."""
    route = request.scope["route"]
    action, declared = route.name, class_of(route)
    if declared is anonymous:
        yield
        return
    recorder: AuditRecorder = request.app.state.parts[AuditRecorder]
    real = real_caller(request)
    who = real.actor, (other_named(request) or "")[:64] or None
    by = {"by_token": real.token_id} if real.token_id else {}
    entry = request.state.audit_entry = AuditEntry(recorder, action, *who, by)

    async def attempt(action: str, details: dict[str, Any]) -> int | None:
        if not real.admin:
            await recorder.quota.throttle(real.actor)
        return recorder.attempt(action, *who, by | details)

    if who[1] or declared.changes_state:
        entry.details = await _details(request)
        if not declared.changes_state or declared.only_revokes(request, entry.details):
            entry.number = await attempt(action, entry.details)
            real_caller(request, refresh=True)  # the person may have been removed during the wait
        else:
            if not real.admin:
                recorder.quota.require(real.actor)
            if not declared.names_its_session:
                entry.require()
    try:
        yield
    except Exception as error:
        explained = problems.known(error)
        if declared.names_its_session and entry.number is None:
            entry.number = await attempt(action, entry.details)
        if declared.changes_state or isinstance(explained, Forbidden):
            facts: dict[str, object] = {"request": entry.number, "of": action}
            facts |= await _subject(request) | entry.subject
            facts["code"] = explained.code if explained else "internal_error"
            await attempt("failed" if entry.took_effect else "refused", facts)
        raise


async def _entry(request: Request) -> AuditEntry:
    entry: AuditEntry = request.state.audit_entry
    return entry


TheEntry = Annotated[AuditEntry, Depends(_entry)]


async def _details(request: Request) -> dict[str, Any]:
    fields = (await _body(request)).items()
    subject, parts = await _subject(request), request.app.state.parts
    session = parts[Sessions].live.get(subject.get("session"))
    if conversation := parts[Directory].store.get(subject.get("conversation", "")):
        session = parts[Sessions].by_id(conversation.session)
    kept = {name: value for name, value in fields if name in RECORDED}
    if isinstance(options := dict(fields).get("session"), dict):
        kept = {name: options[name] for name in ("project", "agent") if name in options} | kept
    # Only for a live session, whose secrets are known. A new one's is in `session.started`.
    if session and isinstance(argv := dict(fields).get("argv"), list):
        words = [word for word in argv if isinstance(word, str)]
        caller = await _effective_caller(request)
        kept["argv"] = parts[Secrets].redacted(caller, session, words) if words else []
    if isinstance(text := kept.get("text"), str):
        caller = await _effective_caller(request)
        [kept["text"]] = parts[Secrets].redacted(caller, session, [text])
    if batch := audit_jobs.batch_in(dict(fields)):
        caller = await _effective_caller(request)
        kept |= audit_jobs.work_of(batch, partial(parts[Secrets].redacted, caller, None))
    if others := [name for name, _ in fields if name not in kept]:
        kept["unrecorded"] = others
    # Kept separate, so that a query parameter cannot hide the body's field of the same name.
    given = request.query_params
    if query := {name: given.getlist(name) for name in given if name in RECORDED}:
        kept["query"] = query
    # The subject comes first, so that it always fits, and last, so that no field can replace it.
    return subject | kept | subject


async def _body(request: Request) -> dict[str, Any]:
    body = await request.json() if await request.body() else {}
    return body if isinstance(body, dict) else {}


async def _effective_caller(request: Request) -> Caller:
    with suppress(AgentdError):
        return await caller_of(request)
    return real_caller(request)


async def _subject(request: Request) -> dict[str, Any]:
    """The route's path parameters, and the project. Ids stand for names, which are used again."""
    subject, parts = dict(request.path_params), request.app.state.parts
    caller = await _effective_caller(request)
    with suppress(AgentdError):
        if name := subject.get("session"):
            find = class_of(request.scope["route"]).find_session
            found = await find(request, caller) if find else parts[Sessions].find(caller, name)
            subject["session"] = found.id
        if name := subject.get("conversation"):
            subject["conversation"] = parts[Directory].find(caller, name).id
    return subject | project_of(request, caller, subject, await _body(request))


class _Records(StreamingResponse):
    """Sent as they are found, since a range may hold the whole log."""

    def __init__(self, search: AbstractAsyncContextManager[AsyncIterable[bytes]]) -> None:
        super().__init__((), media_type="application/json")
        self._search = search

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async with self._search as self.body_iterator:
            await super().__call__(scope, receive, send)


def _bound(moment: datetime | None) -> str | None:
    try:
        return as_time(moment) if moment else None
    except OverflowError:
        raise Invalid("bad_range", f"{moment} is out of range", "choose a nearer time") from None


@router.get("", response_model=list[AuditRecord])
@read
async def list_audit(
    caller: TheCaller,
    recorder: TheRecorder,
    projects: Annotated[ProjectService, provided(ProjectService)],
    suggestions: Annotated[Suggestions, provided(Suggestions)],
    request: Request,
    person: str | None = None,
    session: Annotated[str | None, Query(description="Its id, or a conversation's.")] = None,
    action: Annotated[str | None, Query(description="How the action starts.")] = None,
    limit: Annotated[
        int, Query(ge=1, le=10_000, description="With `since` or `until` it has no default.")
    ] = DEFAULT_LIMIT,
    project: Annotated[str | None, Query(description="Its name, even if it is removed.")] = None,
    since: Annotated[AwareDatetime | None, Query(description="At or after this time.")] = None,
    until: Annotated[AwareDatetime | None, Query(description="Before this time.")] = None,
    before: Annotated[
        int | None, Query(description="Before the record with this number, to get the next page.")
    ] = None,
) -> StreamingResponse:
    """List the latest audit records that match, or all of a range of time, oldest first.

    For administrators. A project's owner may ask for that `project`, and gets no content.
    """
    if project is None and not caller.admin:
        remedy = "ask one to do it, or name a project that you own with --project"
        raise Forbidden("not_admin", "only an administrator may read the whole audit log", remedy)
    if since and until and since >= until:
        cause = f"the range ends ({until:%F %T %z}) before it begins ({since:%F %T %z})"
        raise Invalid("bad_range", cause, "give --since the earlier time, and --until the later")
    is_whole = (since or until) and "limit" not in request.query_params
    span, most = (_bound(since), _bound(until)), None if is_whole else limit
    query = search.Query(person, session, action, project, *span, most, before=before)
    if project is not None and not caller.admin:
        query = replace(query, owned=projects.owned(caller, project).id)
    elif project is not None:
        with suppress(NotFound):
            made = suggestions.box.of(projects.find(caller, project).id, decided_too=True)
            query = replace(query, suggestions=tuple(each.id for each in made))
    return _Records(recorder.search(real_caller(request).actor, query))


@router.get("/verify")
@read
async def verify_audit(
    caller: TheCaller, recorder: TheRecorder, expect: str | None = None
) -> AuditVerdict:
    """Check the audit log's hash chain. `expect` is the head that an earlier check returned."""
    caller.require_admin("read the audit log")
    return await recorder.verify(expect)
