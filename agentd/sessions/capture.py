"""Running a confined command to its end, with its output collected."""

import os
from contextlib import suppress
from dataclasses import dataclass

import anyio

from agentd.kernel import waiting
from agentd.kernel.beneath import closing
from agentd.sessions.session import Session
from agentd.sessions.starter import Started

MAX_OUTPUT = 8 * 2**20


@dataclass(frozen=True)
class Captured:
    session: Session
    stdout: bytes
    stderr: bytes
    truncated: bool

    @property
    def exit_code(self) -> int | None:
        return self.session.record.exit_code


async def capture(started: Started, stdin: bytes = b"", most: int = MAX_OUTPUT) -> Captured:
    """Feed a session that runs on pipes, and wait for its end. Cancelling this ends it."""
    assert started.ends, "a terminal session has no pipes"
    to_stdin, from_stdout, from_stderr = started.ends.stdio
    stdout, stderr = bytearray(), bytearray()
    with closing(started.ends.lifeline), closing(from_stdout), closing(from_stderr):
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(_collect, from_stdout, stdout, most)
            tasks.start_soon(_collect, from_stderr, stderr, most)
            with closing(to_stdin), suppress(BrokenPipeError):
                os.set_blocking(to_stdin, False)
                await waiting.write(to_stdin, started.stdin + stdin)
        await started.session.ended()
    truncated = max(len(stdout), len(stderr)) > most
    return Captured(started.session, bytes(stdout[:most]), bytes(stderr[:most]), truncated)


async def _collect(pipe: int, into: bytearray, most: int) -> None:
    os.set_blocking(pipe, False)
    while data := await waiting.read(pipe):
        if len(into) <= most:
            into += data
