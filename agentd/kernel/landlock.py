"""Landlock: a thread gives up, for good, all file access but what its rules name."""

import os
import stat
import struct
from collections.abc import Iterable

from agentd.kernel.beneath import closing
from agentd.kernel.syscall import Call, syscall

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

SCOPE_ABSTRACT_UNIX_SOCKET = 1 << 0
SCOPE_SIGNAL = 1 << 1
SCOPES_SINCE = 6

_RIGHT_SINCE = {REFER: 2, TRUNCATE: 3, IOCTL_DEV: 5, RESOLVE_UNIX: 9}
_FILE_RIGHTS = EXECUTE | WRITE_FILE | READ_FILE | TRUNCATE | IOCTL_DEV | RESOLVE_UNIX
_CREATE_RULESET_VERSION = 1
_RULE_PATH_BENEATH = 1


def abi() -> int:
    """The kernel's Landlock version, or 0 where it has none or it is switched off."""
    try:
        return syscall(Call.landlock_create_ruleset, None, 0, _CREATE_RULESET_VERSION)
    except OSError:
        return 0


def governs(right: int) -> bool:
    return abi() >= _RIGHT_SINCE.get(right, 1)


def restrict(rules: Iterable[tuple[int, int]]) -> None:
    """Enforce (descriptor, rights) rules, handling every right that this kernel knows."""
    version = abi()
    handled = EVERYTHING - sum(right for right, since in _RIGHT_SINCE.items() if version < since)
    scopes = SCOPE_ABSTRACT_UNIX_SOCKET | SCOPE_SIGNAL if version >= SCOPES_SINCE else 0
    attributes = struct.pack("QQQ", handled, 0, scopes)
    with closing(syscall(Call.landlock_create_ruleset, attributes, len(attributes), 0)) as ruleset:
        for descriptor, rights in rules:
            applicable = handled
            if not stat.S_ISDIR(os.fstat(descriptor).st_mode):
                applicable &= _FILE_RIGHTS
            if rights & applicable:
                rule = struct.pack("=Qi", rights & applicable, descriptor)
                syscall(Call.landlock_add_rule, ruleset, _RULE_PATH_BENEATH, rule, 0)
        syscall(Call.landlock_restrict_self, ruleset, 0)
