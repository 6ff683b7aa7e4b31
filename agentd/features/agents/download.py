"""Fetching a CLI with npm, in a session that can write only the new copy's folder."""

import json
import os
import platform
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from agentd.agents import adapters, installs
from agentd.agents.documents import filled
from agentd.agents.managed import ManagedInstall, ManagedInstalls, mount_point
from agentd.agents.profile import Profile
from agentd.agents.versions import at_least, table_for, version_in
from agentd.confine.plan import Access, Bind
from agentd.errors import Unavailable
from agentd.features.agents.binaries import AgentBinaries
from agentd.features.agents.check import AgentChecker
from agentd.features.network.egress import Egress
from agentd.features.network.forwards import Forwards
from agentd.kernel.beneath import FOLDER, closing, openat2, read_file
from agentd.kernel.folders import converge
from agentd.people.callers import Caller
from agentd.protocol.agents import InstallAgent
from agentd.protocol.sessions import StartSession
from agentd.sessions.capture import capture
from agentd.sessions.records import Purpose
from agentd.sessions.start import Command
from agentd.sessions.starter import Starter

_ARCH = {"x86_64": "x64", "aarch64": "arm64"}.get(platform.machine(), platform.machine())
_NODE_PACKAGE = f"node-linux-{_ARCH}"
_NODE = Profile(name="node", command="node")
_NODE_VERSION = "24.16.0"
_NPM_FLAGS = ("--ignore-scripts", "--no-audit", "--no-fund", "--save-exact", "--loglevel=error")
_PREFIX = "/agent/program"
_AUTHORITIES = ("/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt")
_TIMEOUT = 1800.0
_REQUEST = StartSession(terminal=False, timeout=_TIMEOUT)


@dataclass(frozen=True)
class Downloader:
    copies: ManagedInstalls
    binaries: AgentBinaries
    checker: AgentChecker
    starter: Starter
    egress: Egress
    forwards: Forwards

    async def fetch(
        self, caller: Caller, profile: Profile, request: InstallAgent
    ) -> ManagedInstall:
        profile = _for_version(profile, request.version)
        person, package = caller.require_person(), profile.install.package
        folder, top = self.copies.new_folder(profile.name), mount_point(profile.name)
        path = converge(self.copies.path(folder), 0o755, (person.uid, person.gid))
        await self._install(caller, profile.name, folder, f"{package}@{request.version}", request)
        with closing(os.open(path, FOLDER)) as copy:
            version, script = _read_manifest(copy, profile)
            if native := _native_program(copy, profile):
                return ManagedInstall(folder, version, (f"{top}/{native}",))
        node = await self._system_node(caller, profile.install.node or "18")
        if node is None:
            its_own = f"{_NODE_PACKAGE}@{_NODE_VERSION}"
            await self._install(caller, profile.name, folder, its_own, request)
            node = f"{top}/node_modules/{_NODE_PACKAGE}/bin/node"
        return ManagedInstall(folder, version, (node, f"{top}/{script}"))

    async def newest(self, caller: Caller, profile: Profile, request: InstallAgent) -> str:
        """The version that a tag or a range stands for today."""
        package = f"{_for_version(profile, request.version).install.package}@{request.version}"
        arguments = "view", "--loglevel=error", "--", package, "version"
        said = await self._npm(caller, None, arguments, f"look up {package}", request.search_path)
        # For a range, it prints a line like `NAME@1.2.3 '1.2.3'` for each version.
        return "".join(said.split()[-1:]).strip("'")

    async def _install(
        self, caller: Caller, name: str, folder: str, package: str, request: InstallAgent
    ) -> None:
        self.checker.report(caller, name, f"downloading {package}")
        # An adapter's optional dependency is a second copy of its CLI.
        omit = ["--omit=optional"] if adapters.is_adapter(name) else []
        arguments = "install", *_NPM_FLAGS, *omit, f"--prefix={_PREFIX}", "--", package
        await self._npm(caller, folder, arguments, f"install {package}", request.search_path)

    async def _npm(
        self,
        caller: Caller,
        folder: str | None,
        arguments: Sequence[str],
        purpose: str,
        search: tuple[str, ...],
    ) -> str:
        folders = [*installs.SYSTEM_FOLDERS, *search]
        npm = next(installs.find(Profile(name="npm", command="npm"), folders), None)
        if npm is None:
            raise Unavailable(
                "no_npm", "npm was not found", "install it, as with `apt install npm`"
            )
        command = Command([*npm.argv, *arguments])
        async with self.checker.scratch_home(caller) as home:
            async with self.starter.starting(caller, _REQUEST, Purpose.INTERNAL) as (ctx, spec):
                if folder:
                    source, why = spec.open(self.copies.path(folder)), "the copy being installed"
                    spec.steps.append(Bind(_PREFIX, source, Access.WRITE, why))
                self.binaries.mount(ctx, spec, npm)
                # Node ignores the system's CA certificates, which a mirror or a proxy may need.
                if authorities := next(filter(os.path.exists, _AUTHORITIES), None):
                    spec.environment["NODE_EXTRA_CA_CERTS"] = authorities
                ports = await self.egress.connect_internal(ctx, spec, packages=True)
                await self.forwards.connect(ctx, spec, ports)
                started = await self.starter.launch_internal(ctx, spec, command, home=home)
            result = await capture(started, most=1 << 16)
        if result.exit_code:
            words = " ".join(result.stderr.decode(errors="replace").split())[:600]
            remedy = "check the version, and that the daemon's npm settings lead to a registry"
            raise Unavailable("npm_failed", f"npm could not {purpose}: {words}", remedy)
        return result.stdout.decode(errors="replace")

    async def _system_node(self, caller: Caller, minimum: str) -> str | None:
        """The system's Node if it is new enough. It is preferred because the system patches it."""
        nodes = installs.find(_NODE, installs.SYSTEM_FOLDERS)
        node = next((node for node in nodes if not node.paths), None)
        if node is None:
            return None
        async with self.checker.scratch_home(caller) as home:
            version = await self.binaries.probe(caller, _NODE, node, home, _TIMEOUT)
        return node.command if version and at_least(version, minimum) else None


def _for_version(profile: Profile, version: str) -> Profile:
    major = table_for(profile, version_in(f"{version}.0"))
    has_own = major and major.install
    return profile.model_copy(update={"install": has_own}) if has_own else profile


def _read_manifest(copy: int, profile: Profile) -> tuple[str, str]:
    """The package's version, and the script that it offers as the profile's command."""
    folder = f"node_modules/{profile.install.package}"
    try:
        manifest = json.loads(read_file(copy, f"{folder}/package.json", 1 << 20))
        commands = manifest["bin"]
        script = commands if isinstance(commands, str) else commands[profile.command]
        return str(manifest["version"]), os.path.normpath(f"{folder}/{script}")
    except (OSError, ValueError, LookupError, TypeError) as error:
        cause = f"{profile.install.package} does not offer the command {profile.command}"
        raise Unavailable("npm_failed", cause, "check the profile's package and command") from error


def _native_program(copy: int, profile: Profile) -> str | None:
    if profile.install.native:
        path = f"node_modules/{filled(profile.install.native, {'arch': _ARCH})}"
        with suppress(OSError):  # an older version may be a script
            os.close(openat2(copy, path, os.O_PATH))
            return path
    return None
