"""What the daemon keeps on the host: its folders, its settings and its uids."""

import os
import pwd
import shutil
import stat
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

import agentd
from agentd.features.doctor.findings import fail, ok, warn
from agentd.kernel.path_trust import changeable_by_others
from agentd.people import userdb
from agentd.people.slots import Person
from agentd.people.uid_range import UidRange
from agentd.protocol.service import Finding
from agentd.settings import Config

_LOW_SPACE = 256 * 2**20


def folders(config: Config) -> Iterator[Finding]:
    state, runtime = config.settings.state_dir, config.settings.runtime_dir
    # If slots may traverse the state folder, each entry in it must be closed to them too.
    inside = (
        [path for path in state.iterdir() if path != runtime]
        if config.parent_dir_mode & 0o077
        else []
    )
    yield _closed("folders.state", config.parent_dir_mode, [state, *inside])
    yield _closed("folders.sockets", config.parent_dir_mode, [runtime / "people"])
    profiles = config.file.parent / "profiles"
    if folder := _first_changeable(config.file, profiles, *profiles.glob("*.toml")):
        detail = f"others can change the settings or the profiles, through {folder}"
        yield fail("folders.settings", detail, _chown_remedy(folder))
    else:
        yield ok("folders.settings", f"only the daemon's user can change {config.file}")
    if folder := _first_changeable(Path(agentd.__file__), Path(sys.prefix), Path(sys.executable)):
        detail = f"others can change the daemon's own code, through {folder}"
        yield warn("folders.program", detail, "install it with `sudo make install`")


def _closed(check: str, parent_dir_mode: int, paths: list[Path]) -> Finding:
    for path in filter(Path.exists, paths):
        if (mode := stat.S_IMODE(path.stat().st_mode)) & ~parent_dir_mode & 0o077:
            detail = f"{path} is open to other users, with mode {mode:o}"
            return fail(check, detail, f"run `chmod {mode & parent_dir_mode:o} {path}`")
        if folder := changeable_by_others(path):
            return fail(
                check, f"others can replace {path}, through {folder}", _chown_remedy(folder)
            )
    return ok(check, f"what agentd keeps in {os.path.commonpath(paths)} is closed to other users")


def _first_changeable(*paths: Path) -> Path | None:
    return next(filter(None, map(changeable_by_others, paths)), None)


def _chown_remedy(folder: Path) -> str:
    return f"run `chown {os.geteuid()} {folder}` and `chmod go-w {folder}`, or move elsewhere"


def space(config: Config) -> Finding:
    state = config.settings.state_dir
    free = shutil.disk_usage(state).free
    detail = f"{free // 2**20} MiB are free for {state}"
    if free >= _LOW_SPACE:
        return ok("folders.space", detail)
    return warn("folders.space", detail, "free some space; sessions cannot start on a full disk")


def slots(config: Config, people: Iterable[Person]) -> Iterator[Finding]:
    """The host may have given a slot's uid to an account since we chose it."""
    if config.rootless:
        return
    uids = {person.uid: person for person in people}
    accounts = {uid: _account_name(uid) for uid in (*uids, config.settings.slots.gateway_uid)}
    taken = [
        f"{name} ({uid})"
        for uid, name in accounts.items()
        if name and (uid not in uids or name not in userdb.names_for(uids[uid]))
    ]
    if taken:
        detail = f"the host has accounts with uids of agentd's: {', '.join(taken)}"
        yield fail("slots.uids", detail, "give those accounts other uids with `usermod --uid`")
    else:
        yield ok("slots.uids", "no account of the host shares a uid with a slot")
    if config.settings.userdb_dir and not all(accounts[uid] for uid in uids):
        remedy = "install libnss-systemd, and list `systemd` for passwd and group in nsswitch.conf"
        yield warn("slots.names", "`ps` and `ls` show slots as numbers", remedy)


def other_daemons(uids: UidRange) -> Iterator[Finding]:
    """Only a warning, since any user of the host could take the lock that this goes by."""
    if shared := uids.overlap():
        which = f"uids {shared[0]} to {shared[-1]}" if len(shared) > 1 else f"uid {shared[0]}"
        detail = f"another agentd on this host also uses {which}, so two people can get one uid"
        remedy = "give each daemon its own slots.first_uid, slots.last_uid and slots.gateway_uid"
        yield warn("slots.range", detail, remedy)


def _account_name(uid: int) -> str | None:
    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:
        return None
