"""`agentd`: arguments, the claim on its folders, readiness and signals."""

import argparse
import os
import resource
import signal
import sqlite3
import sys
from contextlib import ExitStack, closing
from pathlib import Path

import anyio
import anyio.abc
import structlog

from agentd import __version__, logs, wiring
from agentd.agents.catalog import Catalog
from agentd.api import server
from agentd.api.daemon import Curfew
from agentd.errors import AgentdError, Conflict
from agentd.protocol.locations import CONTROL_SOCKET
from agentd.settings import Config
from agentd.store import database
from agentd.store.claim import claim

log = structlog.get_logger()

_LAST_ANSWERS = 0.05


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="agentd", description="Supervise confined coding-agent sessions, in the foreground."
    )
    add = parser.add_argument
    add("--config", type=Path, metavar="FILE", help="the settings (/etc/agentd/agentd.toml)")
    add("--check", action="store_true", help="check the settings and the profiles, and exit")
    add("--state-dir", type=Path, metavar="DIR", help="for the database and the homes")
    add("--runtime-dir", type=Path, metavar="DIR", help="for the sockets")
    add("--private", action="store_true", help="serve the user who starts it, as without root")
    add("--ready-fd", type=int, metavar="N", help="write a newline there when ready to serve")
    add("--version", action="version", version=f"agentd {__version__}")
    return parser.parse_args()


def main() -> int:
    arguments = _arguments()
    folders = {"state_dir": arguments.state_dir, "runtime_dir": arguments.runtime_dir}
    flags = {name: folder.resolve() for name, folder in folders.items() if folder}
    failure = None
    try:
        config = Config(arguments.config, private=arguments.private, flags=flags)
        if arguments.check:
            Catalog(config.file.parent / "profiles")
            print("the settings and the profiles are valid")
        else:
            _run(config, arguments.ready_fd)
    except* (AgentdError, OSError) as errors:
        failure = _first(errors)
    if failure:
        remedy = getattr(failure, "remedy", "check that path, its owner and the free disk space")
        print(f"agentd: {failure}\n{remedy}", file=sys.stderr)
    return 1 if failure else 0


def _first(error: BaseException) -> BaseException:
    return _first(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error


def _run(config: Config, ready_fd: int | None) -> None:
    settings = config.settings
    logs.configure(settings)
    os.umask(0o022)
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    with ExitStack() as held:
        held.enter_context(claim(settings.state_dir, 0o700, "agentd-state.lock"))
        runtime_mode = 0o700 if config.rootless else 0o755
        held.enter_context(claim(settings.runtime_dir, runtime_mode, "agentd-runtime.lock"))
        _mark_private(config)
        state = database.open_database(settings.state_dir / database.FILE_NAME)
        held.enter_context(closing(state))
        anyio.run(_serve, config, state, ready_fd, backend=settings.backend)


def _mark_private(config: Config) -> None:
    """Keep agentctl from starting a private daemon on the state of a team's that is down."""
    state_dir = config.settings.state_dir
    marker = state_dir / "private"
    if not config.private:
        marker.unlink(missing_ok=True)
    elif marker.exists() or not (state_dir / database.FILE_NAME).exists():
        marker.touch()
    else:
        cause = f"{state_dir} belongs to a shared daemon, which is not running"
        raise Conflict("not_private", cause, "start it with `agentd`, or as its service")


async def _serve(config: Config, state: sqlite3.Connection, ready_fd: int | None) -> None:
    runtime_dir = config.settings.runtime_dir
    async with wiring.running(config, state) as (core, control), anyio.create_task_group() as tasks:
        await tasks.start(_obey_signals, core.curfew)
        tasks.start_soon(control.serve, server.listen(runtime_dir))
        log.info("ready", socket=str(runtime_dir / CONTROL_SOCKET), version=__version__)
        if ready_fd is not None:
            with open(ready_fd, "w") as ready:
                ready.write("\n")
        await core.curfew.called.wait()
        log.info("stopping", sessions_left_running=len(core.sessions.live))
        (runtime_dir / CONTROL_SOCKET).unlink(missing_ok=True)
        await anyio.sleep(_LAST_ANSWERS)
        tasks.cancel_scope.cancel()


async def _obey_signals(curfew: Curfew, *, task_status: anyio.abc.TaskStatus[None]) -> None:
    with anyio.open_signal_receiver(signal.SIGTERM, signal.SIGINT) as signals:
        task_status.started()
        async for _ in signals:
            curfew.called.set()


if __name__ == "__main__":
    sys.exit(main())
