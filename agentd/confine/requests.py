"""The supervisor's requests to a child of the launcher, and their wire format.

Requests are pickled, which is safe since only the supervisor holds the other end. Answers are JSON,
so that nothing a child sends can run in the supervisor.
"""

import io
import os
import pickle
import socket
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from agentd.confine.plan import Descriptor, Owner, Plan, Step
from agentd.errors import AgentdError, TooMany
from agentd.kernel import channel, files, processes
from agentd.kernel.beneath import closing

STATUS_SIZE = 128
"""The room for init's record of how the program ended. `LAUNCHED` may follow it."""
LAUNCHED = b"+"


@dataclass(frozen=True)
class CreateSandbox:
    """Become a session's init: apply the base mounts, and fork the program's process."""

    base_mounts: tuple[Step, ...]
    namespaces: bool
    for_program: Descriptor
    """The connection on which that process gets its `Run`."""
    join: tuple[Descriptor, ...]
    """The `tasks` files of cgroups v1."""


@dataclass(frozen=True)
class Watch:
    """For init: give up root, and wait for the program to end. There is no answer."""

    user: Owner
    status: Descriptor
    lifeline: Descriptor | None
    """A pipe. When its other end closes, the session ends."""
    forbidden_modes: int


@dataclass(frozen=True)
class Filters:
    """A session's seccomp filters: one of the two allowlists, then the refusals."""

    allowlist: bytes
    allowlist_without_listener: bytes
    refusals: bytes
    seccomp_call: int
    clone_call: int


@dataclass(frozen=True)
class Run:
    """Enforce the rest of a plan and run its program. With no `stdio`, on the view's console."""

    plan: Plan
    id_maps: Mapping[Owner, Descriptor]
    filters: Filters
    stdio: tuple[Descriptor, ...]
    spawner: Descriptor | None
    """The socket for the session's spawner to listen on, if it is to have one."""
    port_rules: Descriptor | None
    """The Landlock ruleset for the plan's `closed_ports`. Sessions share it."""
    status: Descriptor
    """Init's file, in which the program's process notes that it has received this."""


@dataclass(frozen=True)
class MakeSocket:
    """A socket in the child's network namespace, or in that of the init `inside`."""

    family: int
    kind: int
    inside: Descriptor | None = None
    protocol: int = 0


@dataclass(frozen=True)
class MakeIdMap:
    """A user namespace through which a mount shows `owner`'s files as `user`'s."""

    owner: Owner
    user: Owner


@dataclass(frozen=True)
class Amend:
    """Apply further steps to the view of the init `inside`."""

    inside: Descriptor
    user: Owner
    steps: tuple[Step, ...]
    id_maps: Mapping[Owner, Descriptor]


@dataclass(frozen=True)
class Spawn:
    """Run a helper of our own, such as tmux. It is not confined, so never a person's code."""

    argv: tuple[str, ...]
    environment: Mapping[str, str]
    user: Owner | None
    fds: tuple[Descriptor, ...]
    cwd: Descriptor | None
    take_terminal: bool


@dataclass(frozen=True)
class Serve:
    """Run a small helper of our own without exec, so that it shares the launcher's memory.

    The module's `main()` gets `listener` as standard input, and runs as `user`. It can only use
    the descriptors that it is sent: it can open no file, and so import nothing more.
    """

    module: str
    name: str
    """For `ps`, where its arguments are the launcher's."""
    user: Owner
    listener: Descriptor
    seccomp_filter: bytes


Request = CreateSandbox | Watch | Run | MakeSocket | MakeIdMap | Amend | Spawn | Serve


def _enclosed(index: int) -> Descriptor:
    """A pickle names this for each descriptor. The receiver puts its own look-up in its place."""
    raise NotImplementedError


class _Unpacker(pickle.Unpickler):
    def __init__(self, file: io.BufferedReader, fds: list[int]) -> None:
        super().__init__(file)
        self.fds = fds

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == (__name__, _enclosed.__name__):
            return lambda index: Descriptor(self.fds[index])
        return super().find_class(module, name)


def send(connection: socket.socket, request: Request) -> None:
    fds: list[int] = []

    def enclose(descriptor: Descriptor) -> tuple[Any, ...]:
        fds.append(descriptor)
        return _enclosed, (len(fds) - 1,)

    # In a memfd, because a plan with its argv can be larger than any packet.
    with closing(files.memfd_create("request")) as body:
        with open(body, "wb", closefd=False) as file:
            packer = pickle.Pickler(file)
            packer.dispatch_table = {Descriptor: enclose}  # persistent_id would be asked of all
            packer.dump(request)
        if len(fds) >= channel.MAX_DESCRIPTORS:
            raise TooMany(
                "too_many_mounts",
                f"the session needs {len(fds)} mounts, and the limit is 250",
                "grant one common folder instead of many paths",
            )
        channel.send(connection, {}, [body, *fds])


def receive(connection: socket.socket) -> Request:
    _, (body, *fds) = channel.receive(connection)
    with open(body, "rb") as file:
        file.seek(0)
        request: Request = _Unpacker(file, fds).load()
    return request


@contextmanager
def reporting(connection: socket.socket) -> Iterator[None]:
    """Around the whole life of a child: however the block is left, the process ends."""
    try:
        yield
    except AgentdError as error:
        channel.send(connection, {"failure": {"status": error.status, "details": error.args}})
    except Exception as error:
        channel.send(connection, failure(error))
    finally:
        os._exit(125)


def in_child(connection: socket.socket, work: Callable[[], None]) -> None:
    """Do work that changes only the kernel's state. If it fails, that is reported, and we end.

    Python writes a reference count wherever it reads, so a process that stays would otherwise keep
    its own copy of each of the launcher's pages that the work has used.
    """
    if (child := os.fork()) == 0:
        with reporting(connection):
            work()
            os._exit(0)
    if code := processes.exit_status(os.waitpid(child, 0)[1]):
        os._exit(code)


def failure(error: Exception) -> channel.Message:
    return {"failure": {"errno": getattr(error, "errno", None), "text": str(error)}}
