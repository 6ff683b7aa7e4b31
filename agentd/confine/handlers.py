"""Handlers for the launcher's small requests. Each runs in a child process of its own."""

import gc
import importlib
import os
import signal
import socket
from typing import NoReturn

from agentd.confine import requests, view
from agentd.confine.plan import GRANTS, Owner, Unmount
from agentd.kernel import landlock, namespaces, privileges, processes, seccomp
from agentd.kernel.namespaces import CLONE_NEWNET, CLONE_NEWNS, CLONE_NEWUSER, Extent
from agentd.kernel.syscall import prctl

_ID_COUNT = 2**32 - 1


def make_socket(request: requests.MakeSocket) -> int:
    if request.inside is not None:
        _enter_user_namespace(request.inside)
        namespaces.enter(request.inside, CLONE_NEWNET)
    return socket.socket(request.family, request.kind, request.protocol).detach()


def make_id_map(request: requests.MakeIdMap) -> int:
    pid, pidfd = namespaces.fork(CLONE_NEWUSER)
    if pid == 0:
        signal.pause()
        os._exit(0)
    try:
        uids = _swapping(request.owner.uid, request.user.uid)
        namespaces.map_ids(pid, uids, _swapping(request.owner.gid, request.user.gid))
        return os.open(f"/proc/{pid}/ns/user", os.O_RDONLY)
    finally:
        processes.send_signal(pidfd, signal.SIGKILL)
        os.waitpid(pid, 0)


def _swapping(one: int, other: int) -> list[Extent]:
    """A map that swaps two ids and keeps the rest.

    The kernel refuses to write, replace or remove a file whose uid or gid is unmapped, whatever
    its mode says. A folder often holds such files: a colleague's, or an index that root wrote.
    """
    low, high = sorted((one, other))
    gaps = [(0, low), (low + 1, high), (high + 1, _ID_COUNT)]
    kept = [(start, start, end - start) for start, end in gaps if start < end]
    return [*{(one, other, 1), (other, one, 1)}, *kept]


def amend(request: requests.Amend) -> None:
    """Build in a copy of the view, and mount each finished tree in the real one atomically.

    Built in place, a folder would be visible half made, before its guards and masks are mounted.
    """
    _enter_user_namespace(request.inside)
    namespaces.unshare(CLONE_NEWNS)
    os.umask(0)
    trees = view.detach_sources(request.steps, request.id_maps)
    namespaces.enter(request.inside, CLONE_NEWNS)
    live = _view(request.user)
    live.apply([step for step in request.steps if isinstance(step, Unmount)], {})
    namespaces.unshare(CLONE_NEWNS)
    draft = _view(request.user)
    draft.apply([step for step in request.steps if not isinstance(step, Unmount)], trees)
    draft.seal()
    finished = draft.clone_outermost()
    namespaces.enter(request.inside, CLONE_NEWNS)
    live.attach_all(finished)


def _view(user: Owner) -> view.View:
    root, grants = (os.open(path, os.O_PATH | os.O_NOFOLLOW) for path in ("/", GRANTS))
    return view.View(root, user, ours=grants)


def _enter_user_namespace(init: int) -> None:
    if os.geteuid() != 0:
        namespaces.enter(init, CLONE_NEWUSER)


def spawn(request: requests.Spawn) -> NoReturn:
    os.setsid()
    if request.cwd is not None:
        os.fchdir(request.cwd)
    processes.renumber(request.fds)
    if request.take_terminal:
        processes.take_terminal(0)
    if request.user:
        privileges.become(request.user.uid, request.user.gid)
    processes.reset_signals()
    os.execve(request.argv[0], list(request.argv), request.environment)


def serve(request: requests.Serve, connection: socket.socket) -> NoReturn:
    os.setsid()
    main = importlib.import_module(request.module).main
    with open("/proc/self/comm", "wb") as name:
        name.write(request.name.encode())
    gc.freeze()  # so that a collection leaves alone the pages that we share with the launcher
    gc.enable()
    processes.renumber([request.listener])
    processes.close_all_but(0, 1, 2, connection.fileno())
    privileges.become(request.user.uid, request.user.gid)
    prctl(privileges.PR_SET_DUMPABLE, 0)
    landlock.Ruleset().enforce()
    seccomp.load(request.seccomp_filter)
    connection.close()
    main()
    os._exit(0)
