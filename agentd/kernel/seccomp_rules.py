"""Compiling seccomp filters with libseccomp, and the filter of agentd's own helper processes."""

import errno
import fcntl
import socket
import termios
from importlib import resources

import pyseccomp
from pyseccomp import ERRNO, MASKED_EQ, Arg, SyscallFilter

from agentd.kernel import files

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

_CLONE_THREAD = 0x10000
_CTL_OPTIMIZE = 8
_BINARY_TREE = 2


def for_helper(*, network: bool = False, unix_sockets: bool = False) -> bytes:
    """For a helper process. It can make only the kinds of socket that are asked for."""
    rules = new_filter(ERRNO(errno.ENOSYS))
    for name in listed(__package__, "helper_syscalls.txt"):
        add(rules, pyseccomp.ALLOW, name)
    add(rules, pyseccomp.ALLOW, "clone", has(0, _CLONE_THREAD))
    window_size = termios.TIOCGWINSZ, termios.TIOCSWINSZ
    for request in (termios.FIONBIO, termios.FIONREAD, termios.FIOCLEX, *window_size):
        add(rules, pyseccomp.ALLOW, "ioctl", Arg(1, MASKED_EQ, 0xFFFFFFFF, request))
    # Not F_SETOWN, by which it could signal any process of its uid.
    for command in (
        fcntl.F_GETFD,
        fcntl.F_SETFD,
        fcntl.F_GETFL,
        fcntl.F_SETFL,
        fcntl.F_DUPFD_CLOEXEC,
    ):
        add(rules, pyseccomp.ALLOW, "fcntl", Arg(1, MASKED_EQ, 0xFFFFFFFF, command))
    if network or unix_sockets:
        add(rules, pyseccomp.ALLOW, "connect")
    if unix_sockets:
        add(rules, pyseccomp.ALLOW, "socket", Arg(0, pyseccomp.EQ, socket.AF_UNIX))
        # Not of datagrams, which could be sent to any address.
        add(rules, pyseccomp.ALLOW, "socketpair", Arg(1, MASKED_EQ, 0xF, socket.SOCK_STREAM))
    if network:
        add(rules, pyseccomp.ALLOW, "bind")
        for family in (socket.AF_INET, socket.AF_INET6):
            add(rules, pyseccomp.ALLOW, "socket", Arg(0, pyseccomp.EQ, family))
        route = Arg(0, pyseccomp.EQ, socket.AF_NETLINK), Arg(2, pyseccomp.EQ, socket.NETLINK_ROUTE)
        add(rules, pyseccomp.ALLOW, "socket", *route)
    return export(rules)


def listed(package: str, file: str) -> list[str]:
    lines = resources.files(package).joinpath(file).read_text().splitlines()
    return [name for line in lines for name in line.partition("#")[0].split()]


def new_filter(default: int) -> SyscallFilter:
    rules = SyscallFilter(default)
    rules.set_attr(pyseccomp.Attr.ACT_BADARCH, ERRNO(errno.ENOSYS))
    rules.set_attr(_CTL_OPTIMIZE, _BINARY_TREE)
    return rules


def has(index: int, bit: int) -> Arg:
    return Arg(index, MASKED_EQ, bit, bit)


def number_of(name: str) -> int:
    return _BY_NUMBER.get(name) or int(pyseccomp.resolve_syscall(pyseccomp.Arch.NATIVE, name))


def add(rules: SyscallFilter, action: int, name: str, *conditions: Arg) -> None:
    if (number := number_of(name)) >= 0:  # negative: this architecture has no such call
        rules.add_rule(action, number, *conditions)


def export(rules: SyscallFilter) -> bytes:
    with open(files.memfd_create("filter"), "w+b") as file:
        rules.export_bpf(file)
        file.seek(0)
        return file.read()
