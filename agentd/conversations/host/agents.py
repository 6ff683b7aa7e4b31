"""Reading and writing one agent's pipes. Whatever goes wrong there ends that agent and no other."""

import math
import os
import traceback
from collections.abc import AsyncIterator
from contextlib import suppress
from dataclasses import dataclass, replace

import anyio
import anyio.lowlevel

from agentd.conversations import messages
from agentd.conversations.host.acp import AcpClient, Fault
from agentd.conversations.host.masking import Mask
from agentd.conversations.host.outbox import Outbox
from agentd.conversations.messages import Closed
from agentd.kernel import waiting

MAX_LINE = 16 * 2**20
MAX_OUTPUT = 8 * 2**20
"""Of a headless turn. The rest is dropped."""
MAX_UNREAD = 64 * 2**20
"""Of what we write to an agent. The largest prompt fits."""
READY_TIMEOUT = 180.0

_ERRORS_KEPT = 64 * 1024
_LAST_WORDS_TIMEOUT = 1.0


@dataclass(frozen=True)
class Pipes:
    stdin: int
    stdout: int
    stderr: int
    lifeline: int
    """The session ends when this is closed."""


class HostedAgent:
    def __init__(self, pipes: Pipes, outbox: Outbox) -> None:
        self.outbox = outbox
        self._pipes = pipes
        self._unclosed = set(vars(pipes).values())
        self._errors = bytearray()
        self._errors_dropped = 0
        self._errors_ended = anyio.Event()
        self._wanted = anyio.CancelScope()

    async def run(self) -> None:
        with self._wanted:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(self._write)
                tasks.start_soon(self._read_errors)
                closed = await self._read_to_the_end()
                with anyio.move_on_after(0 if closed.fault else _LAST_WORDS_TIMEOUT):
                    await self._errors_ended.wait()
                tasks.cancel_scope.cancel()
            self._report_end(self._with_errors(closed))
            if not closed.fault:  # it may not have exited yet, and its status counts
                await anyio.sleep_forever()
        for pipe in self._unclosed:
            os.close(pipe)

    def forget(self) -> None:
        self._wanted.cancel()

    async def _read(self) -> Closed:
        raise NotImplementedError

    async def _write(self) -> None:
        raise NotImplementedError

    def _report_end(self, closed: Closed) -> None:
        self.outbox.add(closed)

    def _with_errors(self, closed: Closed) -> Closed:
        stderr = self._errors.decode(errors="replace")
        return replace(closed, stderr=stderr, stderr_dropped=self._errors_dropped)

    async def _read_to_the_end(self) -> Closed:
        try:
            return await self._read()
        except Fault as fault:
            return Closed(fault=str(fault))
        except Exception as error:
            traceback.print_exc()
            return Closed(fault=f"agentd failed to read its output: {type(error).__name__}")

    async def _read_errors(self) -> None:
        while data := await waiting.read(self._pipes.stderr):
            self._errors += data
            self._errors_dropped += max(len(self._errors) - _ERRORS_KEPT, 0)
            del self._errors[:-_ERRORS_KEPT]
        self._errors_ended.set()


class HeadlessAgent(HostedAgent):
    def __init__(self, pipes: Pipes, outbox: Outbox, stdin: str) -> None:
        super().__init__(pipes, outbox)
        self._stdin = stdin
        self._output = bytearray()
        self._size = 0

    def written(self) -> Closed:
        stdout, dropped = self._output.decode(errors="replace"), self._size - len(self._output)
        return self._with_errors(Closed(stdout=stdout, stdout_dropped=dropped))

    async def _write(self) -> None:
        with suppress(BrokenPipeError):
            await waiting.write(self._pipes.stdin, self._stdin.encode())
        self._unclosed.remove(self._pipes.stdin)
        os.close(self._pipes.stdin)

    async def _read(self) -> Closed:
        while data := await waiting.read(self._pipes.stdout):
            self._output += data[: MAX_OUTPUT - len(self._output)]
            self._size += len(data)
        return self.written()


class AcpAgent(HostedAgent):
    def __init__(self, pipes: Pipes, outbox: Outbox, opening: messages.OpenAcp) -> None:
        super().__init__(pipes, outbox)
        self._mask = Mask(opening.secrets)
        self._to_agent, self._unwritten = anyio.create_memory_object_stream[bytes](math.inf)
        self._unread = 0
        self._client = AcpClient(opening, self._mask, self._send, outbox.add)
        self._is_closed = False

    def execute(self, command: messages.Command) -> None:
        match command:
            case _ if self._is_closed:
                pass
            case messages.Prompt():
                self._client.prompt(command)
            case messages.CancelTurn():
                self._client.cancel(command.turn)
            case messages.Respond():
                self._client.respond(command)

    def _send(self, data: bytes) -> None:
        self._unread += len(data)
        self._to_agent.send_nowait(data)

    async def _write(self) -> None:
        with suppress(BrokenPipeError):
            async for data in self._unwritten:
                await waiting.write(self._pipes.stdin, data)
                self._unread -= len(data)

    async def _read(self) -> Closed:
        with anyio.move_on_after(READY_TIMEOUT) as starting:
            async for line in _lines(self._pipes.stdout):
                self._client.feed(line)
                if self._unread > MAX_UNREAD:
                    raise Fault(f"it has left over {MAX_UNREAD // 2**20} MiB of its input unread")
                if self._client.is_ready:
                    starting.deadline = math.inf
                await anyio.lowlevel.checkpoint()
                await self.outbox.room()
            return Closed()
        raise Fault(f"it was not ready after {READY_TIMEOUT:g} s")

    def _report_end(self, closed: Closed) -> None:
        self._is_closed = True
        self._client.flush()
        self.outbox.add(replace(closed, stderr=self._mask.whole(closed.stderr)))


async def _lines(pipe: int) -> AsyncIterator[bytes]:
    unfinished = bytearray()
    while data := await waiting.read(pipe):
        *ends, rest = data.split(b"\n")
        for end in ends:
            yield bytes(unfinished + end)
            unfinished.clear()
        unfinished += rest
        if len(unfinished) > MAX_LINE:
            raise Fault(f"it wrote a line of over {MAX_LINE // 2**20} MiB")
