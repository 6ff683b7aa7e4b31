"""Which copy of a CLI a session runs, and what version that is."""

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import anyio

from agentd.agents import installs, managed
from agentd.agents.installs import Install
from agentd.agents.managed import ManagedInstall, ManagedInstalls
from agentd.agents.profile import Profile
from agentd.agents.versions import version_in
from agentd.confine.plan import HOME, Access, Bind
from agentd.errors import AgentdError, NotFound
from agentd.features.agents.state import AgentNotes
from agentd.kernel.beneath import FOLDER, closing, openat2
from agentd.people import accounts, toolchains
from agentd.people.callers import Caller
from agentd.projects.folders import could_look
from agentd.protocol.sessions import StartSession
from agentd.sessions.capture import capture
from agentd.sessions.grants import Grants
from agentd.sessions.records import Purpose
from agentd.sessions.start import Start
from agentd.sessions.starter import Started, Starter

_PROBE_TIMEOUT = 30.0
_MAX_FOLDERS = 256
_MAX_VERSIONS = 1000


class AgentBinaries:
    def __init__(self, copies: ManagedInstalls, grants: Grants, starter: Starter) -> None:
        self._copies = copies
        self._grants = grants
        self._starter = starter
        self._versions: dict[tuple[int, ...], str] = {}
        # A probe runs the person's own program, and counts against no cap on sessions.
        self._turns: defaultdict[int, anyio.Lock] = defaultdict(anyio.Lock)

    async def provide(self, start: Start) -> tuple[str, ...]:
        """Bring the profile's program into the session's view. Returns the start of its argv."""
        if copy := self._copies.current(start.profile.name):
            return self.provide_copy(start, copy)
        return self.provide_install(start, self._own_install(start))

    def provide_copy(self, start: Start, copy: ManagedInstall) -> tuple[str, ...]:
        name = start.profile.name
        try:
            source = start.open(self._copies.path(copy.folder))
        except (OSError, NotFound):
            cause = f"the managed copy of {name} has gone from {self._copies.path(copy.folder)}"
            remedy = f"an administrator restores it with `agentctl agent install {name}`"
            raise NotFound("agent_not_installed", cause, remedy) from None
        if all(step.target != managed.PLACE for step in start.steps):
            why = f"the managed copy of {name}, {copy.version}"
            start.steps.append(Bind(managed.PLACE, source, Access.READ, why))
        if start.session:
            record = start.session.record
            replace(AgentNotes.of(record), copy=copy.folder).keep_in(record)
        return copy.argv

    async def version(self, start: Start) -> str | None:
        """Of the program that `provide` gives. A person's own is asked, confined, once."""
        if copy := self._copies.current(start.profile.name):
            return copy.version
        install = self._own_install(start)
        key = _identity(start, install)
        if key in self._versions or start.session is None:
            return self._versions.get(key)
        async with self._turns[start.person.uid]:
            start.session.require_not_ended()  # its rights may have gone while it queued
            version = self._versions.get(key) or await self._probe(start, install)
            if len(self._versions) >= _MAX_VERSIONS:
                self._versions.clear()
            if key and version:
                self._versions[key] = version
        return version

    async def _probe(self, asker: Start, install: Install) -> str | None:
        async def adjust(start: Start) -> None:
            start.home = asker.home
            program = self.provide_install(start, install)
            start.argv = [*program, *start.profile.install.version_args]

        request = StartSession(agent=asker.profile.name, terminal=False, timeout=_PROBE_TIMEOUT)
        started = await self._starter.start(asker.caller, request, Purpose.INTERNAL, after=adjust)
        return await version_told(started)

    def _own_install(self, start: Start) -> Install:
        profile = start.profile
        found = own_installs(profile, start.caller, start.request.search_path, start.home)
        if install := next(found, None):
            return install
        remedy = "install it and put it on your PATH"
        if profile.install.package:
            remedy += f", or have an administrator run `agentctl agent install {profile.name}`"
        raise NotFound("agent_not_installed", f"no `{profile.command}` was found", remedy)

    def provide_install(self, start: Start, install: Install) -> tuple[str, ...]:
        name = os.path.basename(install.command)
        for path in install.paths:
            try:
                self._grants.add(start, path, Access.READ, f"your install of {name}")
            except AgentdError as error:
                cause = f"{install.command} cannot be used: {error.cause}"
                remedy = (
                    f"{error.remedy}; or have a managed copy made with `agentctl agent install`"
                )
                raise type(error)(error.code, cause, remedy) from error
        return install.argv


async def version_told(started: Started) -> str | None:
    """What a program that was asked for its version answers, unless it fails."""
    result = await capture(started, most=4096)
    return None if result.exit_code else version_in(result.stdout.decode(errors="replace"))


def own_installs(
    profile: Profile, caller: Caller, search_path: Sequence[str], home: Path | None
) -> Iterator[Install]:
    """The copies that agentd does not manage, in the order in which they would be chosen."""
    login = accounts.by_uid(caller.login_uid) if caller.login_uid is not None else None
    usual = installs.usual_places(profile, Path(login.home)) if login and login.home else []
    # The daemon can look anywhere, and must not tell a caller what lies where they cannot.
    given = [
        folder
        for folder in search_path[:_MAX_FOLDERS]
        if folder.isprintable()
        and (caller.admin or could_look(os.path.realpath(f"{folder}/{profile.command}"), caller))
    ]
    # With --as, the PATH is the administrator's.
    folders = [*usual, *given] if caller.acting else [*given, *usual]
    on_the_host = list(installs.find(profile, [*folders, *installs.SYSTEM_FOLDERS]))
    yield from (found for found in on_the_host if not found.command.startswith("/usr/"))
    if home:
        yield from _in_session_home(profile, home)
    yield from (found for found in on_the_host if found.command.startswith("/usr/"))


def _in_session_home(profile: Profile, home: Path) -> list[Install]:
    """Installed from inside a session. Its links make sense only there, so none is followed."""
    found = []
    with suppress(FileNotFoundError), closing(os.open(home, FOLDER)) as folder:
        node = toolchains.default_node(folder, ".nvm")
        for place in filter(None, (*installs.USUAL_PLACES, node, *profile.install.places)):
            command = f"{place}/{profile.command}"
            with suppress(OSError):
                os.close(openat2(folder, command, os.O_PATH | os.O_NOFOLLOW))
                found.append(Install(f"{HOME}/{command}", (f"{HOME}/{command}",)))
    return found


def _identity(start: Start, install: Install) -> tuple[int, ...]:
    """Changes when the program does. Empty for one that only a session can look at."""
    if not install.command.startswith(HOME):
        with suppress(OSError):  # its installer may be replacing it just now
            info = os.stat(install.argv[-1])
            return start.person.uid, info.st_dev, info.st_ino, info.st_ctime_ns
    return ()
