"""Calls that get into a live session. A `session` is an id or a name."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from io import BufferedReader, BufferedWriter

from agentd.client.connection import Calls, check_relay, route
from agentd.errors import Conflict
from agentd.protocol.shell import CopyDirection, CopyFiles, OpenShell, RunInSession, ShellResult
from agentd.protocol.terminal import Attach
from agentd.protocol.text import one_line

_MAX_PROBLEMS = 64 * 1024


@dataclass(frozen=True)
class Process:
    """A command in a session. The descriptors are yours to close; closing `lifeline` ends it."""

    lifeline: int
    status: int

    def signal(self, number: int) -> None:
        """Signal its process group. BrokenPipeError if it has ended."""
        os.write(self.lifeline, bytes([number]))

    def wait(self) -> int | None:
        """Its exit status, once. None if the session ended first."""
        line = os.read(self.status, 4)
        self.check()
        return int(line) if line else None

    def check(self) -> None:
        """Raise if a lost connection has cut its output short."""
        check_relay(self.status)


@dataclass(frozen=True)
class PipedProcess(Process):
    stdin: int
    stdout: int
    stderr: int


@dataclass(frozen=True)
class TerminalProcess(Process):
    master: int
    """Of a pty that shows it. It reaches end of file when the command ends, or at a detach."""


class ShellCalls(Calls):
    def run(self, session: str, argv: Sequence[str], stdin: str = "") -> ShellResult:
        """Run one command to its end, and collect its output."""
        request = RunInSession(tuple(argv), stdin)
        return self._call(ShellResult, "POST", route("sessions", session, "exec"), request)

    def start_piped(self, session: str, argv: Sequence[str] = ()) -> PipedProcess:
        *stdio, lifeline, status = self._descriptors(session, "shell", OpenShell(tuple(argv)))
        return PipedProcess(lifeline, status, *stdio)

    def start_terminal(
        self, session: str, terminal: Attach, argv: Sequence[str] = ()
    ) -> TerminalProcess:
        request = OpenShell(tuple(argv), terminal)
        master, lifeline, status = self._descriptors(session, "shell", request)
        return TerminalProcess(lifeline, status, master)

    def copy_in(self, session: str, source: str, target: str) -> None:
        """Copy a file or folder of yours to `target` in the session, as `cp -r` would."""
        from agentd.kernel import archive

        if os.path.islink(source):  # a session may have left it there, to be sent your keys
            cause = one_line(f"{source} is a link to {os.readlink(source)}")
            raise Conflict("copy_failed", cause, "if you mean to copy that, name it")
        request = CopyFiles(CopyDirection.IN, target, _name_of(source))
        with self._copying(session, request) as (to_session, _, problems):
            problems.extend(archive.pack(source, to_session))

    def copy_out(self, session: str, source: str, target: str) -> None:
        """Copy the session's `source` to `target` of yours. Nothing lands outside `target`."""
        from agentd.kernel import archive

        request = CopyFiles(CopyDirection.OUT, source)
        with self._copying(session, request) as (_, from_session, problems):
            problems.extend(archive.unpack(from_session, target, _name_of(source)))

    @contextmanager
    def _copying(
        self, session: str, request: CopyFiles
    ) -> Iterator[tuple[BufferedWriter, BufferedReader, list[str]]]:
        stdin, stdout, stderr, lifeline, status = self._descriptors(session, "copy", request)
        problems: list[str] = []
        with open(lifeline, "wb"), open(status, "rb"), open(stderr, "rb") as errors:
            with open(stdin, "wb") as to_session, open(stdout, "rb") as from_session:
                yield to_session, from_session, problems
            lines = errors.read(_MAX_PROBLEMS).decode(errors="replace").splitlines()
            check_relay(stderr)
            problems += (f"{session}:{line}" for line in lines)
            if not problems and Process(lifeline, status).wait() != 0:
                problems.append(f"all of it: {session} has ended, or killed its side of the copy")
        if problems:
            cause = one_line(f"cannot copy {'; '.join(problems)}")
            remedy = "correct that and copy again; `agentctl policy` shows what a session can reach"
            raise Conflict("copy_failed", cause, remedy)

    def _descriptors(self, session: str, action: str, request: object) -> list[int]:
        path = route("sessions", session, action)
        return self._connection.call_with_descriptors(object, "POST", path, request)[1]


def _name_of(source: str) -> str:
    """What a copy is called inside a folder. The session has no say in it."""
    name = os.path.basename(source.rstrip("/"))
    return "." if name in ("", "..") or source.rstrip("/") == "~" else name
