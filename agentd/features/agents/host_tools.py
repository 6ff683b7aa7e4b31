"""Asking the host's package managers a question, in an internal session of agentd's own slot."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace

import structlog

from agentd.agents import installs
from agentd.agents.installs import Install
from agentd.agents.profile import Profile
from agentd.errors import AgentdError
from agentd.features.agents.check import AgentChecker
from agentd.people.callers import Caller
from agentd.protocol.sessions import StartSession
from agentd.sessions.capture import Captured, capture
from agentd.sessions.records import Purpose
from agentd.sessions.start import Command

MAX_OUTPUT = 4096
_REQUEST = StartSession(terminal=False, timeout=20.0)

log = structlog.get_logger()


@dataclass(frozen=True)
class HostTools:
    checker: AgentChecker

    async def ask(self, argv: Sequence[str]) -> str:
        """What is printed by the first copy that succeeds, of those on the daemon's PATH."""
        tool, *arguments = argv
        for copy in installs.find(Profile(name=tool, command=tool), os.get_exec_path()):
            try:
                result = await self._run(copy, arguments)
            except AgentdError as error:
                log.warning("a tool could not be asked", tool=copy.command, cause=error.cause)
                continue
            if result.exit_code == 0:
                return result.stdout.decode(errors="replace")
        return ""

    async def _run(self, copy: Install, arguments: Sequence[str]) -> Captured:
        checker, starter = self.checker, self.checker.starter
        # As an administrator, to be shown a copy in root's home.
        caller = replace(Caller.of(checker.people.own_slot()), admin=True)
        async with checker.scratch_home(caller) as home:
            async with starter.starting(caller, _REQUEST, Purpose.INTERNAL) as (ctx, spec):
                checker.binaries.mount(ctx, spec, copy)
                spec.environment["npm_config_update_notifier"] = "false"
                command = Command([*copy.argv, *arguments])
                started = await starter.launch_internal(ctx, spec, command, home=home)
            return await capture(started, most=MAX_OUTPUT)
