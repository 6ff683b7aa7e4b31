"""The host's accounts. They are only ever read."""

import configparser
import grp
import os
import pwd
import socket
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from agentd.errors import NotFound
from agentd.kernel import ids, paths
from agentd.kernel.beneath import closing, read_handle

_SIXTEEN_BIT_MINUS_ONE = 65535
_GIT_CONFIGS = (".gitconfig", ".config/git/config")


@dataclass(frozen=True)
class UnixAccount:
    name: str
    uid: int
    home: str | None = None
    full_name: str = ""


def by_uid(uid: int) -> UnixAccount:
    """Also works for a uid with no passwd entry, as in containers and some directory services."""
    try:
        return _account(pwd.getpwuid(uid))
    except KeyError:
        return UnixAccount(str(uid), uid)


def choose(name: str, login: str | None) -> UnixAccount | None:
    """The account that `login` names; none for ""; by default the ordinary one called `name`."""
    if login == "":
        return None
    if login and login.isdecimal() and len(login) <= 10 and int(login) < 2**32 - 1:
        return by_uid(int(login))
    try:
        account = _account(pwd.getpwnam(login or name))
    except KeyError:
        if login is None:
            return None
        cause = f"this host has no account called {login!r}"
        raise NotFound("no_such_login", cause, "give an existing account's name or uid") from None
    return account if login or account.uid in ids.ORDINARY else None


def _account(entry: pwd.struct_passwd) -> UnixAccount:
    return UnixAccount(entry.pw_name, entry.pw_uid, entry.pw_dir, entry.pw_gecos.partition(",")[0])


def in_use(number: int) -> bool:
    """Whether the host has a user or a group with this id, or reserves it."""
    for look_up in (pwd.getpwuid, grp.getgrgid):
        with suppress(KeyError):
            look_up(number)
            return True
    return number == _SIXTEEN_BIT_MINUS_ONE


def subordinate_ranges() -> list[range]:
    """The ids that the host has delegated to its users' containers."""
    ranges = []
    for file in (Path("/etc/subuid"), Path("/etc/subgid")):
        for line in file.read_text().splitlines() if file.exists() else ():
            with suppress(ValueError):
                _, first, count = line.split(":")
                ranges.append(range(int(first), int(first) + int(count)))
    return ranges


def git_identity(name: str, account: UnixAccount | None) -> tuple[str, str]:
    """The name and email that the account commits under, or else ones made up from `name`."""
    found = configparser.ConfigParser(
        strict=False, interpolation=None, allow_no_value=True, inline_comment_prefixes="#;"
    )
    if account and account.home:
        for file in reversed(_GIT_CONFIGS):
            with suppress(OSError, ValueError, configparser.Error):
                lines = _read_own(account, f"{account.home}/{file}").splitlines()
                found.read_file(line.strip() for line in lines)
    user = {
        key: (found.get("user", key, fallback="") or "").strip('"') for key in ("name", "email")
    }
    full_name = user["name"] or (account and account.full_name) or name
    return full_name, user["email"] or f"{name}@{socket.gethostname()}"


def _read_own(account: UnixAccount, path: str) -> str:
    # Links are followed, as dotfile managers make them. The account must own the target.
    with closing(paths.open_path(path)) as handle:
        if os.fstat(handle).st_uid != account.uid:
            raise PermissionError(path)
        return read_handle(handle, 2**16).decode("utf-8-sig")
