"""A session's seccomp filters, compiled once with libseccomp.

A session has two. The first allows calls by name, and answers all others with ENOSYS, as an
older kernel would: bpf, io_uring, keyrings, mounts, and whatever is added to Linux next. The second
refuses some arguments of allowed calls. The kernel applies the stricter answer.

The first also notifies init of two calls; `openat2` says why.
"""

import errno
import functools
import os
import socket
import stat
import termios

import pyseccomp
from pyseccomp import ERRNO, MASKED_EQ, Arg

from agentd.confine.plan import Plan
from agentd.confine.requests import Filters
from agentd.kernel import landlock, namespaces, seccomp
from agentd.kernel.seccomp_rules import add, export, has, listed, new_filter, number_of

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
_IPPROTO_SMC, _IPPROTO_MPTCP = 256, 262


def for_plan(plan: Plan) -> Filters:
    # With neither a view nor Landlock in the way, any of the host's sockets would do, ours too.
    unix_sockets = plan.namespaces or landlock.governs(landlock.RESOLVE_UNIX)
    refusals = _refusals(
        plan.forbidden_modes, unix_sockets, plan.namespaces, bool(plan.closed_ports)
    )
    calls = number_of("seccomp"), number_of("clone")
    return Filters(_allowlist(_NOTIFIED), _allowlist(()), refusals, *calls)


@functools.cache
def _allowlist(notified: tuple[str, ...]) -> bytes:
    rules = new_filter(ERRNO(errno.ENOSYS))
    for name in listed(__package__, "syscalls.txt"):
        if name not in notified:
            add(rules, pyseccomp.ALLOW, name)
    for name in notified:
        add(rules, pyseccomp.NOTIFY, name)
    return export(rules)


@functools.cache
def _refusals(
    forbidden_modes: int, unix_sockets: bool, has_namespaces: bool, closes_ports: bool
) -> bytes:
    rules = new_filter(pyseccomp.ALLOW)
    refuse = ERRNO(errno.EPERM)
    # Through an id-mapped mount, a setuid file would be the folder's owner's on the host.
    for bit in filter(None, (forbidden_modes & stat.S_ISUID, forbidden_modes & stat.S_ISGID)):
        for name, index in _MODE_ARGUMENT.items():
            add(rules, refuse, name, has(index, bit))
        for name, index in _OPEN_FLAGS_ARGUMENT.items():
            for flag in _CREATING:
                add(rules, refuse, name, has(index, flag), has(index + 1, bit))
    # Of two listeners the later one is asked, and it could let openat2 proceed. The kernel gives
    # this same answer, but only for as long as init's listener is open.
    add(rules, ERRNO(errno.EBUSY), "seccomp", has(1, seccomp.SECCOMP_FILTER_FLAG_NEW_LISTENER))
    # Every other kind of namespace takes a capability, which only a user namespace would give.
    # clone3 keeps its flags where no filter can read them, so it is not on the allowlist.
    for name in ("clone", "unshare"):
        add(rules, refuse, name, has(0, namespaces.CLONE_NEWUSER))
    # The kernel ignores the upper half of the request, so the filter has to as well.
    for request in (termios.TIOCSTI, termios.TIOCLINUX):
        add(rules, refuse, "ioctl", Arg(1, MASKED_EQ, 0xFFFFFFFF, request))
    # Landlock does not govern another process's limits, and init has the session's uid. With too
    # few descriptors it could not end the session. Without a pid namespace, any pid is at risk.
    others = Arg(0, MASKED_EQ, 0xFFFFFFFF, 1) if has_namespaces else Arg(0, pyseccomp.NE, 0)
    add(rules, refuse, "prlimit64", others, Arg(2, pyseccomp.NE, 0))
    unsupported = ERRNO(errno.EAFNOSUPPORT)
    highest = max(_SOCKET_FAMILIES)
    for name in ("socket", "socketpair"):
        add(rules, unsupported, name, Arg(0, pyseccomp.GT, highest))
        for family in set(range(highest)).difference(_SOCKET_FAMILIES):
            add(rules, unsupported, name, Arg(0, pyseccomp.EQ, family))
    if closes_ports:  # Landlock's rules for ports miss these ways to speak TCP.
        for protocol in (_IPPROTO_SMC, _IPPROTO_MPTCP):
            add(
                rules,
                ERRNO(errno.EPROTONOSUPPORT),
                "socket",
                Arg(2, MASKED_EQ, 0xFFFFFFFF, protocol),
            )
        for name, index in {"sendto": 3, "sendmsg": 2, "sendmmsg": 3}.items():
            add(rules, ERRNO(errno.EOPNOTSUPP), name, has(index, socket.MSG_FASTOPEN))
    if not unix_sockets:
        add(rules, refuse, "socket", Arg(0, pyseccomp.EQ, socket.AF_UNIX))
        for kind in (socket.SOCK_DGRAM, socket.SOCK_RAW):  # these can be sent to any address
            add(rules, refuse, "socketpair", Arg(1, MASKED_EQ, 0xF, kind))
    return export(rules)
