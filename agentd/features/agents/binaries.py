"""Which copy of a CLI a session runs, and what version that is."""

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import anyio

from agentd.agents import adapters, installs, managed
from agentd.agents.installs import Install
from agentd.agents.managed import ManagedInstall, ManagedInstalls
from agentd.agents.profile import Profile
from agentd.agents.versions import version_in
from agentd.confine.plan import HOME, Access, Bind
from agentd.errors import AgentdError, NotFound
from agentd.features.agents.state import AgentNotes
from agentd.kernel import paths
from agentd.kernel.beneath import FOLDER, closing, openat2
from agentd.people import accounts, toolchains
from agentd.people.callers import Caller
from agentd.projects import tree
from agentd.projects.folders import could_look
from agentd.protocol.sessions import StartSession
from agentd.sessions.capture import capture
from agentd.sessions.grants import Grants
from agentd.sessions.records import Purpose
from agentd.sessions.start import Command, SandboxSpec, StartContext
from agentd.sessions.starter import Starter

_PROBE_TIMEOUT = 30.0
_MAX_FOLDERS = 256
_MAX_VERSIONS = 1000

Binary = ManagedInstall | Install


class AgentBinaries:
    def __init__(self, managed: ManagedInstalls, grants: Grants, starter: Starter) -> None:
        self._managed = managed
        self._grants = grants
        self._starter = starter
        self._versions: dict[tuple[int, ...], str] = {}
        # A probe runs the person's own program, and counts against no cap on sessions.
        self._locks: defaultdict[int, anyio.Lock] = defaultdict(anyio.Lock)

    def find(
        self, profile: Profile, caller: Caller, search_path: Sequence[str], home: Path | None
    ) -> Binary:
        """The managed copy of a CLI or an adapter, or else the caller's own install."""
        own = own_installs(profile, caller, search_path, home)
        if binary := self._managed.current(profile.name) or next(own, None):
            return binary
        remedy = "install it and put it on your PATH, which a program sends as `search_path`"
        if caller.token_id:
            remedy = "install it from inside a session"
        if profile.install.package:
            remedy += f", or have an administrator run `{adapters.install_command(profile.name)}`"
        cause = f"no `{profile.command}` was found"
        if adapters.is_adapter(profile.name):
            agent, package = adapters.agent_of(profile.name), profile.install.package
            cause = f"a conversation with {agent} needs its adapter, and {cause}"
            remedy = remedy.replace("install it", f"install {package or 'it'}", 1)
        raise NotFound(_missing(profile.name), cause, remedy)

    def is_intact(self, copy: ManagedInstall) -> bool:
        return self._managed.path(copy.folder).is_dir()

    def provide(self, ctx: StartContext, spec: SandboxSpec, home: Path) -> Binary:
        binary = self.find(ctx.profile, ctx.caller, ctx.request.search_path, home)
        self.mount(ctx, spec, binary)
        return binary

    def provide_adapter(self, ctx: StartContext, spec: SandboxSpec, home: Path) -> Binary | None:
        """If this is a conversation's session, and its CLI needs one."""
        adapter = adapters.of(ctx.profile) if ctx.purpose is Purpose.CHAT else None
        return self.provide(replace(ctx, profile=adapter), spec, home) if adapter else None

    def mount(self, ctx: StartContext, spec: SandboxSpec, binary: Binary) -> None:
        """Bring the program into the session's view, where its `argv` runs it."""
        if isinstance(binary, ManagedInstall):
            self._mount_managed(ctx, spec, binary)
            return
        name, ctx = os.path.basename(binary.command), replace(ctx, caller=ctx.caller.with_login())
        for path in binary.paths:
            try:
                self._grants.add(ctx, spec, path, Access.READ, f"your install of {name}")
            except AgentdError as error:
                cause = f"{binary.command} cannot be used: {error.cause}"
                other_way = "have a managed copy made with `agentctl agent install`"
                raise type(error)(error.code, cause, f"{error.remedy}; or {other_way}") from error

    async def version(self, ctx: StartContext, binary: Binary, home: Path) -> str | None:
        """A person's own install is asked once, if its profile cares, and never in a dry run."""
        if isinstance(binary, ManagedInstall):
            return binary.version
        if not (ctx.profile.versions or ctx.profile.instructions.since_version):
            return None
        key = _identity(ctx.person.uid, binary, home)
        if key in self._versions or not ctx.live:
            return self._versions.get(key)
        async with self._locks[ctx.person.uid]:
            ctx.live.session.require_not_ended()  # it may have been stopped during the wait
            version = self._versions.get(key) or await self.probe(
                ctx.caller, ctx.profile, binary, home, _PROBE_TIMEOUT
            )
            if len(self._versions) >= _MAX_VERSIONS:
                self._versions.clear()
            if key and version:
                self._versions[key] = version
        return version

    async def probe(
        self, caller: Caller, profile: Profile, binary: Binary, home: Path, timeout: float
    ) -> str | None:
        """Run the program, confined, to ask for its version."""
        request = StartSession(terminal=False, timeout=timeout)
        async with self._starter.starting(caller, request, Purpose.INTERNAL) as (shell, spec):
            ctx = replace(shell, profile=profile)  # not by name: Node's is in no catalog
            self.mount(ctx, spec, binary)
            command = Command([*binary.argv, *profile.install.version_args])
            started = await self._starter.launch_internal(ctx, spec, command, home=home)
        result = await capture(started, most=4096)
        return None if result.exit_code else version_in(result.stdout.decode(errors="replace"))

    def _mount_managed(self, ctx: StartContext, spec: SandboxSpec, copy: ManagedInstall) -> None:
        name, path = copy.name, self._managed.path(copy.folder)
        try:
            source = spec.open(path)
        except (OSError, NotFound):
            cause = f"the managed copy of {name} has gone from {path}"
            remedy = f"an administrator restores it with `{adapters.install_command(name)}`"
            raise NotFound(_missing(name), cause, remedy) from None
        why = f"the managed copy of {name}, {copy.version}"
        spec.steps.append(Bind(managed.mount_point(name), source, Access.READ, why))
        if ctx.live:
            record = ctx.live.session.record
            notes = AgentNotes.of(record)
            if adapters.is_adapter(name):
                replace(notes, adapter_copy=copy.folder).keep_in(record)
            else:
                replace(notes, copy=copy.folder).keep_in(record)


def _missing(name: str) -> str:
    return "adapter_not_installed" if adapters.is_adapter(name) else "agent_not_installed"


def own_installs(
    profile: Profile, caller: Caller, search_path: Sequence[str], home: Path | None
) -> Iterator[Install]:
    """The copies that agentd does not manage, in the order in which they would be chosen."""
    caller = caller.with_login()
    login = accounts.by_uid(caller.login_uid) if caller.login_uid is not None else None
    usual = installs.usual_places(profile, Path(login.home)) if login and login.home else []
    # The daemon can read any folder, so skip those that the caller could not look into.
    given = [
        folder
        for folder in search_path[:_MAX_FOLDERS]
        if folder.isprintable()
        and (caller.admin or could_look(paths.real(f"{folder}/{profile.command}"), caller))
    ]
    # With --as, the PATH is the administrator's.
    folders = [*usual, *given] if caller.acting else [*given, *usual]
    on_the_host = list(installs.find(profile, [*folders, *installs.SYSTEM_FOLDERS]))
    yield from (found for found in on_the_host if not found.command.startswith("/usr/"))
    if home:
        yield from _in_session_home(profile, home)
    yield from (found for found in on_the_host if found.command.startswith("/usr/"))


def _in_session_home(profile: Profile, home: Path) -> list[Install]:
    """Copies installed from inside a session. Their links resolve only there: none is followed."""
    found = []
    with suppress(FileNotFoundError), closing(os.open(home, FOLDER)) as folder:
        node = toolchains.default_node(folder, ".nvm")
        for place in filter(None, (*installs.USUAL_PLACES, node, *profile.install.places)):
            command = f"{place}/{profile.command}"
            with suppress(OSError):
                os.close(openat2(folder, command, os.O_PATH | os.O_NOFOLLOW))
                found.append(Install(f"{HOME}/{command}", (f"{HOME}/{command}",)))
    return found


def _identity(uid: int, install: Install, home: Path) -> tuple[int, ...]:
    """Changes when the program does or, in a session's home, the link to it."""
    if install.command.startswith(f"{HOME}/"):
        with closing(os.open(home, FOLDER)) as folder:
            info = tree.status(folder, install.command.removeprefix(f"{HOME}/"))
    else:
        info = paths.status(install.argv[-1])
    # Its installer may be replacing it just now.
    return (uid, info.st_dev, info.st_ino, info.st_ctime_ns) if info else ()
