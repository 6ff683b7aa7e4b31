"""Process 1 of a session: build the view, start the program behind its walls, and wait for it.

When init exits the kernel ends every other process in its pid namespace; where it has none, init
ends them itself. It stays outside the program's Landlock domain, so the program can neither trace
it nor forge what it records.
"""

import errno
import json
import os
import resource
import select
import signal
import socket
import time
from contextlib import suppress
from typing import NoReturn

from agentd.confine import jobs, view
from agentd.confine.plan import Access, Bind, Device, Plan
from agentd.errors import Invalid
from agentd.kernel import landlock, mounts, namespaces, privileges, processes, seccomp
from agentd.kernel.beneath import AT_FDCWD, RESOLVE_NO_SYMLINKS, openat2

STOP = signal.SIGPWR
"""Asks init to tell every process in the session to end."""

KILL = signal.SIGALRM
"""Asks an init that has no pid namespace to kill every process in the session."""

FORWARDED = frozenset(
    (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2)
)
STATUS_SIZE = 128

_HANDLED = (*FORWARDED, STOP, KILL, signal.SIGCHLD)
_USUAL_OPEN_FILES = 1024
_RIGHTS = {
    Access.LIST: landlock.READ_DIR,
    Access.READ: landlock.READ_DIR | landlock.READ_FILE | landlock.EXECUTE,
    Access.WRITE: landlock.EVERYTHING & ~(landlock.MAKE_CHAR | landlock.MAKE_BLOCK),
}


def run(job: jobs.Run) -> NoReturn:
    # Process 1 never sees a signal that it has no handler for, unless the signal is blocked.
    signal.pthread_sigmask(signal.SIG_BLOCK, _HANDLED)
    for tasks in job.join:
        os.write(tasks, b"0")
    if job.plan.namespaces:
        _enter_view(job)
        privileges.empty_bounding_set()
    else:
        processes.adopt_orphans()

    program = os.fork()
    if program == 0:
        _start_program(job)
    privileges.become(job.plan.user.uid, job.plan.user.gid)
    processes.close_all_but(job.status, *([] if job.lifeline is None else [job.lifeline]))
    code = _wait_for(program, job.lifeline)
    if not job.plan.namespaces:
        processes.kill_descendants()
    status = json.dumps({"exit_code": code, "at": time.time()})
    os.pwrite(job.status, status.ljust(STATUS_SIZE).encode(), 0)
    os._exit(code)


def _enter_view(job: jobs.Run) -> None:
    namespaces.unshare(namespaces.CLONE_NEWNS | namespaces.CLONE_NEWCGROUP)
    socket.sethostname(job.plan.hostname)
    os.umask(0)
    trees = view.detach_sources(job.plan.steps, job.id_maps)
    root = view.stage()
    view.View(root, job.plan.user, ours=root).apply(job.plan.steps, trees)
    mounts.restrict(root, mounts.MOUNT_ATTR_RDONLY, recursive=False)
    mounts.pivot_root(root)


def _start_program(job: jobs.Run) -> NoReturn:
    plan = job.plan
    os.setsid()
    if job.stdio:
        processes.renumber(job.stdio)
    else:
        console = os.open(plan.console, os.O_RDWR | os.O_NOCTTY)
        processes.take_terminal(console)
        processes.renumber([console] * 3)
    rules = _open_rules(plan)
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)

    privileges.become(plan.user.uid, plan.user.gid)
    try:
        os.chdir(plan.cwd)
    except OSError as error:
        cause = f"the session cannot enter {plan.cwd}: {error.strerror}"
        raise Invalid("bad_cwd", cause, "start it from another folder of the project") from error
    landlock.restrict(rules)
    for program in job.filters:
        seccomp.load(program)

    resource.setrlimit(resource.RLIMIT_NOFILE, (min(_USUAL_OPEN_FILES, most), most))
    os.umask(0o022)
    processes.reset_signals()
    try:
        os.execvpe(plan.argv[0], list(plan.argv), plan.environment)
    except OSError as error:
        os.write(2, os.fsencode(f"agentd: cannot run {plan.argv[0]}: {error.strerror}\n"))
        os._exit(127 if error.errno == errno.ENOENT else 126)


def _open_rules(plan: Plan) -> list[tuple[int, int]]:
    if not plan.namespaces:
        return [
            (step.source.descriptor, _RIGHTS[step.access])
            for step in plan.steps
            if isinstance(step, Bind | Device)
        ]
    rules = []
    for path, access in plan.landlock_rules():
        with suppress(FileNotFoundError):  # a later step has covered it
            handle = openat2(AT_FDCWD, path, os.O_PATH, resolve=RESOLVE_NO_SYMLINKS)
            rules.append((handle, _RIGHTS[access]))
    return rules


def _wait_for(program: int, lifeline: int | None) -> int:
    """Reap orphans and pass signals on until the program ends. Returns its status, as a shell's."""
    signals, wakeup = os.pipe2(os.O_NONBLOCK)
    signal.set_wakeup_fd(wakeup, warn_on_full_buffer=False)
    for handled in _HANDLED:
        signal.signal(handled, lambda *_: None)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, _HANDLED)
    poller = select.poll()
    poller.register(signals, select.POLLIN)
    if lifeline is not None:
        poller.register(lifeline, select.POLLHUP)

    while (code := _reap(program)) is None:
        for descriptor, _ in poller.poll():
            if descriptor == lifeline:
                return 128 + signal.SIGKILL
            for number in os.read(signals, 64):
                if number == KILL:
                    return 128 + signal.SIGKILL
                _pass_on(number, program)
    return code


def _pass_on(number: int, program: int) -> None:
    with suppress(ProcessLookupError):
        if number == STOP:
            # An interactive shell ignores TERM, and a stopped job hears nothing until CONT.
            for farewell in (signal.SIGTERM, signal.SIGHUP, signal.SIGCONT):
                os.kill(-1 if os.getpid() == 1 else -program, farewell)
        elif number in FORWARDED:
            os.killpg(program, number)


def _reap(program: int) -> int | None:
    while True:
        pid, status = os.waitpid(-1, os.WNOHANG | os.WUNTRACED)
        if pid == 0:
            return None
        if pid != program:
            continue
        if os.WIFSTOPPED(status):
            os.killpg(program, signal.SIGCONT)  # there is no shell above it to type `fg` into
            continue
        code = os.waitstatus_to_exitcode(status)
        return code if code >= 0 else 128 - code
