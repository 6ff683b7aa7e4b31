"""Session: starting one, and each with its terminal, its output, its changes and its access."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from starlette.responses import Response

from agentd.client.connection import route
from agentd.console.visits import Pages, Visit, go_to
from agentd.errors import Conflict, Invalid, NotFound
from agentd.protocol.history import AskDiff, AskUndo
from agentd.protocol.messages import Resume
from agentd.protocol.sessions import SessionInfo, StartSession, State

MAX_LOG = 500_000
"""In characters, from its end."""

pages = Pages()


@pages.get("/sessions")
def new(visit: Visit) -> Response:
    me = visit.status.person
    return visit.page(
        "session/new.html",
        projects=[
            each for each in visit.client.projects.all() if me in (each.owner, *each.editors)
        ],
        agents=visit.client.agents.all(),
        chosen=visit.query.get("project"),
    )


@pages.post("/sessions")
def start(visit: Visit) -> Response:
    agent, command = visit.field("agent"), visit.field("command").strip()
    if command and agent != StartSession.agent:
        cause = f"a command runs in a shell, and {agent} was chosen"
        raise Invalid("bad_option", cause, "choose shell, or leave the command out")
    request = StartSession(
        visit.field("project"),
        agent=agent,
        name=visit.field("name").strip() or None,
        argv=("sh", "-c", command) if command else (),
        plan=bool(visit.field("plan")),
        worktree=visit.field("worktree").strip() or None,
        attaches=True,
    )
    return go_to(route("sessions", visit.client.sessions.start(request).id))


@pages.get("/sessions/{name}")
def show(visit: Visit, name: str, tab: str | None = None) -> Response:
    session = visit.client.sessions.get(name)
    tabs = _tabs(visit, session)
    if tab not in (None, *_CONTENT):
        raise NotFound("no_such_page", f"a session has no tab {tab}", "check the address")
    tab = tab if tab in tabs else next(iter(tabs), "private")
    values, error = {}, None
    try:
        values = _CONTENT[tab](visit, session)
    except (Conflict, NotFound) as failure:  # the rest of the page is still of use
        error = failure
    template = "session/page.html" if error else f"session/{tab}.html"
    return visit.page(template, session=session, tabs=tabs, tab=tab, error=error, **values)


def _tabs(visit: Visit, session: SessionInfo) -> list[str]:
    """Those that the daemon would fill for this person. The first is the usual one."""
    is_own, reads = session.person == visit.status.person, bool(session.cwd)
    has_screen = reads and session.terminal and not (is_own and _is_readers(visit, session))
    shown = {
        "terminal": is_own and has_screen and session.state is not State.EXITED,
        "transcript": reads and session.agent != StartSession.agent,
        "log": has_screen,
        "changes": is_own and not session.read_only,
        "access": is_own,
    }
    return [tab for tab, is_shown in shown.items() if is_shown]


def _is_readers(visit: Visit, session: SessionInfo) -> bool:
    with suppress(NotFound):
        return (
            session.read_only
            and session.person in visit.client.projects.get(session.project).readers
        )
    return False


def _log(visit: Visit, session: SessionInfo) -> dict[str, Any]:
    text = visit.client.terminal.logs(session.id).rstrip()
    return {"log": text[-MAX_LOG:], "is_cut": len(text) > MAX_LOG}


def _changes(visit: Visit, session: SessionInfo) -> dict[str, Any]:
    return {"diff": visit.client.history.diff(session.id, AskDiff(stat=True))}


def _access(visit: Visit, session: SessionInfo) -> dict[str, Any]:
    client, policy = visit.client, None
    with suppress(NotFound):
        policy = client.sessions.policy_of(session.id)
    hosts, is_live = client.network.hosts(session.id), session.state is not State.EXITED
    denials = client.network.denials(session.id)
    return {
        "policy": policy,
        "hosts": hosts,
        "denials": denials[::-1],
        "grants": client.grants.all(session.id) if is_live else [],
        "forwards": client.network.forwards(session.id) if is_live else [],
    }


_CONTENT: dict[str, Callable[[Visit, SessionInfo], dict[str, Any]]] = {
    **dict.fromkeys(("terminal", "transcript", "private"), lambda *_: {}),
    "log": _log,
    "changes": _changes,
    "access": _access,
}


@pages.get("/sessions/{name}/approval")
def approval(visit: Visit, name: str) -> Response:
    """A part. The agent may wait for something that only its terminal can give."""
    try:
        found = visit.client.messages.approval(name)
    except Conflict:
        found = None
    return visit.page("session/approval.html", session=name, approval=found)


@pages.post("/sessions/{name}/approval")
def decide(visit: Visit, name: str) -> None:
    if visit.field("decision") != "allow":
        return visit.client.messages.deny(name, visit.field("id"))
    try:
        choices = [int(each) for each in visit.form.getlist("choice")]
    except ValueError:
        raise Invalid("bad_choice", "a choice is no number", "load the page again") from None
    visit.client.messages.approve(name, visit.field("id"), choices)


@pages.post("/sessions/{name}/stop")
def stop(visit: Visit, name: str) -> None:
    visit.client.sessions.stop(name)


@pages.post("/sessions/{name}/resume")
def resume(visit: Visit, name: str) -> Response:
    return go_to(route("sessions", visit.client.messages.resume(name, Resume(attaches=True)).id))


@pages.post("/sessions/{name}/undo")
def undo(visit: Visit, name: str) -> Response:
    request = AskUndo(paths=tuple(visit.form.getlist("path")), quoted=True)
    return visit.page("transcript/undone.html", undone=visit.client.history.undo(name, request))


@pages.post("/sessions/{name}/undo/{checkpoint:int}")
def reverse_undo(visit: Visit, name: str, checkpoint: int) -> Response:
    """Only for the paths that the undo restored, since the agent may have worked on meanwhile."""
    request = AskUndo(paths=tuple(visit.field("paths").split()), checkpoint=checkpoint, quoted=True)
    return visit.page("transcript/undone.html", undone=visit.client.history.undo(name, request))


@pages.post("/sessions/{name}/allow")
def allow(visit: Visit, name: str) -> None:
    visit.client.network.allow(name, [visit.field("host").strip()], save=bool(visit.field("save")))


@pages.post("/sessions/{name}/revoke")
def revoke(visit: Visit, name: str) -> None:
    visit.client.network.revoke(name, [visit.field("host")])


@pages.post("/sessions/{name}/dismiss")
def dismiss(visit: Visit, name: str) -> None:
    visit.client.network.dismiss_denials(name)


pages.get("/sessions/{name}/{tab}")(show)  # last, as it matches the addresses above too
