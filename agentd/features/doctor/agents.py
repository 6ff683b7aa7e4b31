"""The agent CLIs that everybody gets: managed copies, and those installed for the whole host."""

from collections.abc import Iterable
from pathlib import Path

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
        check = f"agents.{profile.name}"
        try:
            binary = binaries.find(profile, slot, (), home)
        except NotFound:
            continue
        try:
            version = await binaries.probe(slot, profile, binary, home, TIMEOUT)
            findings.append(_judge(check, profile, version))
        except AgentdError as error:
            findings.append(warn(check, error.cause, error.remedy))
    return findings or [ok("agents", "none is installed for everybody; people may bring their own")]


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
