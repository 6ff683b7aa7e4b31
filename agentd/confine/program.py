"""The process that becomes a session's program: it finishes the view and confines itself.

Init forks it ahead of the request. Until its plan comes it stays in the host's mount namespace,
so that it finds the plan's folders as they are then.
"""

import errno
import os
import resource
import socket
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import NoReturn

from agentd.confine import requests, spawner, view
from agentd.confine.plan import Access, Bind, Device, Step, landlock_rules
from agentd.errors import Invalid
from agentd.kernel import channel, landlock, mounts, namespaces, oom, privileges, processes, seccomp
from agentd.kernel.beneath import AT_FDCWD, RESOLVE_NO_SYMLINKS, openat2

_USUAL_OPEN_FILES = 1024
_RIGHTS = {
    Access.LIST: landlock.READ_DIR,
    Access.READ: landlock.READ_DIR | landlock.READ_FILE | landlock.EXECUTE,
    Access.WRITE: landlock.EVERYTHING & ~(landlock.MAKE_CHAR | landlock.MAKE_BLOCK),
}


def await_plan(
    sandbox: requests.CreateSandbox, init: int, to_init: socket.socket, rules: landlock.Ruleset
) -> NoReturn:
    """Wait for the plan. Executing its program closes the connection, which reports success."""
    connection = socket.socket(fileno=sandbox.for_program)
    with requests.reporting(connection):
        oom.volunteer()
        request = requests.receive(connection)
        assert isinstance(request, requests.Run)
        os.pwrite(request.status, requests.LAUNCHED, requests.STATUS_SIZE)
        os.close(request.status)
        if request.plan.namespaces:
            namespaces.unshare(namespaces.CLONE_NEWCGROUP)
            finish = partial(_finish_view, request, sandbox.base_mounts, init, rules)
            if request.spawner is None:
                finish()
            else:  # the spawner would keep every page that this writes to
                requests.in_child(connection, finish)
                namespaces.enter(init, namespaces.CLONE_NEWNS)
        else:
            for step in request.plan.steps:
                if isinstance(step, Bind | Device):
                    rules.allow(step.source.descriptor, _RIGHTS[step.access])
        _take_stdio(request)
        _execute(request, rules, to_init)


def allow_in_view(rules: landlock.Ruleset, steps: Sequence[Step]) -> None:
    for path, access in landlock_rules(steps):
        with suppress(FileNotFoundError):  # a later mount hides it
            handle = openat2(AT_FDCWD, path, os.O_PATH, resolve=RESOLVE_NO_SYMLINKS)
            rules.allow(handle, _RIGHTS[access])


def _finish_view(
    request: requests.Run, base_mounts: Sequence[Step], init: int, rules: landlock.Ruleset
) -> None:
    plan = request.plan
    namespaces.unshare(namespaces.CLONE_NEWNS)
    socket.sethostname(plan.hostname)
    trees = view.detach_sources(plan.steps, request.id_maps)
    namespaces.enter(init, namespaces.CLONE_NEWNS)
    root = os.open("/", os.O_PATH)
    building = view.View(root, plan.user, ours=root)
    building.resume_after(base_mounts)
    building.apply(plan.steps, trees)
    building.seal()
    mounts.restrict(root, mounts.MOUNT_ATTR_RDONLY, recursive=False)
    allow_in_view(rules, plan.steps)


def _take_stdio(request: requests.Run) -> None:
    os.setsid()
    if request.stdio:
        processes.renumber(request.stdio)
    else:
        console = os.open(request.plan.console, os.O_RDWR | os.O_NOCTTY)
        processes.take_terminal(console)
        processes.renumber([console] * 3)


def _load_filters(filters: requests.Filters, to_init: socket.socket) -> None:
    try:
        listener = seccomp.load_with_listener(filters.allowlist, filters.seccomp_call)
        channel.send(to_init, {}, [listener])
    except OSError as error:
        # A process can have one listener, and a container around the daemon may have taken it.
        if error.errno != errno.EBUSY:
            raise
        seccomp.load(filters.allowlist_without_listener)
    seccomp.load(filters.refusals)


def _execute(request: requests.Run, rules: landlock.Ruleset, to_init: socket.socket) -> NoReturn:
    plan = request.plan
    _, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    privileges.become(plan.user.uid, plan.user.gid)
    try:
        os.chdir(plan.cwd)
    except OSError as error:
        cause = f"the session cannot enter {plan.cwd}: {error.strerror}"
        raise Invalid("bad_cwd", cause, "start it from another folder of the project") from error
    rules.enforce()
    if request.port_rules is not None:
        landlock.enforce(request.port_rules)
        os.close(request.port_rules)
    _load_filters(request.filters, to_init)

    resource.setrlimit(resource.RLIMIT_NOFILE, (min(_USUAL_OPEN_FILES, hard_limit), hard_limit))
    os.umask(0o022)
    if request.spawner is not None:
        pidfd = spawner.fork(request.spawner, plan, request.filters.clone_call)
        channel.send(to_init, {"spawner": True}, [pidfd])
    spawner.execute(plan.argv, plan.environment)
