"""Version numbers as programs print them, and what a profile says about each."""

import re

from agentd.agents.profile import MajorVersion, Profile
from agentd.errors import Conflict

_VERSION = re.compile(r"[0-9]{1,9}(?:\.[0-9]{1,9})+")


def version_in(output: str) -> str | None:
    found = _VERSION.search(output)
    return found[0] if found else None


def at_least(version: str, minimum: str) -> bool:
    return _numbers(version) >= _numbers(minimum)


def table_for(profile: Profile, version: str | None) -> MajorVersion | None:
    """The profile's table for this major version, or else for the nearest older one."""
    older = [major for major in profile.versions if version and major <= _numbers(version)[0]]
    return profile.versions[max(older)] if older else None


def require_login_file(profile: Profile, version: str | None) -> None:
    if (major := table_for(profile, version)) and not major.login:
        cause = f"{profile.name} {version} keeps logins where agentd cannot read or lend them"
        remedy = "sign in from inside a session, or give it a key with `agentctl secret set`"
        raise Conflict("login_unsupported", cause, remedy)


def warning(profile: Profile, version: str | None) -> str | None:
    if not (version and profile.versions) or _numbers(version)[0] in profile.versions:
        return None
    known = " and ".join(f"{major}.x" for major in sorted(profile.versions))
    return (
        f"this is {profile.name} {version}, and its profile knows only {known}: states, `send`,"
        " `resume` and the list of files that need trust may not fit it"
    )


def _numbers(version: str) -> list[int]:
    return [int(part) for part in version.split(".")]
