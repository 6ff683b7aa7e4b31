"""Starting the conversation host, finding it again, and giving it sessions."""

import os
import socket
from contextlib import suppress

import anyio.abc

from agentd.confine.launcher import Launcher
from agentd.conversations.client import HostClient, HostedSession
from agentd.conversations.messages import SOCKET_NAME, Closed, OpenAcp, OpenHeadless
from agentd.features.network.spawn import spawn_helper
from agentd.kernel.beneath import FOLDER
from agentd.people.slots import People
from agentd.sessions.hooks import Service
from agentd.sessions.session import Session
from agentd.sessions.starter import Started
from agentd.settings import Config

_OUTPUT_TIMEOUT = 10.0


class HostService(Service):
    def __init__(
        self, config: Config, launcher: Launcher, people: People, tasks: anyio.abc.TaskGroup
    ) -> None:
        self._config = config
        self._launcher = launcher
        self._people = people
        self._tasks = tasks
        self._runtime = os.open(config.settings.runtime_dir, FOLDER)
        self.client = HostClient(self._spawn)

    async def open(self) -> None:
        await self._tasks.start(self.client.run, self._runtime)

    async def hand_over(self, started: Started, command: OpenAcp | OpenHeadless) -> HostedSession:
        """From now on the session outlives the supervisor. If this fails, the session ends."""
        assert started.ends
        return await self.client.open(command, (*started.ends.stdio, started.ends.lifeline))

    async def keep(self, started: Started, stdin: str | None = None) -> None:
        """A `Keeper`, for a program whose output is wanted at its end."""
        stdin = started.stdin.decode() if stdin is None else stdin
        await self.hand_over(started, OpenHeadless(session=started.session.id, stdin=stdin))

    async def output(self, session: Session) -> Closed:
        """Of a session that was given to `keep`, and has ended."""
        with anyio.move_on_after(_OUTPUT_TIMEOUT):
            batch = await self.client.find(session.id).receive()
            if batch and batch.items and isinstance(closed := batch.items[0], Closed):
                return closed
        session.record.ended_by = session.record.ended_by or "host_lost"
        return Closed()

    async def close(self, *, sessions_remain: bool) -> None:
        if not sessions_remain:
            await self.client.end_host()
            with suppress(FileNotFoundError):
                os.unlink(SOCKET_NAME, dir_fd=self._runtime)

    async def _spawn(self, channel: socket.socket) -> int:
        uid, module = self._people.host_slot().uid, "agentd.conversations.host"
        return await spawn_helper(self._config, self._launcher, module, uid, channel, {})
