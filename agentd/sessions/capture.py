"""Running a confined command to its end, with its output collected."""

import os
from contextlib import ExitStack, suppress
from dataclasses import dataclass

import anyio

from agentd.kernel import waiting
from agentd.kernel.beneath import closing
from agentd.sessions.pipes import Ends
from agentd.sessions.session import Session
from agentd.sessions.starter import Started

MAX_OUTPUT = 8 * 2**20
SMALL_OUTPUT = 64 * 1024
"""To collect more of a stream than this takes one of the person's `Started.large_outputs`."""


@dataclass(frozen=True)
class Output:
    stdout: bytes
    stderr: bytes
    truncated: bool

    @property
    def is_large(self) -> bool:
        return len(self.stdout) + len(self.stderr) > SMALL_OUTPUT

    def texts(self) -> tuple[str, str]:
        return self.stdout.decode(errors="replace"), self.stderr.decode(errors="replace")


@dataclass(frozen=True)
class Captured(Output):
    session: Session

    @property
    def exit_code(self) -> int | None:
        return self.session.record.exit_code


async def capture(
    started: Started, stdin: bytes = b"", most: int = MAX_OUTPUT, *, until: ExitStack | None = None
) -> Captured:
    """Feed a session that runs on pipes, and wait for its end. Cancelling this ends it.

    While the person has too many large outputs in memory, the program blocks on its pipe. This one
    counts among them until it is returned, or with `until`, until that is closed.
    """
    assert started.ends, "a terminal session has no pipes"
    with ExitStack() as held, closing(started.ends.lifeline):
        stdin = started.stdin + stdin
        output = await collect(started.ends, stdin, started.large_outputs, until or held, most)
        await started.session.ended()
    return Captured(output.stdout, output.stderr, output.truncated, started.session)


async def collect(
    ends: Ends,
    stdin: bytes,
    large_outputs: anyio.Semaphore | None,
    until: ExitStack,
    most: int = MAX_OUTPUT,
) -> Output:
    """Write the input, read both outputs to their ends, and close those three pipes."""
    to_stdin, from_stdout, from_stderr = ends.stdio
    collector = _Collector(most, large_outputs, until)
    stdout, stderr = bytearray(), bytearray()
    with closing(from_stdout), closing(from_stderr):
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(collector.collect, from_stdout, stdout)
            tasks.start_soon(collector.collect, from_stderr, stderr)
            with closing(to_stdin), suppress(BrokenPipeError):
                os.set_blocking(to_stdin, False)
                await waiting.write(to_stdin, stdin)
    truncated = max(len(stdout), len(stderr)) > most
    del stdout[most:], stderr[most:]
    return Output(bytes(stdout), bytes(stderr), truncated)


class _Collector:
    def __init__(self, most: int, large_outputs: anyio.Semaphore | None, until: ExitStack) -> None:
        self._most = most
        self._yet_to_acquire = large_outputs
        self._until = until
        self._lock = anyio.Lock()

    async def collect(self, pipe: int, into: bytearray) -> None:
        os.set_blocking(pipe, False)
        while data := await waiting.read(pipe):
            if len(into) <= self._most:
                into += data
                if len(into) > SMALL_OUTPUT and self._yet_to_acquire:
                    await self._acquire()

    async def _acquire(self) -> None:
        """Once for both streams, or commands that each have half of what they need would hang."""
        async with self._lock:
            if semaphore := self._yet_to_acquire:
                await semaphore.acquire()
                self._until.callback(semaphore.release)
                self._yet_to_acquire = None
