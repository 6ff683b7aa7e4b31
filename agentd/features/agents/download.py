"""Fetching a CLI with npm, in a session that can write only the new copy's folder."""

import json
import os
import platform
from contextlib import suppress
from dataclasses import dataclass

from agentd.agents import installs
from agentd.agents.documents import filled
from agentd.agents.managed import PLACE, ManagedInstall, ManagedInstalls
from agentd.agents.profile import Profile
from agentd.agents.versions import at_least, version_in
from agentd.confine.plan import Access, Bind
from agentd.errors import Unavailable
from agentd.features.agents.binaries import AgentBinaries
from agentd.features.agents.check import AgentChecker
from agentd.kernel.beneath import FOLDER, closing, openat2, read_file
from agentd.kernel.folders import converge
from agentd.people.callers import Caller
from agentd.protocol.agents import InstallAgent
from agentd.protocol.sessions import StartSession
from agentd.sessions.capture import Captured, capture
from agentd.sessions.records import Purpose
from agentd.sessions.start import Start
from agentd.sessions.starter import Adjust, Starter

_ARCH = {"x86_64": "x64", "aarch64": "arm64"}.get(platform.machine(), platform.machine())
_NODE_PACKAGE = f"node-linux-{_ARCH}"
_NODE_VERSION = "24.16.0"
_NPM_FLAGS = ("--ignore-scripts", "--no-audit", "--no-fund", "--save-exact", "--loglevel=error")
_AUTHORITIES = ("/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt")
_DOWNLOAD_TIMEOUT = 1800.0


@dataclass(frozen=True)
class Downloader:
    copies: ManagedInstalls
    programs: AgentBinaries
    checking: AgentChecker
    starter: Starter

    async def fetch(
        self, caller: Caller, profile: Profile, request: InstallAgent
    ) -> ManagedInstall:
        person, package = caller.require_person(), profile.install.package
        folder = self.copies.new_folder(profile.name)
        path = converge(self.copies.path(folder), 0o755, (person.uid, person.gid))
        await self._npm(caller, folder, f"{package}@{request.version}", request.search_path)
        with closing(os.open(path, FOLDER)) as copy:
            version, script = _read_manifest(copy, profile)
            if native := _native_program(copy, profile):
                return ManagedInstall(folder, version, (f"{PLACE}/{native}",))
        node = await self._system_node(caller, profile.install.node or "18")
        if node is None:
            await self._npm(caller, folder, f"{_NODE_PACKAGE}@{_NODE_VERSION}", request.search_path)
            node = f"{PLACE}/node_modules/{_NODE_PACKAGE}/bin/node"
        return ManagedInstall(folder, version, (node, f"{PLACE}/{script}"))

    async def _npm(self, caller: Caller, folder: str, spec: str, search: tuple[str, ...]) -> None:
        folders = [*installs.SYSTEM_FOLDERS, *search]
        npm = next(installs.find(Profile(name="npm", command="npm"), folders), None)
        if npm is None:
            raise Unavailable(
                "no_npm", "npm was not found", "install it, as with `apt install npm`"
            )

        async def adjust(start: Start) -> None:
            source = start.open(self.copies.path(folder))
            start.steps.append(Bind(PLACE, source, Access.WRITE, "the copy being installed"))
            start.packages = True
            # Node ignores the system's authorities, which a mirror or a proxy may depend on.
            if authorities := next(filter(os.path.exists, _AUTHORITIES), None):
                start.environment["NODE_EXTRA_CA_CERTS"] = authorities
            program = self.programs.provide_install(start, npm)
            start.argv = [*program, "install", *_NPM_FLAGS, f"--prefix={PLACE}", "--", spec]

        result = await self._run(caller, adjust)
        if result.exit_code:
            words = " ".join(result.stderr.decode(errors="replace").split())[:600]
            remedy = "check the version, and that the daemon's npm settings lead to a registry"
            raise Unavailable("npm_failed", f"npm could not install {spec}: {words}", remedy)

    async def _system_node(self, caller: Caller, minimum: str) -> str | None:
        """The system's Node if it will do, since the system keeps that one patched."""
        nodes = installs.find(Profile(name="node", command="node"), installs.SYSTEM_FOLDERS)
        node = next((node.command for node in nodes if not node.paths), None)
        if node is None:
            return None

        async def adjust(start: Start) -> None:
            start.argv = [node, "--version"]

        version = version_in((await self._run(caller, adjust)).stdout.decode(errors="replace"))
        return node if version and at_least(version, minimum) else None

    async def _run(self, caller: Caller, adjust: Adjust) -> Captured:
        async def before(start: Start) -> None:
            start.home = home
            await adjust(start)

        request = StartSession(terminal=False, timeout=_DOWNLOAD_TIMEOUT)
        async with self.checking.scratch_home(caller) as home:
            started = await self.starter.start(caller, request, Purpose.INTERNAL, before=before)
            return await capture(started, most=1 << 16)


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
