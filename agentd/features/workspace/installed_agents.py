"""Which agents a session's person has. Every start asks, so it takes few system calls."""

import functools
import time
from collections.abc import Iterable, Sequence

from agentd.agents import installs
from agentd.agents.managed import ManagedInstalls
from agentd.agents.profile import Profile
from agentd.kernel import paths
from agentd.people import accounts
from agentd.sessions.start import StartContext, Workspace

# A younger folder could change again within the same tick of its file system's clock.
_SETTLED_AFTER = 1.0


def agents(
    ctx: StartContext, ws: Workspace, profiles: Sequence[Profile], copies: ManagedInstalls
) -> list[Profile]:
    """The session's own, and each that has a managed copy or a command where we would look.

    Whether the command would be fit to run doesn't matter: the person may run it themselves.
    """
    login_uid = ctx.caller.with_login().login_uid
    login = None if login_uid is None else accounts.by_uid(login_uid)
    homes = [str(ws.home), *([login.home] if login and login.home else [])]
    places = {*installs.USUAL_PLACES, *(p for one in profiles for p in one.install.places)}
    folders = {*ctx.request.search_path, *installs.SYSTEM_FOLDERS}
    for home in filter(paths.status, homes):
        folders.update(f"{home}/{place}" for place in places)
        folders.update(installs.nvm_folders(home))
    commands = _among(folders, frozenset(one.command for one in profiles if one.command))
    installed = (p for p in profiles if p.command in commands or copies.current(p.name))
    return [ctx.profile, *installed]


def _among(folders: Iterable[str], names: frozenset[str]) -> set[str]:
    """Which of these names any of the folders has."""
    found: set[str] = set()
    for folder in folders:
        if info := paths.status(folder):
            is_settled = info.st_ctime < time.time() - _SETTLED_AFTER
            look = _look_once if is_settled else _look
            found.update(look(folder, names, (info.st_ino, info.st_ctime_ns)))
    return found


def _look(folder: str, names: frozenset[str], version: object) -> tuple[str, ...]:
    return tuple(name for name in names if paths.status(f"{folder}/{name}", follow=False))


_look_once = functools.lru_cache(maxsize=1024)(_look)
