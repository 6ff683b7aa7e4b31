"""Giving each session its door to the bridge, and carrying out the calls that come through it."""

import shlex
import socket
from collections import Counter
from functools import partial

import anyio
import anyio.abc

from agentd.confine.launcher import Launcher
from agentd.confine.plan import File
from agentd.errors import Conflict, Forbidden, TooMany
from agentd.features.admin.projects import ProjectService
from agentd.features.audit.recorder import AuditRecorder
from agentd.features.bridge.guests import Guests
from agentd.features.bridge.suggestions import Suggestions
from agentd.features.network.gateway import listening
from agentd.features.network.spawn import spawn_helper
from agentd.gateway.bridge import messages, tools
from agentd.gateway.bridge.client import BridgeClient
from agentd.people.callers import Caller
from agentd.projects.suggestions import Proposal
from agentd.protocol.projects import Role
from agentd.protocol.sharing import Mode
from agentd.protocol.suggestions import READ_ONLY_HINT, WRITE_REFUSED, Wish
from agentd.sessions.session import Session
from agentd.sessions.start import Participant, Start
from agentd.settings import Config

MAX_CALLS = 1000
"""Of one session. Each is audited, and a flood would push older records out of the log."""

_HINT_PATH = "/etc/agentd/read-only-hint"
# A hook: its input is a tool's result, and its argument the event's name.
_HINT_SCRIPT = f"""#!/bin/sh
PATH=/usr/bin:/bin
grep -Ei {shlex.quote(WRITE_REFUSED.pattern)} >/dev/null || exit 0
printf '{{"hookSpecificOutput": {{"hookEventName": "%s", "additionalContext": "%s"}}}}' \\
    "$1" {shlex.quote(READ_ONLY_HINT)}
""".encode()


class BridgeService(Participant):
    def __init__(
        self,
        config: Config,
        launcher: Launcher,
        sharing: ProjectService,
        suggestions: Suggestions,
        guests: Guests,
        auditing: AuditRecorder,
        tasks: anyio.abc.TaskGroup,
    ) -> None:
        self._launcher = launcher
        self._sharing = sharing
        self._suggestions = suggestions
        self._guests = guests
        self._auditing = auditing
        self._tasks = tasks
        self._listeners: dict[str, socket.socket] = {}
        self._calls: Counter[str] = Counter()
        spawn = partial(spawn_helper, config, launcher, "agentd.gateway.bridge", env={})
        self._link = BridgeClient(spawn, self._answer, lambda: config.settings.bridge.linger)

    async def open(self) -> None:
        self._tasks.start_soon(self._link.run)

    async def prepare(self, start: Start) -> None:
        if not start.namespaces:  # the loopback is the host's, where anybody could knock
            return
        profile = start.profile
        start.environment["AGENTD_MCP_URL"] = messages.URL
        start.terms["bridge"] = f"agentd's own tools, over MCP at {messages.URL}"
        if profile.mcp:
            start.setup.add(profile.mcp, url=messages.URL)
        if profile.read_only and start.read_only:
            values = {"hint": READ_ONLY_HINT, "pattern": WRITE_REFUSED.pattern}
            start.setup.add(profile.read_only, script=_HINT_PATH, **values)
            start.steps.append(File(_HINT_PATH, _HINT_SCRIPT, "explains a refused write", 0o755))
        if start.session and start.sandbox:
            if profile.mcp:
                self._link.warm_up()
            self._listeners[start.session.id] = listening(
                await start.sandbox.socket(), messages.PORT
            )

    async def adopted(self, session: Session) -> None:
        if session.record.namespaces:
            inside = await self._launcher.socket_inside(session.require_live())
            self._listeners[session.id] = listening(inside, messages.PORT)

    async def monitor(self, session: Session) -> None:
        if listener := self._listeners.get(session.id):
            await anyio.wait_readable(listener)  # until somebody knocks, no bridge is needed
            order = messages.Open(session=session.id, read_only=session.record.read_only)
            with self._link.serving(order, listener):
                await anyio.sleep_forever()

    async def ended(self, session: Session) -> None:
        self._calls.pop(session.id, None)
        if listener := self._listeners.pop(session.id, None):
            listener.close()

    async def _answer(self, session_id: str, call: tools.Tool) -> str:
        session = self._sharing.sessions.live.get(session_id)
        person = session and self._sharing.people.by_uid(session.record.uid)
        if not (session and person):
            raise Conflict("session_ended", "this session is ending", "start another")
        self._calls[session.id] += 1
        if self._calls[session.id] > MAX_CALLS:
            cause = f"this session has made {MAX_CALLS} calls to agentd's tools"
            raise TooMany("too_many_calls", cause, "ask the user to start another")
        if not person.admin:
            self._auditing.quota.require(person.name)
        facts = call.model_dump(include={"crew", "host", "path", "write", "mode"})
        self._auditing.note(f"bridge.{call.tool}", session.record, **facts)
        match call:
            case tools.SubmitSuggestion():
                return self._propose(session, Wish.CHANGE, call.text, patch=call.patch or None)
            case tools.RequestHost():
                return self._propose(session, Wish.HOST, call.reason, subject=call.host)
            case tools.RequestPath():
                kind = Wish.WRITE if call.write else Wish.READ
                return self._propose(session, kind, call.reason, subject=call.path)
            case tools.ListCrews():
                return "\n".join(self._guests.open_to(session)) or "No Crew takes your questions."
            case tools.AskCrew():
                return await self._guests.ask(Caller.of(person), session, call)
            case tools.UpdatePrompt():
                return self._update_prompt(session, call)

    def _propose(
        self,
        session: Session,
        kind: Wish,
        text: str,
        *,
        subject: str | None = None,
        patch: str | None = None,
    ) -> str:
        record = session.record
        assert record.project_id
        author = record.project_id, record.uid, record.person, record.id
        number = self._suggestions.submit(Proposal(*author, kind, text, subject, patch)).id
        answer = (
            f"Recorded as suggestion {number}. Nothing changes until a person runs "
            f"`agentctl suggestions apply {number}`; tell the user so."
        )
        is_path = kind in (Wish.READ, Wish.WRITE)
        return f"{answer} The folder then appears beneath /agent/grants." if is_path else answer

    def _update_prompt(self, session: Session, call: tools.UpdatePrompt) -> str:
        record = session.record
        project = self._sharing.projects.get(record.project, record.uid, admin=True)
        # The bridge has refused this already, but it is not the one to be believed.
        if record.read_only or project.role_of(record.uid) not in (Role.OWNER, Role.EDITOR):
            raise Forbidden("read_only", "the prompt is not changed", READ_ONLY_HINT)
        self._sharing.set_prompt(
            project, call.text, None if call.mode == "all" else Mode(call.mode)
        )
        return "The prompt is replaced, for the sessions that start from now on."
