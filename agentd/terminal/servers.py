"""All of a daemon's tmux servers."""

from pathlib import Path

import anyio
import anyio.abc

from agentd.confine.launcher import Launcher
from agentd.confine.plan import Owner
from agentd.settings import Config
from agentd.terminal.server import TmuxServer


class TmuxServers:
    def __init__(self, config: Config, launcher: Launcher, tasks: anyio.abc.TaskGroup) -> None:
        self._config = config
        self._launcher = launcher
        self._tasks = tasks
        self._by_uid: dict[int, TmuxServer] = {}

    def of(self, user: Owner, folder: Path) -> TmuxServer:
        if user.uid not in self._by_uid:
            self._by_uid[user.uid] = TmuxServer(
                user, folder, self._config, self._launcher, self._tasks
            )
        return self._by_uid[user.uid]

    async def end(self, uid: int) -> None:
        if server := self._by_uid.pop(uid, None):
            await server.end()

    async def end_all_but(self, uids: set[int]) -> None:
        async with anyio.create_task_group() as tasks:
            for uid in self._by_uid.keys() - uids:
                tasks.start_soon(self.end, uid)
