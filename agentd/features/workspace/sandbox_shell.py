"""A confined shell that runs the daemon's commands one after another.

Making a worktree takes several programs, and each depends on the last one's answer, so they share
one internal session. Their input and output go through files in its socket folder, which need no
framing.
"""

import os
import shlex
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import ExitStack, asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import anyio

from agentd.confine.plan import RUN, Owner, Step
from agentd.errors import Forbidden, Unavailable
from agentd.features.workspace.checkout import Checkout
from agentd.history.shell import Outcome, Overflow
from agentd.kernel import waiting
from agentd.kernel.folders import converge
from agentd.people.callers import Caller
from agentd.people.slots import Person
from agentd.projects.registry import Projects
from agentd.protocol.sessions import StartSession
from agentd.sessions.records import Purpose
from agentd.sessions.start import Command
from agentd.sessions.starter import Starter

CLEANUP_TIMEOUT = 10.0

# Nothing that a session can write has a say: neither the home's programs nor its settings.
_ENVIRONMENT = {
    "PATH": "/usr/local/bin:/usr/bin:/bin",
    "LC_ALL": "C",
    "GIT_CONFIG_NOSYSTEM": "1",
    "GIT_CONFIG_GLOBAL": "/dev/null",
}
_BLOCK = 512
_MAX_OUTPUT = 2**27
_MAX_ERRORS = 2**16
_PROGRESS_INTERVAL = 1.0


class SandboxShell:
    """A `history.shell.Shell`."""

    def __init__(self, orders: int, answers: int, files: Sequence[BinaryIO], scratch: str) -> None:
        self.scratch = scratch
        self._orders = orders
        self._answers = answers
        self._input, self._output, self._errors = files

    async def run(
        self,
        *argv: str,
        stdin: bytes = b"",
        env: Mapping[str, str] = {},
        most: int | None = None,
        progress: Callable[[str], None] | None = None,
    ) -> Outcome:
        """While it runs, `progress` gets the last line of its standard error every second."""
        self._input.seek(0)
        self._input.truncate()
        self._input.write(stdin)
        self._input.flush()
        steps = [f"export {name}={shlex.quote(value)}" for name, value in env.items()]
        if most:
            steps.append(f"ulimit -c 0; ulimit -f {most // _BLOCK + 2}")
        steps.append(f"exec {shlex.join(argv)}")
        here = shlex.quote(self.scratch)
        order = f"({'; '.join(steps)}) <{here}/in >{here}/out 2>{here}/errors; echo $?\n"
        with suppress(BrokenPipeError):
            await waiting.write(self._orders, os.fsencode(order))
        if not (status := await self._status(progress)).isdigit():
            cause = f"{argv[0]} took too long, or was ended"
            remedy = "try again, or raise checkpoints.timeout"
            raise Unavailable("errand_ended", cause, remedy)
        if (size := os.fstat(self._output.fileno()).st_size) > (most or _MAX_OUTPUT):
            raise Overflow("too_much_output", f"{argv[0]} printed too much", "name fewer files")
        output = os.pread(self._output.fileno(), size, 0)
        return Outcome(int(status), output, os.pread(self._errors.fileno(), _MAX_ERRORS, 0))

    async def _status(self, progress: Callable[[str], None] | None) -> bytes:
        while True:
            with anyio.move_on_after(_PROGRESS_INTERVAL if progress else None):
                return (await waiting.read(self._answers, 16)).strip()
            assert progress
            said = os.pread(self._errors.fileno(), _MAX_ERRORS, 0).decode(errors="replace")
            progress(said.rstrip().rpartition("\n")[2])


def _make_files(folder: Path, user: Owner, until: ExitStack) -> list[BinaryIO]:
    """Opened once, before anything has run: a git filter could put a FIFO in their place."""
    files: list[BinaryIO] = []
    for name in ("in", "out", "errors"):
        files.append(until.enter_context((folder / name).open("x+b")))
        os.fchown(files[-1].fileno(), user.uid, user.gid)
    return files


@dataclass(frozen=True)
class SandboxShells:
    starter: Starter
    projects: Projects
    empty_home: Path

    @asynccontextmanager
    async def open(
        self,
        person: Person,
        checkout: Checkout | None,
        steps: Sequence[Step],
        environment: Mapping[str, str] = {},
        *,
        writes: bool = False,
        timeout: float | None = None,
    ) -> AsyncIterator[SandboxShell]:
        """With exactly that person's rights, in that folder, and with these further mounts."""
        # What is in a folder can make git wait for ever.
        usual = 2 * self.starter.config.settings.checkpoints.timeout + 1
        request = StartSession(
            project=checkout.project if checkout else None,
            terminal=False,
            plan=not writes,
            timeout=timeout or usual,
        )
        starting = self.starter.starting(Caller.for_housekeeping(person), request, Purpose.INTERNAL)
        async with starting as (ctx, spec):
            if writes and ctx.read_only:  # the role was lowered since the caller chose `steps`
                cause = f"{person.name} may not change {request.project}"
                raise Forbidden("not_an_editor", cause, "ask its owner or an editor")
            spec.steps += steps
            spec.environment |= {**_ENVIRONMENT, **environment}
            started = await self.starter.launch_internal(
                ctx,
                spec,
                Command(["/bin/sh"]),
                home=converge(self.empty_home, 0o555),
                folder=checkout.open_to_mount(self.projects, spec.resources) if checkout else None,
            )
        assert started.ends
        orders, answers, _ = started.ends.stdio
        try:
            os.set_blocking(orders, False)
            os.set_blocking(answers, False)
            folder = self.starter.socket_folders.of(started.session)
            with ExitStack() as opened:
                files = _make_files(folder, started.session.user, opened)
                seen_as = RUN if self.starter.config.namespaces else str(folder)
                yield SandboxShell(orders, answers, files, seen_as)
        finally:
            # Whoever has the store next must not find a command of ours still at work in it.
            started.session.kill()
            started.ends.close()
            with anyio.move_on_after(CLEANUP_TIMEOUT, shield=True):
                await started.session.ended()
