"""The stores on disk, one for each project, and the confined worker that uses them.

People share a store so that a project is read once. Only our worker ever opens it, and it reaches
an object only from a snapshot that the daemon names, so nobody sees or changes another's.
"""

import json
import os
import pickle
import stat
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import ExitStack, asynccontextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

import anyio

from agentd.confine.plan import Access, Bind
from agentd.errors import Unavailable, with_status
from agentd.features.workspace import own_python
from agentd.features.workspace.checkout import Checkout
from agentd.features.workspace.sandbox_shell import SandboxShells
from agentd.history import store
from agentd.history.worker import Job
from agentd.kernel.beneath import closing
from agentd.kernel.folders import converge
from agentd.people.slots import Person
from agentd.projects.folders import Opened
from agentd.protocol import wire
from agentd.settings import Config

T = TypeVar("T")

WORKER_TIMEOUT = 1800.0

_ENVIRONMENT = {**own_python.ENVIRONMENT, "STORE": "/agent/checkpoints"}


@dataclass(frozen=True)
class Stores:
    config: Config
    shells: SandboxShells
    locks: defaultdict[int, anyio.Lock] = field(default_factory=lambda: defaultdict(anyio.Lock))
    """By project. Hold one to use its store."""
    _queues: defaultdict[tuple[int, int], anyio.Lock] = field(
        default_factory=lambda: defaultdict(anyio.Lock)
    )

    @asynccontextmanager
    async def lock(self, project: int, uid: int) -> AsyncIterator[None]:
        """People take turns, however many requests one of them has waiting."""
        async with self._queues[project, uid], self.locks[project]:
            yield

    @property
    def top(self) -> Path:
        return self.config.settings.state_dir / "checkpoints"

    def folder(self, project: int) -> Path:
        return self.top / str(project)

    def released_folder(self, project: int, uid: int) -> Path:
        """Where version 0.1 kept one person's."""
        return self.top / f"{project}-{uid}.git"

    def size(self, project: int) -> int:
        file = self.folder(project) / store.FILE
        return file.stat().st_size if file.exists() else 0

    async def run(
        self,
        kind: type[T],
        job: Job,
        project: int,
        person: Person,
        checkout: Checkout | None = None,
        mounts: Sequence[Bind] = (),
        *,
        writes: bool = False,
        progress: Callable[[str], None] | None = None,
    ) -> T:
        """With that person's rights. It can write the store or, with `writes`, the checkout."""
        argv = own_python.argv("agentd.history.worker", "STORE")
        with ExitStack() as opened:
            why, access = "for checkpoints", Access.READ if writes else Access.WRITE
            folder = Opened.trusted(self._hand_to(person, project), opened)
            steps = [
                Bind(_ENVIRONMENT["STORE"], folder.source, access, why),
                *own_python.mounts(opened, why),
                *mounts,
            ]
            async with self.shells.open(
                person, checkout, steps, _ENVIRONMENT, writes=writes, timeout=WORKER_TIMEOUT
            ) as shell:
                outcome = await shell.run(*argv, stdin=pickle.dumps(job), progress=progress)
        if outcome.status:
            cause = f"the checkpoint worker failed: {outcome.complaint}"
            raise Unavailable("worker_failed", cause, "try again; an undo can be repeated")
        return await anyio.to_thread.run_sync(_decode, kind, outcome.output)

    def _hand_to(self, person: Person, project: int) -> Path:
        """No session has the folder in view, so owning it gives the person nothing."""
        converge(self.top, self.config.parent_dir_mode)
        folder = converge(self.folder(project), 0o700, (person.uid, person.gid))
        for file in folder.iterdir():
            with closing(os.open(file, os.O_PATH | os.O_NOFOLLOW)) as handle:
                info, itself = os.fstat(handle), f"/proc/self/fd/{handle}"
                if stat.S_ISREG(info.st_mode):
                    if info.st_uid != person.uid:
                        os.chown(itself, person.uid, person.gid)
                    os.chmod(itself, 0o600)  # Landlock lets its last owner's sessions change that
        return folder


def _decode(kind: type[T], output: bytes) -> T:
    answer = json.loads(output)
    if "error" in answer:
        raise with_status(*answer["error"])
    return wire.decode(kind, answer["result"])
