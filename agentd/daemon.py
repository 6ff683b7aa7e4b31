"""`agentd`: arguments, the claim on its folders, readiness and signals."""

# ruff: noqa: E402
import gc

gc.disable()  # importing makes no garbage, and looking for some would be a third of its time

import argparse
import faulthandler
import os
import resource
import signal
import socket
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from functools import partial
from pathlib import Path

import anyio
import anyio.abc
import structlog

from agentd import __version__, logs, services
from agentd.agents.catalog import Catalog
from agentd.api import server
from agentd.api.daemon import ShutdownSignal
from agentd.errors import AgentdError, Conflict
from agentd.features.admin.backups import open_backup
from agentd.kernel import systemd
from agentd.kernel.folders import converge
from agentd.protocol.locations import CONTROL_SOCKET, TOKEN_SOCKET
from agentd.protocol.text import printable
from agentd.settings import Config
from agentd.store import archives, database
from agentd.store.claim import claim

gc.freeze()
gc.enable()

log = structlog.get_logger()

_LAST_ANSWERS = 0.05


def argument_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="agentd", description="Supervise confined coding-agent sessions, in the foreground."
    )
    add = parser.add_argument
    add("--config", type=Path, metavar="FILE", help="the settings (/etc/agentd/agentd.toml)")
    add("--check", action="store_true", help="check the settings and the profiles, and exit")
    add(
        "--restore",
        type=Path,
        metavar="FILE",
        help="restore a backup while no daemon runs, and exit",
    )
    add("--state-dir", type=Path, metavar="DIR", help="for the database and the homes")
    add("--runtime-dir", type=Path, metavar="DIR", help="for the sockets")
    add("--private", action="store_true", help="serve the user who starts it, as without root")
    add("--ready-fd", type=int, metavar="N", help="write a newline there when ready to serve")
    add("--version", action="version", version=f"agentd {__version__}", help="print the version")
    return parser


def main() -> int:
    arguments = argument_parser().parse_args()
    folders = {"state_dir": arguments.state_dir, "runtime_dir": arguments.runtime_dir}
    flags = {name: folder.resolve() for name, folder in folders.items() if folder}
    failure = None
    try:
        config = Config(arguments.config, private=arguments.private, flags=flags)
        if arguments.check:
            Catalog(config.file.parent / "profiles")
            print("the settings and the profiles are valid")
        elif arguments.restore:
            _restore(config, arguments.restore)
        else:
            _run(config, arguments.ready_fd)
    except* (AgentdError, OSError) as errors:
        failure = _first(errors)
    if failure:
        remedy = getattr(failure, "remedy", "check that path, its owner and the free disk space")
        print(printable(f"agentd: {failure}\n{remedy}"), file=sys.stderr)
    return 1 if failure else 0


def _first(error: BaseException) -> BaseException:
    return _first(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error


def _run(config: Config, ready_fd: int | None) -> None:
    settings = config.settings
    logs.configure(settings)
    faulthandler.enable()  # the watchdog's SIGABRT then logs where we hung
    signal.signal(signal.SIGHUP, lambda *_: None)  # there is nothing to reload yet
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    state_file = settings.state_dir / database.FILE_NAME
    with _claimed(config):
        if not archives.is_staged(settings.state_dir):
            database.refuse_newer(state_file)
        _mark_private(config)
        converge((settings.runtime_dir / TOKEN_SOCKET).parent, 0o755)
        # The socket outlasts a restore, so that callers wait for its end and are not turned away.
        with (
            _socket(settings.runtime_dir, CONTROL_SOCKET) as control,
            _socket(settings.runtime_dir, TOKEN_SOCKET) as by_token,
        ):
            while True:
                if archives.is_staged(settings.state_dir):
                    log.info("restored", replaced=str(archives.swap_in(settings.state_dir)))
                with closing(database.open_database(state_file)) as state:
                    serve = partial(_serve, config, state, control, by_token, ready_fd)
                    anyio.run(serve, backend=settings.backend)
                if not archives.is_staged(settings.state_dir):
                    return
                ready_fd = None


def _restore(config: Config, backup: Path) -> None:
    state_dir = config.settings.state_dir
    with _claimed(config), open_backup(backup) as archive:
        _mark_private(config)
        anyio.run(archives.stage, state_dir, archive)
        print(f"restored; what it replaced is in {archives.swap_in(state_dir)}")


@contextmanager
def _claimed(config: Config) -> Iterator[None]:
    os.umask(0o022)
    runtime_mode = 0o700 if config.rootless else 0o755
    with (
        claim(config.settings.state_dir, config.parent_dir_mode, "agentd-state.lock"),
        claim(config.settings.runtime_dir, runtime_mode, "agentd-runtime.lock"),
    ):
        if not config.namespaces:
            os.umask(0o077)  # slots walk through the state folder: each thing there guards itself
        yield


def _socket(runtime_dir: Path, name: str) -> AbstractContextManager[socket.socket]:
    """A socket unit that has run since version 0.2 holds only the first."""
    inherited = systemd.inherited_listener((CONTROL_SOCKET, TOKEN_SOCKET).index(name))
    return inherited or _listening(runtime_dir, name)


@contextmanager
def _listening(runtime_dir: Path, name: str) -> Iterator[socket.socket]:
    with server.listen(runtime_dir, name) as listener:
        try:
            yield listener
        finally:
            (runtime_dir / name).unlink(missing_ok=True)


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


async def _serve(
    config: Config,
    state: database.Database,
    control: socket.socket,
    by_token: socket.socket,
    ready_fd: int | None,
) -> None:
    async with services.running(config, state) as daemon, anyio.create_task_group() as tasks:
        await tasks.start(_obey_signals, daemon.shutdown)
        tasks.start_soon(_feed_watchdog)
        async with anyio.create_task_group() as answering:
            answering.start_soon(daemon.control.serve, control, daemon.shutdown.called, False)
            answering.start_soon(daemon.control.serve, by_token, daemon.shutdown.called, True)
            _announce(config, ready_fd)
            await daemon.shutdown.called.wait()
            await anyio.sleep(_LAST_ANSWERS)
            answering.cancel_scope.cancel()
        if archives.is_staged(config.settings.state_dir):
            await daemon.sessions.stop_all("restore")
        else:
            systemd.notify("STOPPING=1")
            log.info("stopping", sessions_left_running=len(daemon.sessions.live))
        tasks.cancel_scope.cancel()


def _announce(config: Config, ready_fd: int | None) -> None:
    log.info("ready", socket=str(config.settings.runtime_dir / CONTROL_SOCKET), version=__version__)
    gc.freeze()  # what start-up made is here to stay, and no request should pay for looking at it
    systemd.notify("READY=1")
    if ready_fd is not None:
        with open(ready_fd, "w") as ready:
            ready.write("\n")


async def _feed_watchdog() -> None:
    """From the event loop, and not from a thread: it is the loop that has to be shown alive."""
    while interval := systemd.watchdog_interval():
        systemd.notify("WATCHDOG=1")
        await anyio.sleep(interval / 3)


async def _obey_signals(
    shutdown: ShutdownSignal, *, task_status: anyio.abc.TaskStatus[None]
) -> None:
    with anyio.open_signal_receiver(signal.SIGTERM, signal.SIGINT) as signals:
        task_status.started()
        async for _ in signals:
            shutdown.called.set()


if __name__ == "__main__":
    sys.exit(main())
