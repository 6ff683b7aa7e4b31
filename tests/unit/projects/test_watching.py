"""The inotify descriptor that the sessions' monitors share."""

import os
from contextlib import closing

import anyio

from agentd.kernel import beneath
from agentd.projects.watching import Watcher


async def test_a_monitor_can_finish_its_step_while_the_daemon_stops(tmp_path):
    heard = anyio.Event()
    with closing(Watcher()) as watcher, beneath.closing(os.open(tmp_path, os.O_PATH)) as root:
        with anyio.move_on_after(0):
            await watcher.run()

        watcher.watch(heard.set, root, ["config"])

        (tmp_path / "config").touch()
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(watcher.run)
            await heard.wait()
            tasks.cancel_scope.cancel()
