"""Which agents a session's person has. Every start asks, so it takes few system calls."""

import glob
import os
from collections.abc import Sequence

from agentd.agents import installs
from agentd.agents.managed import Copies
from agentd.agents.profile import Profile
from agentd.people import accounts
from agentd.sessions.start import Start


def agents(start: Start, profiles: Sequence[Profile], copies: Copies) -> list[Profile]:
    """The session's own, and each that has a managed copy or a command where we would look.

    Whether the command would be fit to run doesn't matter: the person may run it themselves.
    """
    login_uid = start.caller.login_uid
    login = None if login_uid is None else accounts.by_uid(login_uid)
    homes = [str(start.home), *([login.home] if login and login.home else [])]
    places = {*installs.USUAL_PLACES, *(p for one in profiles for p in one.install.places)}
    folders = {*start.request.search_path, *installs.SYSTEM_FOLDERS}
    for home in filter(os.path.isdir, homes):
        folders.update(f"{home}/{place}" for place in places)
        if os.access(f"{home}/.nvm", os.F_OK):
            folders.update(glob.glob(f"{glob.escape(home)}/.nvm/versions/node/v*/bin"))
    existing = [folder for folder in folders if os.access(folder, os.F_OK)]

    def is_installed(profile: Profile) -> bool:
        if any(os.access(f"{folder}/{profile.command}", os.X_OK) for folder in existing):
            return True
        return copies.current(profile.name) is not None

    return [start.profile, *(one for one in profiles if one.command and is_installed(one))]
