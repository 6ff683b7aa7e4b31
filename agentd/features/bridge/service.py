"""Serving the bridge to sessions, and carrying out the calls that come through it."""

import socket
from collections import Counter

import anyio
import anyio.abc

from agentd.confine.launcher import Launcher
from agentd.errors import Conflict, Forbidden, TooMany
from agentd.features.admin.projects import ProjectService
from agentd.features.audit.recorder import AuditRecorder
from agentd.features.bridge.guests import Guests
from agentd.features.bridge.schedules import ScheduleTools
from agentd.features.bridge.suggestions import Suggestions, prompt_subject
from agentd.features.network.bridge_port import BridgePorts
from agentd.features.network.spawn import spawn_helper
from agentd.gateway.bridge import messages, tools
from agentd.gateway.bridge.client import BridgeClient
from agentd.people.callers import Caller
from agentd.projects.suggestions import Proposal
from agentd.protocol.projects import Role
from agentd.protocol.sharing import Mode
from agentd.protocol.suggestions import READ_ONLY_HINT, Wish
from agentd.sessions.hooks import Service, SessionHooks
from agentd.sessions.session import Session
from agentd.settings import Config

MAX_CALLS = 1000
"""For each session. Every call is audited, and a flood would push older records out of the log."""


class BridgeService(SessionHooks, Service):
    def __init__(
        self,
        config: Config,
        launcher: Launcher,
        ports: BridgePorts,
        project_service: ProjectService,
        suggestions: Suggestions,
        guests: Guests,
        schedules: ScheduleTools,
        audit: AuditRecorder,
        tasks: anyio.abc.TaskGroup,
    ) -> None:
        self._config = config
        self._launcher = launcher
        self._ports = ports
        self._project_service = project_service
        self._suggestions = suggestions
        self._guests = guests
        self._schedules = schedules
        self._audit = audit
        self._tasks = tasks
        self._calls: Counter[str] = Counter()
        self._client = BridgeClient(
            self._spawn, self._answer, lambda: config.settings.bridge.linger
        )

    async def open(self) -> None:
        self._tasks.start_soon(self._client.run)

    async def monitor(self, session: Session) -> None:
        if session.id in self._ports.expected:
            self._client.warm_up()
        if listener := self._ports.listeners.get(session.id):
            await anyio.wait_readable(listener)  # start the bridge only at the first connection
            command = messages.Open(session=session.id, read_only=session.record.read_only)
            with self._client.serving(command, listener):
                await anyio.sleep_forever()

    async def ended(self, session: Session) -> None:
        self._calls.pop(session.id, None)

    async def _spawn(self, channel: socket.socket) -> int:
        uid, module = self._project_service.people.bridge_slot().uid, "agentd.gateway.bridge"
        return await spawn_helper(self._config, self._launcher, module, uid, channel, {})

    async def _answer(self, session_id: str, call: tools.Tool) -> str:
        session = self._project_service.sessions.live.get(session_id)
        person = session and self._project_service.people.by_uid(session.record.uid)
        if not (session and person):
            raise Conflict("session_ended", "this session is ending", "start another")
        person.require_active()
        self._calls[session.id] += 1
        if self._calls[session.id] > MAX_CALLS:
            cause = f"this session has made {MAX_CALLS} calls to agentd's tools"
            raise TooMany("too_many_calls", cause, "ask the user to start another")
        if not person.admin:
            self._audit.quota.require(person.name)
        facts = call.model_dump(include={"crew", "host", "path", "write", "mode", "wait", "cron"})
        self._audit.note(f"bridge.{call.tool}", session.record, **facts)
        caller = Caller.of(person)
        if token := session.record.token:
            # Whatever projects the token has: a Crew's list of guests decides, and no other tool
            # looks beyond the session's project.
            caller = Caller.without_host(person, person.name, token, None)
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
                return await self._guests.ask(caller, session, call)
            case tools.UpdatePrompt():
                return self._update_prompt(session, call)
            case tools.ListSchedules():
                return self._schedules.listed(caller, session.record)
            case tools.ProposeSchedule():
                return await self._schedules.propose(caller, session.record, call)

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
        project = self._project_service.projects.get(record.project, record.uid, admin=True)
        # The bridge checks this too, but it parses a session's bytes and is not trusted.
        role = project.role_of(record.uid)
        if record.read_only or role not in (Role.OWNER, Role.EDITOR):
            raise Forbidden("read_only", "the prompt is not changed", READ_ONLY_HINT)
        mode = None if call.mode == "all" else Mode(call.mode)
        if role is not Role.OWNER:
            return self._propose(session, Wish.CHANGE, call.text, subject=prompt_subject(mode))
        self._project_service.set_prompt(project, call.text, mode)
        return "The prompt is replaced, for the sessions that start from now on."
