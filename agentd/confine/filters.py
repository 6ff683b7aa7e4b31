"""The seccomp filters, compiled once with libseccomp.

A session has two. The first allows calls by name, and answers all others with ENOSYS, as an
older kernel would: bpf, io_uring, keyrings, mounts, and whatever is added to Linux next. The second
refuses some arguments of allowed calls. The kernel applies the stricter answer.

The first also notifies init of two calls; `openat2` says why.

The gateway and the bridge have one filter each, with a far shorter list.
"""

import errno
import fcntl
import functools
import os
import socket
import stat
import termios
from importlib import resources

import pyseccomp
from pyseccomp import ERRNO, MASKED_EQ, Arg, SyscallFilter

from agentd.confine.plan import Plan
from agentd.confine.requests import Filters
from agentd.kernel import files, landlock, namespaces, seccomp

# Calls that are newer than some libseccomp that we support. The numbers hold on every architecture.
_BY_NUMBER = {
    "openat2": 437,
    "landlock_create_ruleset": 444,
    "landlock_add_rule": 445,
    "landlock_restrict_self": 446,
    "futex_waitv": 449,
    "cachestat": 451,
    "fchmodat2": 452,
    "map_shadow_stack": 453,
    "futex_wake": 454,
    "futex_wait": 455,
    "futex_requeue": 456,
    "mseal": 462,
}

_NOTIFIED = ("openat2", "landlock_restrict_self")

# Where each call has its mode. mkdir is absent because the kernel drops these bits there.
_MODE_ARGUMENT = {
    "chmod": 1,
    "fchmod": 1,
    "fchmodat": 2,
    "fchmodat2": 2,
    "creat": 1,
    "mknod": 1,
    "mknodat": 2,
}
_OPEN_FLAGS_ARGUMENT = {"open": 1, "openat": 2}
_CREATING = (os.O_CREAT, os.O_TMPFILE & ~os.O_DIRECTORY)

# Not all of the others respect network namespaces: AF_VSOCK reaches the hypervisor from any.
_SOCKET_FAMILIES = (socket.AF_UNIX, socket.AF_INET, socket.AF_INET6, socket.AF_NETLINK)

_CLONE_THREAD = 0x10000
_CTL_OPTIMIZE = 8
_BINARY_TREE = 2


def for_plan(plan: Plan) -> Filters:
    # With neither a view nor Landlock in the way, any of the host's sockets would do, ours too.
    unix_sockets = plan.namespaces or landlock.governs(landlock.RESOLVE_UNIX)
    refusals = _refusals(plan.forbidden_modes, unix_sockets, plan.namespaces)
    calls = _number("seccomp"), _number("clone")
    return Filters(_allowlist(_NOTIFIED), _allowlist(()), refusals, *calls)


def for_helper(*, network: bool = False, unix_sockets: bool = False) -> bytes:
    """For a helper process. Only with `network` can it make a socket."""
    rules = _new_filter(ERRNO(errno.ENOSYS))
    for name in _listed("helper_syscalls.txt"):
        _add(rules, pyseccomp.ALLOW, name)
    _add(rules, pyseccomp.ALLOW, "clone", _has(0, _CLONE_THREAD))
    window_size = termios.TIOCGWINSZ, termios.TIOCSWINSZ
    for request in (termios.FIONBIO, termios.FIONREAD, termios.FIOCLEX, *window_size):
        _add(rules, pyseccomp.ALLOW, "ioctl", Arg(1, MASKED_EQ, 0xFFFFFFFF, request))
    # Not F_SETOWN, by which it could signal any process of its uid.
    for command in (
        fcntl.F_GETFD,
        fcntl.F_SETFD,
        fcntl.F_GETFL,
        fcntl.F_SETFL,
        fcntl.F_DUPFD_CLOEXEC,
    ):
        _add(rules, pyseccomp.ALLOW, "fcntl", Arg(1, MASKED_EQ, 0xFFFFFFFF, command))
    if network:
        for name in ("connect", "bind"):
            _add(rules, pyseccomp.ALLOW, name)
        for family in (socket.AF_INET, socket.AF_INET6, *[socket.AF_UNIX] * unix_sockets):
            _add(rules, pyseccomp.ALLOW, "socket", Arg(0, pyseccomp.EQ, family))
        route = Arg(0, pyseccomp.EQ, socket.AF_NETLINK), Arg(2, pyseccomp.EQ, socket.NETLINK_ROUTE)
        _add(rules, pyseccomp.ALLOW, "socket", *route)
    return _export(rules)


@functools.cache
def _allowlist(notified: tuple[str, ...]) -> bytes:
    rules = _new_filter(ERRNO(errno.ENOSYS))
    for name in _listed("syscalls.txt"):
        if name not in notified:
            _add(rules, pyseccomp.ALLOW, name)
    for name in notified:
        _add(rules, pyseccomp.NOTIFY, name)
    return _export(rules)


@functools.cache
def _refusals(forbidden_modes: int, unix_sockets: bool, own_pids: bool) -> bytes:
    rules = _new_filter(pyseccomp.ALLOW)
    refuse = ERRNO(errno.EPERM)
    # Through an id-mapped mount, a setuid file would be the folder's owner's on the host.
    for bit in filter(None, (forbidden_modes & stat.S_ISUID, forbidden_modes & stat.S_ISGID)):
        for name, index in _MODE_ARGUMENT.items():
            _add(rules, refuse, name, _has(index, bit))
        for name, index in _OPEN_FLAGS_ARGUMENT.items():
            for flag in _CREATING:
                _add(rules, refuse, name, _has(index, flag), _has(index + 1, bit))
    # Of two listeners the later one is asked, and it could let openat2 proceed. The kernel gives
    # this same answer, but only for as long as init's listener is open.
    _add(rules, ERRNO(errno.EBUSY), "seccomp", _has(1, seccomp.SECCOMP_FILTER_FLAG_NEW_LISTENER))
    # Every other kind of namespace takes a capability, which only a user namespace would give.
    # clone3 keeps its flags where no filter can read them, so it is not on the allowlist.
    for name in ("clone", "unshare"):
        _add(rules, refuse, name, _has(0, namespaces.CLONE_NEWUSER))
    # The kernel ignores the upper half of the request, so the filter has to as well.
    for request in (termios.TIOCSTI, termios.TIOCLINUX):
        _add(rules, refuse, "ioctl", Arg(1, MASKED_EQ, 0xFFFFFFFF, request))
    # Landlock does not govern another process's limits, and init has the session's uid. With too
    # few descriptors it could not end the session. Without a pid namespace, any pid is at risk.
    others = Arg(0, MASKED_EQ, 0xFFFFFFFF, 1) if own_pids else Arg(0, pyseccomp.NE, 0)
    _add(rules, refuse, "prlimit64", others, Arg(2, pyseccomp.NE, 0))
    unsupported = ERRNO(errno.EAFNOSUPPORT)
    highest = max(_SOCKET_FAMILIES)
    for name in ("socket", "socketpair"):
        _add(rules, unsupported, name, Arg(0, pyseccomp.GT, highest))
        for family in set(range(highest)).difference(_SOCKET_FAMILIES):
            _add(rules, unsupported, name, Arg(0, pyseccomp.EQ, family))
    if not unix_sockets:
        _add(rules, refuse, "socket", Arg(0, pyseccomp.EQ, socket.AF_UNIX))
        for kind in (socket.SOCK_DGRAM, socket.SOCK_RAW):  # these can be sent to any address
            _add(rules, refuse, "socketpair", Arg(1, MASKED_EQ, 0xF, kind))
    return _export(rules)


def _listed(file: str) -> list[str]:
    lines = resources.files(__package__).joinpath(file).read_text().splitlines()
    return [name for line in lines for name in line.partition("#")[0].split()]


def _new_filter(default: int) -> SyscallFilter:
    rules = SyscallFilter(default)
    rules.set_attr(pyseccomp.Attr.ACT_BADARCH, ERRNO(errno.ENOSYS))
    rules.set_attr(_CTL_OPTIMIZE, _BINARY_TREE)
    return rules


def _has(index: int, bit: int) -> Arg:
    return Arg(index, MASKED_EQ, bit, bit)


def _number(name: str) -> int:
    return _BY_NUMBER.get(name) or int(pyseccomp.resolve_syscall(pyseccomp.Arch.NATIVE, name))


def _add(rules: SyscallFilter, action: int, name: str, *conditions: Arg) -> None:
    if (number := _number(name)) >= 0:  # negative: this architecture has no such call
        rules.add_rule(action, number, *conditions)


def _export(rules: SyscallFilter) -> bytes:
    with open(files.memfd_create("filter"), "w+b") as file:
        rules.export_bpf(file)
        file.seek(0)
        return file.read()
