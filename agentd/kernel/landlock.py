"""Landlock: a thread gives up, for good, all file access but what its rules name."""

import os
import stat
import struct
import weakref
from collections.abc import Collection

from agentd.kernel.beneath import closing
from agentd.kernel.syscall import Syscall, syscall

EXECUTE = 1 << 0
WRITE_FILE = 1 << 1
READ_FILE = 1 << 2
READ_DIR = 1 << 3
MAKE_CHAR = 1 << 6
MAKE_BLOCK = 1 << 11
REFER = 1 << 13
TRUNCATE = 1 << 14
IOCTL_DEV = 1 << 15
RESOLVE_UNIX = 1 << 16
EVERYTHING = (1 << 17) - 1

BIND_TCP = 1 << 0
CONNECT_TCP = 1 << 1
TCP_SINCE = 4

SCOPE_ABSTRACT_UNIX_SOCKET = 1 << 0
SCOPE_SIGNAL = 1 << 1
SCOPES_SINCE = 6

_RIGHT_SINCE = {REFER: 2, TRUNCATE: 3, IOCTL_DEV: 5, RESOLVE_UNIX: 9}
_FILE_RIGHTS = EXECUTE | WRITE_FILE | READ_FILE | TRUNCATE | IOCTL_DEV | RESOLVE_UNIX
_CREATE_RULESET_VERSION = 1
_RULE_PATH_BENEATH = 1
_RULE_NET_PORT = 2


def abi() -> int:
    """The kernel's Landlock version, or 0 where it has none or it is switched off."""
    try:
        return syscall(Syscall.landlock_create_ruleset, None, 0, _CREATE_RULESET_VERSION)
    except OSError:
        return 0


def governs(right: int) -> bool:
    return abi() >= _RIGHT_SINCE.get(right, 1)


class Ruleset:
    """Rules for every right that this kernel knows. After a fork, both add to the same set."""

    def __init__(self, *, tcp: bool = False) -> None:
        """With `tcp`, binding and connecting are given up too."""
        version = abi()
        unknown = sum(right for right, since in _RIGHT_SINCE.items() if version < since)
        scopes = SCOPE_ABSTRACT_UNIX_SOCKET | SCOPE_SIGNAL if version >= SCOPES_SINCE else 0
        self._handled = EVERYTHING - unknown
        self._network = BIND_TCP | CONNECT_TCP if tcp and version >= TCP_SINCE else 0
        attributes = struct.pack("QQQ", self._handled, self._network, scopes)
        self._descriptor = syscall(Syscall.landlock_create_ruleset, attributes, len(attributes), 0)

    def fileno(self) -> int:
        return self._descriptor

    def allow(self, beneath: int, rights: int) -> None:
        rights &= self._handled
        if not stat.S_ISDIR(os.fstat(beneath).st_mode):
            rights &= _FILE_RIGHTS
        if rights:
            rule = struct.pack("=Qi", rights, beneath)
            syscall(Syscall.landlock_add_rule, self._descriptor, _RULE_PATH_BENEATH, rule, 0)

    def enforce(self) -> None:
        enforce(self._descriptor)


class PortRuleset:
    """Closes some TCP ports, and nothing else. Whoever holds its descriptor can open them again.

    Landlock can only allow, and only one port in a rule. So it is slow to make: reuse it.
    """

    def __init__(self, closed: Collection[int]) -> None:
        tcp = BIND_TCP | CONNECT_TCP
        attributes = struct.pack("QQ", REFER, tcp)
        self.descriptor = syscall(Syscall.landlock_create_ruleset, attributes, len(attributes), 0)
        weakref.finalize(self, os.close, self.descriptor)
        # Any ruleset forbids a rename between folders, unless it has a rule that allows it.
        with closing(os.open("/", os.O_PATH)) as root:
            self._add(_RULE_PATH_BENEATH, struct.pack("=Qi", REFER, root))
        for port in set(range(2**16)).difference(closed):
            self._add(_RULE_NET_PORT, struct.pack("QQ", tcp, port))

    def _add(self, kind: int, rule: bytes) -> None:
        syscall(Syscall.landlock_add_rule, self.descriptor, kind, rule, 0)


def enforce(ruleset: int) -> None:
    syscall(Syscall.landlock_restrict_self, ruleset, 0)
