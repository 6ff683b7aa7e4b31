"""What the supervisor asks of a child of the launcher, and how the asking travels.

Jobs go down as pickles, which is safe since only the supervisor holds the other end. Answers come
up as JSON, so that nothing a child says can run in the supervisor.
"""

import io
import os
import pickle
import socket
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from agentd.confine.plan import Descriptor, Owner, Plan, Step
from agentd.errors import TooMany
from agentd.kernel import channel
from agentd.kernel.beneath import closing


@dataclass(frozen=True)
class Run:
    """Enforce a plan and run its program. With no `stdio`, that is the view's console."""

    plan: Plan
    id_maps: Mapping[Owner, Descriptor]
    filters: tuple[bytes, ...]
    join: tuple[Descriptor, ...]
    """The `tasks` files of cgroups v1."""
    status: Descriptor
    stdio: tuple[Descriptor, ...]
    lifeline: Descriptor | None
    """A pipe. When its other end closes, the session ends."""


@dataclass(frozen=True)
class MakeSocket:
    """A socket in the child's network namespace, or in that of the init `inside`."""

    family: int
    kind: int
    inside: Descriptor | None = None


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


Job = Run | MakeSocket | MakeIdMap | Amend | Spawn


class _Packer(pickle.Pickler):
    def __init__(self, file: io.BufferedWriter) -> None:
        super().__init__(file)
        self.fds: list[int] = []

    def persistent_id(self, obj: Any) -> int | None:
        if type(obj) is not Descriptor:
            return None
        self.fds.append(obj)
        return len(self.fds) - 1


class _Unpacker(pickle.Unpickler):
    def __init__(self, file: io.BufferedReader, fds: list[int]) -> None:
        super().__init__(file)
        self.fds = fds

    def persistent_load(self, pid: int) -> Descriptor:
        return Descriptor(self.fds[pid])


def send(conversation: socket.socket, job: Job) -> None:
    # In a memfd, because a plan with its argv can be larger than any packet.
    with closing(os.memfd_create("job")) as body:
        with open(body, "wb", closefd=False) as file:
            packer = _Packer(file)
            packer.dump(job)
        if len(packer.fds) >= channel.MAX_DESCRIPTORS:
            raise TooMany(
                "too_many_mounts",
                f"the session needs {len(packer.fds)} mounts, and the limit is 250",
                "grant one common folder instead of many paths",
            )
        channel.send(conversation, {}, [body, *packer.fds])


def receive(conversation: socket.socket) -> Job:
    _, (body, *fds) = channel.receive(conversation)
    with open(body, "rb") as file:
        file.seek(0)
        job: Job = _Unpacker(file, fds).load()
    return job
