"""The launcher's small jobs. Each runs in a child that exists for nothing else."""

import os
import signal
import socket
from typing import NoReturn

from agentd.confine import requests, view
from agentd.confine.plan import GRANTS, Owner, Unmount
from agentd.kernel import namespaces, privileges, processes
from agentd.kernel.namespaces import CLONE_NEWNET, CLONE_NEWNS, CLONE_NEWUSER, Extent

_ID_COUNT = 2**32 - 1


def make_socket(job: requests.MakeSocket) -> int:
    if job.inside is not None:
        _gain_authority(job.inside)
        namespaces.enter(job.inside, CLONE_NEWNET)
    return socket.socket(job.family, job.kind).detach()


def make_id_map(job: requests.MakeIdMap) -> int:
    pid, pidfd = namespaces.fork(CLONE_NEWUSER)
    if pid == 0:
        signal.pause()
        os._exit(0)
    try:
        uids = [(job.owner.uid, job.user.uid, 1)]
        namespaces.map_ids(pid, uids, _swapping(job.owner.gid, job.user.gid))
        return os.open(f"/proc/{pid}/ns/user", os.O_RDONLY)
    finally:
        processes.send_signal(pidfd, signal.SIGKILL)
        os.waitpid(pid, 0)


def _swapping(one: int, other: int) -> list[Extent]:
    """A map that swaps two ids and keeps the rest.

    The kernel refuses every change to a file whose group is unmapped, and the owner's files need
    not all have the folder's group.
    """
    low, high = sorted((one, other))
    gaps = [(0, low), (low + 1, high), (high + 1, _ID_COUNT)]
    kept = [(start, start, end - start) for start, end in gaps if start < end]
    return [*{(one, other, 1), (other, one, 1)}, *kept]


def amend(job: requests.Amend) -> None:
    """Build in a copy of the view, and mount each finished tree in the real one at a stroke.

    Built in place, a folder would be seen half made, and with nothing in it covered yet.
    """
    _gain_authority(job.inside)
    namespaces.unshare(CLONE_NEWNS)
    os.umask(0)
    trees = view.detach_sources(job.steps, job.id_maps)
    namespaces.enter(job.inside, CLONE_NEWNS)
    live = _view(job.user)
    live.apply([step for step in job.steps if isinstance(step, Unmount)], {})
    namespaces.unshare(CLONE_NEWNS)
    draft = _view(job.user)
    draft.apply([step for step in job.steps if not isinstance(step, Unmount)], trees)
    draft.seal()
    grafts = draft.cut()
    namespaces.enter(job.inside, CLONE_NEWNS)
    live.graft(grafts)


def _view(user: Owner) -> view.View:
    root, grants = (os.open(path, os.O_PATH | os.O_NOFOLLOW) for path in ("/", GRANTS))
    return view.View(root, user, ours=grants)


def _gain_authority(init: int) -> None:
    if os.geteuid() != 0:
        namespaces.enter(init, CLONE_NEWUSER)


def spawn(job: requests.Spawn) -> NoReturn:
    os.setsid()
    if job.cwd is not None:
        os.fchdir(job.cwd)
    processes.renumber(job.fds)
    if job.take_terminal:
        processes.take_terminal(0)
    if job.user:
        privileges.become(job.user.uid, job.user.gid)
    processes.reset_signals()
    os.execve(job.argv[0], list(job.argv), job.environment)
