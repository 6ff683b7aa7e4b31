"""Home: what needs me now, then my live work, and then what has ended.

It makes the same few calls however many sessions there are. What takes a call of its own, such as a
diff, is a part that the page loads afterwards.
"""

import time
from collections import defaultdict
from dataclasses import dataclass, replace
from functools import partial
from urllib.parse import unquote

from starlette.responses import Response

from agentd.client.connection import route
from agentd.console.visits import Pages, Visit
from agentd.errors import Invalid
from agentd.protocol.conversations import ConversationInfo
from agentd.protocol.home import AcceptHomeChanges, RevertHomeChanges
from agentd.protocol.jobs import JobState
from agentd.protocol.network import Denial
from agentd.protocol.sessions import SessionInfo, State
from agentd.protocol.sharing import ReviewTrust

MAX_RECENT = 10
MAX_JOBS_SHOWN = 5
"""Of those that run, and of those that have failed."""
_FAILURES_SHOWN_FOR = 24 * 3600
_MAX_ENDED = 50
"""More than are shown, since those of conversations are shown as their conversations."""

pages = Pages()


@dataclass(frozen=True)
class Work:
    """A row: a session, or a conversation."""

    address: str
    kind: str
    of: SessionInfo | ConversationInfo
    at: float
    is_live: bool

    @classmethod
    def of_session(cls, session: SessionInfo) -> "Work":
        kind, at = "terminal" if session.terminal else "command", session.ended_at
        is_live = session.state is not State.EXITED
        return cls(route("sessions", session.id), kind, session, at or session.started_at, is_live)

    @classmethod
    def of_conversation(cls, each: ConversationInfo) -> "Work":
        return cls(route("chat", each.id), "chat", each, each.updated_at, each.state != "asleep")


@pages.get("/")
def home(visit: Visit) -> Response:
    client, me = visit.client, visit.status.person
    sessions = [
        each
        for each in client.sessions.all(own=True, ended_too=True, max_ended=_MAX_ENDED)
        if each.terminal or not (each.conversation or each.job)
    ]
    conversations = [
        each
        for each in client.conversations.all()
        if each.person == me and each.state != "terminal"
    ]
    work = [*map(Work.of_session, sessions), *map(Work.of_conversation, conversations)]
    work.sort(key=lambda each: -each.at)
    owned = {project.name for project in client.projects.all() if project.owner == me}
    refused = defaultdict[str, list[Denial]](list)
    for denial in client.network.undecided_denials():
        refused[denial.session].append(denial)
    jobs = partial(client.jobs.all, own=True, limit=MAX_JOBS_SHOWN)
    since = time.time() - _FAILURES_SHOWN_FOR
    failed = [job for job in jobs(states=[JobState.FAILED]) if (job.ended_at or 0) > since]
    return visit.page(
        "home/home.html",
        waiting=[each for each in sessions if each.terminal and each.state is State.WAITING],
        asking=[(each, request) for each in conversations for request in each.requests],
        refused=list(refused.values()),
        held=[each for each in client.folder.held() if each.project in owned],
        home_changes=client.home.changes(),
        suggestions=[each for each in client.suggestions.all() if each.project in owned],
        owned=owned,
        jobs=[*jobs(states=[JobState.RUNNING]), *failed],
        job_totals=client.jobs.totals(own=True),
        running=[each for each in work if each.is_live],
        recent=[each for each in work if not each.is_live][:MAX_RECENT],
    )


@pages.get("/held/{project}/{person}")
def held_changes(visit: Visit, project: str, person: str) -> Response:
    items = visit.client.folder.held_changes(project, person)
    return visit.page("home/held.html", project=project, person=person, items=items)


@pages.post("/held/{project}/{person}")
def decide_held(visit: Visit, project: str, person: str) -> None:
    request, seen = ReviewTrust(project, held_by=person), _seen(visit)
    if _accepts(visit):
        request = replace(request, apply=seen)
    else:
        request = replace(request, discard=tuple(seen), discard_digests=seen)
    visit.client.folder.trust(request)


@pages.post("/home-changes")
def decide_home_change(visit: Visit) -> Response | None:
    if _accepts(visit):
        visit.client.home.accept(AcceptHomeChanges(_seen(visit)))
        return None
    reverted = visit.client.home.revert(RevertHomeChanges(tuple(_seen(visit))))
    return visit.page("home/reverted.html", reverted=reverted)


@pages.get("/suggestions/{number:int}/patch")
def patch(visit: Visit, number: int) -> Response:
    return visit.page("home/patch.html", suggestion=visit.client.suggestions.get(number))


@pages.post("/suggestions/{number:int}")
def decide_suggestion(visit: Visit, number: int) -> None:
    suggestions = visit.client.suggestions
    (suggestions.apply if _accepts(visit) else suggestions.dismiss)(number)


def _seen(visit: Visit) -> dict[str, str]:
    """A form's path, with the digest of what it showed. Quoting keeps any name as it is."""
    return {unquote(visit.field("path")): visit.field("digest")}


def _accepts(visit: Visit) -> bool:
    if (decision := visit.field("decision")) not in ("accept", "reject"):
        raise Invalid("bad_form", "the form holds no decision", "press one of its buttons")
    return decision == "accept"
