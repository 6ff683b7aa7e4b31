"""The spawner: a session's own process that starts further commands in it, for `shell` and `cp`.

No process can join a Landlock domain. One that enforced the same rules would get a domain of its
own, from which it could neither see, signal nor trace the session's processes. So the program's
process forks the spawner once it is confined, and each command inherits every wall from there.

The supervisor connects, and sends one message with a lifeline, a status pipe and the stdio:

- `run` with `argv`, and if the stdio is a pty, the variables that describe that `terminal`;
- `pack` with a `path`, or `unpack` with a `path` and a `name` (`kernel.archive`).

The answer has the command's pidfd, or an `errno`. Each byte on the lifeline is a signal for the
command's process group, and closing it ends the group. The status pipe gets the exit status.

A spawner outlives upgrades of agentd, so all this must keep its meaning.
"""

import errno
import gc
import os
import select
import signal
import socket
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from typing import NoReturn

from agentd.confine.plan import Plan
from agentd.kernel import archive, channel, namespaces, privileges, processes
from agentd.kernel.beneath import closing
from agentd.kernel.syscall import prctl
from agentd.protocol.signals import FORWARDED
from agentd.protocol.text import one_line

MAX_COMMANDS = 128
"""At a time. Each takes three of the spawner's 1,024 descriptors."""

_ALL_SIGNALS = signal.valid_signals()


def fork(listener: int, plan: Plan, clone_call: int) -> int:
    """Start the spawner as init's child, where no `wait` of the program's finds it. Its pidfd."""
    # So that the session cannot trace it, see it in /proc or end it with TERM. `execute` undoes it.
    prctl(privileges.PR_SET_DUMPABLE, 0)
    signal.pthread_sigmask(signal.SIG_BLOCK, _ALL_SIGNALS)
    if pid := namespaces.fork_sibling(clone_call):
        return processes.pidfd_open(pid)
    try:
        os.setsid()
        processes.renumber([listener] * 3)
        processes.close_all_but(0, 1, 2)
        os.chdir("/")
        gc.freeze()  # so that a collection leaves alone the pages that we share with the launcher
        gc.enable()
        _Spawner(socket.socket(fileno=0), plan).run()
    finally:
        os._exit(125)


def execute(argv: Sequence[str], environment: Mapping[str, str]) -> NoReturn:
    processes.reset_signals()
    try:
        os.execvpe(argv[0], list(argv), environment)
    except OSError as error:
        _exit(127 if error.errno == errno.ENOENT else 126, f"cannot run {argv[0]}", error)


@dataclass
class _Command:
    pid: int
    pidfd: int
    lifeline: int
    status: int
    hang_up: signal.Signals


class _Spawner:
    def __init__(self, listener: socket.socket, plan: Plan) -> None:
        self._listener = listener
        self._plan = plan
        self._by_pidfd: dict[int, _Command] = {}
        self._by_lifeline: dict[int, _Command] = {}

    def run(self) -> NoReturn:
        while True:
            waited_for = [self._listener.fileno(), *self._by_pidfd, *self._by_lifeline]
            # One at a time: handling an event may close a descriptor that the next one names.
            ready = select.select(waited_for, [], [])[0][-1]
            if ready in self._by_pidfd:
                self._reap(self._by_pidfd.pop(ready))
            elif ready in self._by_lifeline:
                self._signal(self._by_lifeline[ready])
            else:
                with suppress(EOFError, OSError), self._listener.accept()[0] as supervisor:
                    self._serve(supervisor)

    def _serve(self, supervisor: socket.socket) -> None:
        request, fds = channel.receive(supervisor)
        with ExitStack() as received:
            lifeline, status, *stdio = (received.enter_context(closing(each)) for each in fds)
            if processes.has_exited(supervisor.fileno()):  # it has given up waiting for us
                return
            try:
                if len(self._by_pidfd) >= MAX_COMMANDS:
                    raise OSError(errno.EMFILE, "too many commands")
                pid, pidfd = namespaces.fork()
            except OSError as error:
                channel.send(supervisor, {"errno": error.errno})
                return
            if pid == 0:
                _become(request, stdio, self._plan)
            # A shell passes HUP on to its jobs. A copy blocks it, and clears up at its pipe's end.
            on_pipes = request["do"] == "run" and "terminal" not in request
            hang_up = signal.SIGKILL if on_pipes else signal.SIGHUP
            command = _Command(pid, pidfd, os.dup(lifeline), os.dup(status), hang_up)
            self._by_pidfd[pidfd] = self._by_lifeline[command.lifeline] = command
        channel.send(supervisor, {}, [pidfd])

    def _signal(self, command: _Command) -> None:
        if received := os.read(command.lifeline, 64):
            numbers = [number for number in received if number in FORWARDED]
        else:
            del self._by_lifeline[command.lifeline]
            numbers = [command.hang_up, signal.SIGCONT]
        for number in numbers:
            try:
                os.killpg(command.pid, number)
            except ProcessLookupError:  # it has yet to make its group
                processes.send_signal(command.pidfd, number)

    def _reap(self, command: _Command) -> None:
        code = processes.exit_status(os.waitpid(command.pid, 0)[1])
        with suppress(BrokenPipeError):
            os.write(command.status, b"%d\n" % code)
        self._by_lifeline.pop(command.lifeline, None)
        for descriptor in (command.pidfd, command.lifeline, command.status):
            os.close(descriptor)


def _become(request: channel.Message, stdio: Sequence[int], plan: Plan) -> NoReturn:
    try:
        os.setsid()
        processes.renumber(stdio)
        environment = plan.environment
        if "terminal" in request:
            environment = {**request["terminal"], **environment}
            processes.take_terminal(0)
            # The pty has no other name that the session may open, and /dev/stderr needs one.
            processes.renumber([os.open("/dev/tty", os.O_RDWR)] * 3)
        processes.close_all_but(0, 1, 2)
        try:
            os.chdir(plan.cwd)
        except OSError as error:
            _exit(125, f"cannot enter {plan.cwd}", error)
        if request["do"] == "run":
            execute(request["argv"] or [environment["SHELL"]], environment)
        _copy(request, environment["HOME"])
    except OSError as error:
        _exit(125, "cannot start the command", error)
    finally:
        os._exit(125)


def _copy(request: channel.Message, home: str) -> NoReturn:
    """Standard error gets a line for each thing that was not copied, after the others close."""
    first, slash, rest = request["path"].partition("/")
    path = (home if first == "~" else first) + slash + rest or "."
    if request["do"] == "pack":
        with open(1, "wb") as stream:
            problems = archive.pack(path, stream)
    else:
        with open(0, "rb") as stream:
            problems = archive.unpack(stream, path, request["name"])
    with open(2, "wb") as errors:
        errors.writelines(f"{one_line(problem)}\n".encode() for problem in problems)
    os._exit(1 if problems else 0)


def _exit(code: int, doing: str, error: OSError) -> NoReturn:
    os.write(2, f"agentd: {one_line(doing)}: {error.strerror}\n".encode())
    os._exit(code)
