"""The supervisor's end of the launcher: start it, have it fork, and talk to its children."""

import errno
import os
import signal
import socket
import subprocess
import sys
from collections.abc import AsyncIterator, Iterable, Mapping, Sequence
from contextlib import ExitStack, asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import anyio

import agentd
from agentd.confine import requests
from agentd.confine.cgroups import CgroupTree
from agentd.confine.plan import Bind, Descriptor, Owner, Step
from agentd.errors import AgentdError, TimedOut, Unavailable, with_status
from agentd.kernel import channel, processes, waiting
from agentd.kernel.beneath import FOLDER, closing
from agentd.kernel.seccomp_rules import for_helper

TIMEOUT = 30.0

# Without `site`, to keep small the memory that every init shares. Appended, so that nothing beside
# our package can stand in for the standard library.
_BOOT = (
    "import sys; sys.path.append(sys.argv[1]); from agentd.confine.forkserver import serve; serve()"
)


@dataclass(frozen=True)
class Child:
    """A process that the launcher has forked, waiting to be told what it is for."""

    pid: int
    pidfd: int
    connection: socket.socket

    async def ask(self, request: requests.Request) -> list[int]:
        return await ask(self.connection, request)

    def kill(self) -> None:
        processes.send_signal(self.pidfd, signal.SIGKILL)
        self.connection.close()
        os.close(self.pidfd)


class Launcher:
    """Everything that the supervisor starts comes from here, so that it never forks itself."""

    def __init__(self, groups: CgroupTree) -> None:
        self.groups = groups
        self._lock = anyio.Lock()
        self._server: tuple[subprocess.Popen[bytes], socket.socket] | None = None
        self._id_maps: dict[tuple[Owner, Owner], Descriptor] = {}

    def close(self) -> None:
        if self._server:
            process, connection = self._server
            self._server = None
            connection.close()
            process.kill()
            process.wait()

    async def fork(self, namespaces: int = 0, cgroup: Path | None = None) -> Child:
        ours, theirs = channel.pair()
        ours.setblocking(False)
        with ExitStack() as failed, ExitStack() as lent:
            failed.enter_context(ours)
            fds = [lent.enter_context(theirs).fileno()]
            if cgroup:
                fds.append(lent.enter_context(closing(os.open(cgroup, FOLDER))))
            async with self._lock:
                answer, (pidfd,) = await self._request({"namespaces": namespaces}, fds)
            failed.pop_all()
        return Child(answer["pid"], pidfd, ours)

    async def _request(
        self, request: channel.Message, fds: list[int]
    ) -> tuple[channel.Message, list[int]]:
        # Shielded, since an answer left unread would be taken for the next request's.
        with anyio.move_on_after(TIMEOUT, shield=True):
            try:
                connection = self._connection()
                channel.send(connection, request, fds)
                return await _answer(connection)
            except (EOFError, ConnectionError):
                pass
        self.close()
        raise _died()

    def _connection(self) -> socket.socket:
        if self._server is None or self._server[0].poll() is not None:
            self.close()
            ours, theirs = channel.pair()
            ours.setblocking(False)
            package_folder = Path(agentd.__file__).parents[1]
            argv = [sys.executable, "-I", "-S", "-X", "utf8", "-c", _BOOT, str(package_folder)]
            with theirs:
                process = subprocess.Popen(
                    argv, stdin=theirs.fileno(), env={}, cwd="/", start_new_session=True
                )
            self._server = process, ours
        return self._server[1]

    @asynccontextmanager
    async def _handler(self) -> AsyncIterator[Child]:
        child = await self.fork()
        try:
            yield child
        finally:
            child.kill()

    async def spawn(
        self,
        argv: Sequence[str],
        *,
        user: Owner | None,
        env: Mapping[str, str],
        fds: Sequence[int],
        cwd: int | None = None,
        take_terminal: bool = False,
    ) -> int:
        """Start a helper that outlives the supervisor. Returns its pidfd, for the caller to close.

        `argv[0]` is an absolute path, and `fds` become its descriptors 0, 1, 2 and so on. With no
        `user` it runs as the daemon does, and has to drop its privileges itself.
        """
        folder = None if cwd is None else Descriptor(cwd)
        request = requests.Spawn(
            tuple(argv), env, user, tuple(map(Descriptor, fds)), folder, take_terminal
        )
        return await self._start_helper(request)

    async def serve(self, module: str, name: str, user: Owner, listener: int) -> None:
        """Start a helper that outlives the supervisor, as `requests.Serve` describes."""
        request = requests.Serve(module, name, user, Descriptor(listener), for_helper())
        os.close(await self._start_helper(request))

    async def _start_helper(self, request: requests.Request) -> int:
        child = await self.fork(cgroup=self.groups.helpers)
        try:
            await child.ask(request)
        except BaseException:
            child.kill()
            raise
        child.connection.close()
        return child.pidfd

    async def socket_inside(
        self, init: int, family: int = socket.AF_INET, kind: int = socket.SOCK_STREAM
    ) -> socket.socket:
        """A socket in a running session's network namespace."""
        async with self._handler() as child:
            (made,) = await child.ask(requests.MakeSocket(family, kind, Descriptor(init)))
        return socket.socket(fileno=made)

    async def amend(self, init: int, user: Owner, steps: Sequence[Step]) -> None:
        """Apply further steps to a running session's view."""
        id_maps = await self.id_maps(steps, user)
        async with self._handler() as child:
            await child.ask(requests.Amend(Descriptor(init), user, tuple(steps), id_maps))

    async def id_maps(self, steps: Iterable[Step], user: Owner) -> dict[Owner, Descriptor]:
        """The user namespaces that these steps' mounts need. Each is made once, and kept."""
        owners = {step.mapped_from for step in steps if isinstance(step, Bind) and step.mapped_from}
        for owner in owners:
            if (owner, user) not in self._id_maps:
                async with self._handler() as child:
                    (made,) = await child.ask(requests.MakeIdMap(owner, user))
                if self._id_maps.setdefault((owner, user), Descriptor(made)) != made:
                    os.close(made)
        return {owner: self._id_maps[owner, user] for owner in owners}


async def ask(connection: socket.socket, request: requests.Request) -> list[int]:
    """Send a child a request, and return the descriptors that it made."""
    with suppress(ConnectionError):  # it has already failed, and its answer says why
        requests.send(connection, request)
    with anyio.move_on_after(TIMEOUT):
        try:
            return (await _answer(connection))[1]
        except EOFError:
            if isinstance(request, requests.Run | requests.Spawn | requests.Serve):
                return []
            raise _died() from None
        except ConnectionResetError:  # with our request unread
            raise _died() from None
    raise TimedOut(
        "launcher_stuck",
        f"the launcher did not finish within {TIMEOUT:.0f} s",
        "look for a hung network mount among the session's folders",
    )


async def _answer(connection: socket.socket) -> tuple[channel.Message, list[int]]:
    answer, fds = await waiting.receive(connection)
    if "failure" in answer:
        raise _explain(answer["failure"])
    return answer, fds


def _explain(failure: channel.Message) -> AgentdError:
    if "details" in failure:
        return with_status(failure["status"], *failure["details"])
    remedy = "see `agentctl status` and the daemon's log"
    if failure["errno"] in (errno.EPERM, errno.EACCES, errno.ENOSYS):
        remedy = (
            "agentd needs namespaces: run it outside an unprivileged container, and where AppArmor "
            "restricts them (Ubuntu 24.04), load the profile etc/apparmor/agentd that it ships; "
            'failing that, isolation = "landlock" protects less but needs none'
        )
    return Unavailable("cannot_confine", f"the launcher failed: {failure['text']}", remedy)


def _died() -> AgentdError:
    return Unavailable("launcher_died", "the launcher died", "try again: a new one will be started")
