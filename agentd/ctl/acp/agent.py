"""The methods that an editor calls. Each of its sessions is a conversation."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import UTC, datetime

import click
from click.globals import push_context

from agentd import __version__
from agentd.client import Client
from agentd.ctl import output
from agentd.ctl.acp.prompts import Folders
from agentd.ctl.acp.rpc import Call, Json, Peer
from agentd.ctl.acp.session import Session
from agentd.ctl.chat import opening
from agentd.ctl.defaults import project_at, with_default_agent
from agentd.ctl.private import with_daemon
from agentd.errors import Invalid, NotFound
from agentd.protocol.conversations import ConversationInfo, StartConversation
from agentd.protocol.sessions import StartSession

_ABOUT_US = {
    "protocolVersion": 1,
    "agentInfo": {"name": "agentd", "version": __version__},
    "authMethods": [],
    "agentCapabilities": {
        "loadSession": True,
        "promptCapabilities": {"image": True, "embeddedContext": True},
        "sessionCapabilities": {"list": {}},
    },
}
_NO_MCP = "the editor's MCP servers are left out, as the agent is confined; set them up in its home"


class Agent:
    def __init__(self, client: Client, peer: Peer, request: StartConversation) -> None:
        self._client = client
        self._peer = peer
        self._request = request
        self._has_forms = False
        self._sessions: dict[str, Session] = {}
        context = click.get_current_context()
        self._threads = ThreadPoolExecutor(16, initializer=push_context, initargs=(context,))

    def handle(self, call: Call) -> None:
        match call.method:
            case "initialize":
                self._initialize(call)
            case "session/new":
                self._in_a_thread(self._new, call)
            case "session/load":
                self._in_a_thread(self._load, call)
            case "session/list":
                self._in_a_thread(self._list, call)
            case "session/prompt":
                self._session(call).prompt(call)
            case "session/cancel":
                self._session(call).cancel(call)
            case method if "id" in call.message:
                cause = f"agentctl does not offer {method}"
                raise Invalid("no_such_method", cause, "use what `initialize` has announced")

    def _in_a_thread(self, method: Callable[[Call], None], call: Call) -> None:
        self._threads.submit(call.failing()(method), call)

    def _initialize(self, call: Call) -> None:
        match call.params:
            case {"clientCapabilities": {"elicitation": {"form": dict()}}}:
                self._has_forms = True
        call.answer(_ABOUT_US)

    def _new(self, call: Call) -> None:
        client, cwd = self._client, call.text("cwd")
        status = with_daemon(client, client.daemon.status)
        asked = with_default_agent(client, self._placed(cwd))
        started = opening.start(client, status, replace(self._request, session=asked))
        session = self._open(started, cwd)
        call.answer({"sessionId": started.id})
        self._follow(session, call)

    def _load(self, call: Call) -> None:
        client, its_id, cwd = self._client, call.text("sessionId"), call.text("cwd")
        found = with_daemon(client, lambda: client.conversations.get(its_id))
        opening.go_on(client, found, self._request)
        is_new = its_id not in self._sessions
        session = self._open(found, cwd, its_id) if is_new else self._sessions[its_id]
        session.replay()
        call.answer({})
        if is_new:
            self._follow(session, call)

    def _list(self, call: Call) -> None:
        client, asked = self._client, self._request.session
        person = with_daemon(client, client.daemon.status).person
        cwd, project = call.params.get("cwd"), asked.project
        if isinstance(cwd, str) and not project:
            try:
                project = self._placed(cwd).project or project_at(client, os.path.realpath(cwd))
            except NotFound:
                return call.answer({"sessions": []})
        paths = {each.name: each.path for each in client.projects.all()}
        found = [
            each
            for each in client.conversations.all()
            if each.person == person and project in (None, each.project)
            if each.agent == asked.agent or not opening.is_given("agent")
        ]
        found.sort(key=lambda each: -max(each.updated_at, each.started_at))
        listed = [_listed(each, cwd or paths.get(each.project, "/")) for each in found]
        call.answer({"sessions": listed})

    def _placed(self, cwd: str) -> StartSession:
        """The editor may be on another host, and then its folder says nothing."""
        asked = self._request.session
        if os.path.isabs(cwd) and self._is_shared(cwd):
            return replace(asked, cwd=os.path.realpath(cwd))
        try:
            return replace(asked, project=asked.project or project_at(self._client, asked.cwd))
        except NotFound:
            cause = f"the editor's folder {cwd} does not exist on the daemon's host"
            raise NotFound("no_such_project", cause, "name the project: `acp -p NAME`") from None

    def _is_shared(self, folder: str) -> bool:
        return not self._client.connection.is_remote and os.path.isdir(folder)

    def _open(self, found: ConversationInfo, cwd: str, its_id: str | None = None) -> Session:
        here = cwd if self._is_shared(cwd) else self._client.projects.get(found.project).path
        session = Session(
            self._client,
            self._peer,
            found,
            its_id or found.id,
            Folders(cwd, here),
            has_forms=self._has_forms,
        )
        self._sessions[session.id] = session
        return session

    def _follow(self, session: Session, call: Call) -> None:
        """Only after the answer, as an editor drops what comes for an unknown session."""
        if call.params.get("mcpServers"):
            output.tell(_NO_MCP)
            session.tell(_NO_MCP)
        session.follow()

    def _session(self, call: Call) -> Session:
        if session := self._sessions.get(its_id := call.text("sessionId")):
            return session
        cause = f"the session {its_id!r} is not open"
        raise NotFound("no_such_conversation", cause, "use session/new or session/load first")


def _listed(conversation: ConversationInfo, cwd: object) -> Json:
    updated_at = max(conversation.updated_at, conversation.started_at)
    return {
        "sessionId": conversation.id,
        "cwd": cwd,
        "title": f"{conversation.name} ({conversation.agent})",
        "updatedAt": datetime.fromtimestamp(updated_at, UTC).isoformat(timespec="seconds"),
    }
