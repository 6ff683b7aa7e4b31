"""The agent CLIs that everybody gets: managed copies, and those installed for the whole host."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from agentd.agents import adapters
from agentd.agents.managed import ManagedInstall
from agentd.agents.profile import Profile
from agentd.agents.versions import at_least, warning
from agentd.errors import AgentdError, NotFound
from agentd.features.agents.binaries import AgentBinaries
from agentd.features.doctor.escape import TIMEOUT
from agentd.features.doctor.findings import ok, warn
from agentd.people.callers import Caller
from agentd.protocol.service import Finding


async def versions(
    profiles: Iterable[Profile], binaries: AgentBinaries, slot: Caller, home: Path
) -> list[Finding]:
    """Each is run, rather than its recorded version trusted: that also shows that it can run."""
    findings = []
    for profile in (profile for profile in profiles if profile.command):
        check, binary = f"agents.{profile.name}", None
        with suppress(NotFound):
            binary = binaries.find(profile, slot, (), home)
        try:
            if binary:
                version = await binaries.probe(slot, profile, binary, home, TIMEOUT)
                findings.append(_judge(check, profile, version))
        except AgentdError as error:
            findings.append(warn(check, error.cause, error.remedy))
        if adapter := adapters.of(profile):
            findings += _adapter(f"{check}.adapter", adapter, binaries, slot, needed=bool(binary))
    return findings or [ok("agents", "none is installed for everybody; people may bring their own")]


def _adapter(
    check: str, adapter: Profile, binaries: AgentBinaries, slot: Caller, *, needed: bool
) -> list[Finding]:
    """It is not run, as not every adapter can print its version."""
    remedy = f"install it with `{adapters.install_command(adapter.name)}`"
    try:
        found = binaries.find(adapter, slot, (), None)
    except NotFound:
        detail = f"{adapter.command} is missing, so only people with their own have conversations"
        return [warn(check, detail, remedy)] if needed else []
    if not isinstance(found, ManagedInstall):
        return [ok(check, found.command)]
    if not binaries.is_intact(found):
        return [warn(check, f"the managed copy of {adapter.command} has gone", remedy)]
    return [ok(check, f"{adapter.command} {found.version}")]


def _judge(check: str, profile: Profile, version: str | None) -> Finding:
    if version is None:
        remedy = f"see why with `agentctl agent check {profile.name}`"
        return warn(check, "it is installed, but prints no version inside a session", remedy)
    if (since := profile.instructions.since_version) and not at_least(version, since):
        detail = f"version {version} is older than {since}, the first to read AGENTS.md"
        return warn(check, detail, f"upgrade it, as with `agentctl agent install {profile.name}`")
    if unknown := warning(profile, version):
        return warn(check, unknown, f"test it with `agentctl agent check {profile.name}`")
    return ok(check, f"version {version}")
