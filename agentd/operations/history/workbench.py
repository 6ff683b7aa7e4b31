"""A confined shell that runs the daemon's commands one after another.

A snapshot takes half a dozen programs, and each depends on the last one's answer, so they share
one errand. Their input and output go by way of files in its socket folder, which needs no framing.
"""

import errno
import os
import shlex
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import anyio

from agentd.confine.plan import RUN
from agentd.errors import Conflict, Unavailable
from agentd.history.shell import Outcome, Overflow
from agentd.kernel import waiting
from agentd.kernel.beneath import FOLDER, closing, openat2, read_file
from agentd.kernel.folders import converge
from agentd.people.callers import Caller
from agentd.people.slots import Person
from agentd.projects.registry import Projects
from agentd.protocol.sessions import StartSession
from agentd.sessions.folder.places import Place
from agentd.sessions.records import Purpose
from agentd.sessions.start import Start
from agentd.sessions.starter import Adjust, Starter

# Nothing that a session can write has a say: neither the home's programs nor its settings.
_ENVIRONMENT = {
    "PATH": "/usr/local/bin:/usr/bin:/bin",
    "LC_ALL": "C",
    "GIT_CONFIG_NOSYSTEM": "1",
    "GIT_CONFIG_GLOBAL": "/dev/null",
}
_BLOCK = 512


class Workbench:
    """A `history.shell.Shell`."""

    def __init__(self, orders: int, answers: int, folder: int, scratch: str) -> None:
        self.scratch = scratch
        self._orders = orders
        self._answers = answers
        self._folder = folder

    async def run(
        self,
        *argv: str,
        stdin: bytes = b"",
        env: Mapping[str, str] = {},
        most: int | None = None,
    ) -> Outcome:
        with open(
            openat2(self._folder, "in", os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o644), "wb"
        ) as file:
            os.fchmod(file.fileno(), 0o644)
            file.write(stdin)
        steps = [f"export {name}={shlex.quote(value)}" for name, value in env.items()]
        if most:
            steps.append(f"ulimit -c 0; ulimit -f {most // _BLOCK + 2}")
        steps.append(f"exec {shlex.join(argv)}")
        here = shlex.quote(self.scratch)
        order = f"({'; '.join(steps)}) <{here}/in >{here}/out 2>{here}/errors; echo $?\n"
        with suppress(BrokenPipeError):
            await waiting.write(self._orders, os.fsencode(order))
        if not (status := await waiting.read(self._answers)):
            cause = f"the errand that ran {argv[0]} was ended"
            raise Unavailable("errand_ended", cause, "try again")
        try:
            output = read_file(
                self._folder, "out", most or os.stat("out", dir_fd=self._folder).st_size
            )
        except OSError as error:
            if error.errno == errno.EFBIG:
                raise Overflow from None
            raise
        with open(openat2(self._folder, "errors", os.O_RDONLY), "rb") as errors:
            return Outcome(int(status), output, errors.read(2**16))


@dataclass(frozen=True)
class Workbenches:
    starter: Starter
    projects: Projects
    empty_home: Path

    @asynccontextmanager
    async def open(
        self, person: Person, place: Place | None, furnish: Adjust, *, writes: bool = False
    ) -> AsyncIterator[Workbench]:
        """With exactly that person's rights, in that folder."""

        async def adjust(start: Start) -> None:
            if place:
                enter(start, place, self.projects)
            start.home = converge(self.empty_home, 0o555)
            start.environment |= _ENVIRONMENT
            await furnish(start)

        project = place.project if place else None
        request = StartSession(project=project, argv=("/bin/sh",), terminal=False, plan=not writes)
        started = await self.starter.start(Caller.of(person), request, Purpose.ERRAND, after=adjust)
        assert started.ends
        orders, answers, _ = started.ends.stdio
        try:
            os.set_blocking(orders, False)
            os.set_blocking(answers, False)
            folder = self.starter.keeper.socket_folder(started.session.id)
            with closing(os.open(folder, FOLDER)) as opened:
                seen_as = RUN if self.starter.config.namespaces else str(folder)
                yield Workbench(orders, answers, opened, seen_as)
        finally:
            # Whoever has the store next must not find a command of ours still at work in it.
            started.session.kill()
            started.ends.close()
            with anyio.move_on_after(10, shield=True):
                await started.session.ended()


def enter(start: Start, place: Place, projects: Projects) -> None:
    """Have a start work in the project's folder itself, or in a worktree of it."""
    assert start.workplace
    folder = place.open(projects, start.resources)
    # The id-mapped mount would make anybody's folder the session's own.
    if folder.owner.uid != start.workplace.project.folder_uid:
        cause = f"{folder.path} does not belong to the project folder's owner"
        raise Conflict("folder_changed", cause, "move it out of the way")
    start.workplace.folder = folder
    start.cwd = start.workplace.target = folder.path
