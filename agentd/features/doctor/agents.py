"""The agent CLIs that everybody gets: managed copies, and those installed for the whole host."""

from contextlib import ExitStack

from agentd.agents.profile import Profile
from agentd.agents.versions import at_least
from agentd.errors import AgentdError, NotFound
from agentd.features.agents.binaries import AgentBinaries, version_told
from agentd.features.doctor.escape import TIMEOUT
from agentd.features.doctor.findings import ok, warn
from agentd.people.callers import Caller
from agentd.protocol.service import Finding
from agentd.protocol.sessions import StartSession
from agentd.sessions.records import Purpose
from agentd.sessions.start import Start
from agentd.sessions.starter import Starter


async def versions(starter: Starter, programs: AgentBinaries, slot: Caller) -> list[Finding]:
    findings = []
    for profile in starter.admission.catalog.all():
        check = f"agents.{profile.name}"
        try:
            if await _is_there(starter, programs, slot, profile):
                version = await _ask(starter, programs, slot, profile)
                findings.append(_judge(check, profile, version))
        except AgentdError as error:
            findings.append(warn(check, error.cause, error.remedy))
    return findings or [ok("agents", "none is installed for everybody; people may bring their own")]


async def _is_there(
    starter: Starter, programs: AgentBinaries, slot: Caller, profile: Profile
) -> bool:
    if not profile.command:
        return False
    with ExitStack() as resources:
        dry = starter.admission.admit(slot, _request(profile), Purpose.INTERNAL, resources)
        try:
            await programs.version(dry)
        except NotFound:
            return False
    return True


async def _ask(
    starter: Starter, programs: AgentBinaries, slot: Caller, profile: Profile
) -> str | None:
    """Run it, confined, rather than trust what was recorded: that also shows that it can run."""

    async def adjust(start: Start) -> None:
        start.argv = [*await programs.provide(start), *profile.install.version_args]

    started = await starter.start(slot, _request(profile), Purpose.INTERNAL, after=adjust)
    return await version_told(started)


def _request(profile: Profile) -> StartSession:
    return StartSession(agent=profile.name, terminal=False, timeout=TIMEOUT)


def _judge(check: str, profile: Profile, version: str | None) -> Finding:
    if version is None:
        remedy = f"see why with `agentctl agent check {profile.name}`"
        return warn(check, "it is installed, but tells no version inside a session", remedy)
    if (since := profile.instructions.since_version) and not at_least(version, since):
        detail = f"version {version} is older than {since}, the first to read AGENTS.md"
        return warn(check, detail, f"upgrade it, as with `agentctl agent install {profile.name}`")
    return ok(check, f"version {version}")
