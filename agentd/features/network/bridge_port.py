"""The port on each session's loopback at which its agent finds the bridge."""

import shlex
import socket
from dataclasses import dataclass, field

from agentd.agents.setup import Setup
from agentd.confine.launcher import Launcher
from agentd.confine.plan import File
from agentd.features.network.gateway import listening
from agentd.gateway.bridge import messages
from agentd.protocol.suggestions import READ_ONLY_HINT, WRITE_REFUSED
from agentd.sessions.hooks import SessionHooks
from agentd.sessions.session import Session
from agentd.sessions.start import SandboxSpec, StartContext

_HINT_PATH = "/etc/agentd/read-only-hint"
# A hook: its input is a tool's result, and its argument the event's name.
_HINT_SCRIPT = f"""#!/bin/sh
PATH=/usr/bin:/bin
grep -Ei {shlex.quote(WRITE_REFUSED.pattern)} >/dev/null || exit 0
printf '{{"hookSpecificOutput": {{"hookEventName": "%s", "additionalContext": "%s"}}}}' \\
    "$1" {shlex.quote(READ_ONLY_HINT)}
""".encode()


@dataclass(frozen=True)
class BridgePorts(SessionHooks):
    launcher: Launcher
    listeners: dict[str, socket.socket] = field(default_factory=dict)
    """By session id."""
    expected: set[str] = field(default_factory=set)
    """The sessions whose agents will connect as soon as they run."""

    async def connect(self, ctx: StartContext, spec: SandboxSpec, setup: Setup) -> None:
        if not ctx.namespaces:  # the loopback is the host's, where anybody could connect
            return
        profile = ctx.profile
        spec.environment["AGENTD_MCP_URL"] = messages.URL
        spec.policy_notes["bridge"] = f"agentd's own tools, over MCP at {messages.URL}"
        if profile.mcp:
            setup.add(profile.mcp, url=messages.URL)
        if profile.read_only and ctx.read_only:
            values = {"hint": READ_ONLY_HINT, "pattern": WRITE_REFUSED.pattern}
            setup.add_and_keep(profile.read_only, script=_HINT_PATH, **values)
            spec.steps.append(File(_HINT_PATH, _HINT_SCRIPT, "explains a refused write", 0o755))
        if live := ctx.live:
            self.listeners[live.session.id] = listening(await live.sandbox.socket(), messages.PORT)
            if profile.mcp:
                self.expected.add(live.session.id)

    async def adopted(self, session: Session) -> None:
        if session.record.namespaces:
            inside = await self.launcher.socket_inside(session.require_live())
            self.listeners[session.id] = listening(inside, messages.PORT)

    async def ended(self, session: Session) -> None:
        self.expected.discard(session.id)
        if listener := self.listeners.pop(session.id, None):
            listener.close()
