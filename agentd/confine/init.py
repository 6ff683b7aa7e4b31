"""Process 1 of a session: apply the base mounts, then wait for the program.

When init exits the kernel ends every other process in its pid namespace; where it has none, init
ends them itself. It stays outside the program's Landlock domain, so the program can neither trace
it nor forge what it records.
"""

import json
import os
import select
import signal
import socket
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import NoReturn

from agentd.confine import openat2, program, requests, view
from agentd.confine.plan import Owner, Step
from agentd.kernel import channel, landlock, mounts, namespaces, privileges, processes
from agentd.kernel.beneath import closing, read_file
from agentd.protocol.signals import FORWARDED

STOP = signal.SIGPWR
"""Asks init to tell every process in the session to end."""

KILL = signal.SIGALRM
"""Asks an init that has no pid namespace to kill every process in the session."""

_HANDLED = (*FORWARDED, STOP, KILL, signal.SIGCHLD)
_P_PIDFD = 3


def run(sandbox: requests.CreateSandbox, connection: socket.socket) -> NoReturn:
    # Process 1 never sees a signal that it has no handler for, unless the signal is blocked.
    signal.pthread_sigmask(signal.SIG_BLOCK, _HANDLED)
    os.umask(0)
    for tasks in sandbox.join:
        with closing(tasks):
            os.write(tasks, b"0")
    if sandbox.namespaces:
        privileges.empty_bounding_set()
        _randomize_pids()
    else:
        processes.adopt_orphans()
    rules = landlock.Ruleset()
    ourselves = processes.pidfd_open(os.getpid())
    from_program, to_init = channel.pair()
    if (child := os.fork()) == 0:
        connection.close()
        program.await_plan(sandbox, ourselves, to_init, rules)
    to_init.close()
    try:
        if sandbox.namespaces:
            namespaces.unshare(namespaces.CLONE_NEWNS | namespaces.CLONE_NEWCGROUP)
            requests.in_child(connection, lambda: _mount_base(sandbox.base_mounts, rules))
        processes.close_all_but(0, 1, 2, connection.fileno(), from_program.fileno(), rules.fileno())
        channel.send(connection, {})
        watch = _await_start(connection)
        if not sandbox.namespaces:  # we may have to kill it, and cannot as long as it is root
            select.select([from_program], [], [])
        privileges.become(watch.user.uid, watch.user.gid)
        proxy = openat2.Proxy(rules, watch.forbidden_modes)
        code = _wait_for(child, watch.lifeline, from_program, proxy)
    finally:
        if not sandbox.namespaces:
            processes.kill_descendants()
    status = json.dumps({"exit_code": code, "at": time.time()})
    os.pwrite(watch.status, status.ljust(requests.STATUS_SIZE).encode(), 0)
    if not processes.has_children():
        with suppress(OSError):  # it is for the supervisor that started us, which may be gone
            channel.send(connection, {"alone": True})
    os._exit(code)


def _randomize_pids() -> None:
    """Start this namespace's pids at a random number.

    Programs name files after their pid, in a home or a project that other sessions share. If every
    session counted from 2, they would overwrite each other's.
    """
    # Any /proc acts on our namespace. Root mounts its own, as its service has /proc/sys read-only.
    with closing(os.open("/proc", os.O_PATH) if os.geteuid() else mounts.create("proc", 0)) as proc:
        pid_max = int(read_file(proc, "sys/kernel/pid_max", 32))
        last_pid = 1 + int.from_bytes(os.urandom(4)) % (pid_max - 1)
        with (
            suppress(OSError),  # a kernel without CONFIG_CHECKPOINT_RESTORE, or a read-only file
            closing(os.open("sys/kernel/ns_last_pid", os.O_WRONLY, dir_fd=proc)) as file,
        ):
            os.write(file, b"%d" % last_pid)


def _mount_base(base_mounts: Sequence[Step], rules: landlock.Ruleset) -> None:
    trees = view.detach_sources(base_mounts, {})
    root = view.stage()
    view.View(root, Owner(os.geteuid(), os.getegid()), ours=root).apply(base_mounts, trees)
    mounts.pivot_root(root)  # this moves init's root and working folder too
    program.allow_in_view(rules, base_mounts)


def _await_start(connection: socket.socket) -> requests.Watch:
    while isinstance(request := requests.receive(connection), requests.MakeSocket):
        try:
            with socket.socket(request.family, request.kind, request.protocol) as made:
                channel.send(connection, {}, [made.fileno()])
        except OSError as error:  # a kernel may lack the protocol, and the sandbox do without it
            channel.send(connection, requests.failure(error))
    assert isinstance(request, requests.Watch)
    return request


def _wait_for(
    child: int, lifeline: int | None, from_program: socket.socket, proxy: openat2.Proxy
) -> int:
    """Reap orphans and pass signals on until the program ends. Returns its status, as a shell's."""
    signals, wakeup = os.pipe2(os.O_NONBLOCK)
    signal.set_wakeup_fd(wakeup, warn_on_full_buffer=False)
    for handled in _HANDLED:
        signal.signal(handled, lambda *_: None)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, _HANDLED)
    poller = select.poll()
    poller.register(signals, select.POLLIN)
    poller.register(from_program, select.POLLIN)
    if lifeline is not None:
        poller.register(lifeline, select.POLLHUP)

    spawner = None
    while (code := _reap(child)) is None:
        for descriptor, events in poller.poll():
            if descriptor == lifeline:
                return 128 + signal.SIGKILL
            if descriptor == signals:
                for number in os.read(signals, 64):
                    if number == KILL:
                        return 128 + signal.SIGKILL
                    _pass_on(number, child)
            elif descriptor == from_program.fileno():
                try:  # it sends its seccomp listener and its spawner, if it has them
                    message, (sent,) = channel.receive(from_program)
                except EOFError:
                    poller.unregister(from_program)
                    continue
                if "spawner" in message:
                    spawner = sent
                else:
                    poller.register(sent, select.POLLIN)
            elif events & select.POLLIN:
                proxy.handle(descriptor)
            else:  # the listener, whose last process has ended
                poller.unregister(descriptor)
    if spawner is not None:  # so that we can tell whether the program has left anything
        processes.send_signal(spawner, signal.SIGKILL)
        with suppress(ChildProcessError):
            os.waitid(_P_PIDFD, spawner, os.WEXITED)
    return code


def _pass_on(number: int, child: int) -> None:
    with suppress(ProcessLookupError):
        if number == STOP:
            # An interactive shell ignores TERM, and a stopped job hears nothing until CONT.
            for each in (signal.SIGTERM, signal.SIGHUP, signal.SIGCONT):
                os.kill(-1 if os.getpid() == 1 else -child, each)
        elif number in FORWARDED:
            os.killpg(child, number)


def _reap(child: int) -> int | None:
    while True:
        pid, status = os.waitpid(-1, os.WNOHANG | os.WUNTRACED)
        if pid == 0:
            return None
        if pid != child:
            continue
        if os.WIFSTOPPED(status):
            os.killpg(child, signal.SIGCONT)  # there is no shell above it to type `fg` into
            continue
        return processes.exit_status(status)
