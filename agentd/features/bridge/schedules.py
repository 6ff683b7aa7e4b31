"""What an agent may learn of schedules, and its proposals."""

from dataclasses import dataclass
from datetime import datetime
from zoneinfo import ZoneInfo

from agentd.errors import Forbidden, Invalid
from agentd.features.schedules.service import Schedules
from agentd.gateway.bridge import tools
from agentd.people.callers import Caller
from agentd.protocol.jobs import JobSpec, SubmitJobs
from agentd.protocol.schedules import AddSchedule, ScheduleInfo
from agentd.protocol.sessions import StartSession
from agentd.protocol.suggestions import READ_ONLY_HINT
from agentd.sessions import audience
from agentd.sessions.records import Record


@dataclass(frozen=True)
class ScheduleTools:
    schedules: Schedules

    def listed(self, caller: Caller, record: Record) -> str:
        """Its person's own, in its project. People from outside are not told what they do."""
        whom = audience.of(record)
        own = [] if whom is audience.Audience.GUEST else self.schedules.store.of(record.uid)
        found = [self.schedules.describe(caller, s) for s in own if record.project_id in s.projects]
        lines = [_line(each) + f"; does: {each.summary}" * (not whom.is_outside) for each in found]
        return "\n".join(lines) or "Your user has no schedule in this project."

    async def propose(self, caller: Caller, record: Record, call: tools.ProposeSchedule) -> str:
        # The bridge checks this too, but it parses a session's bytes and is not trusted.
        if record.read_only:
            raise Forbidden("read_only", "no schedule is proposed", READ_ONLY_HINT)
        if bool(call.prompt) == bool(call.command):
            raise Invalid("bad_job", "a schedule has a prompt or a command", "give one of the two")
        if call.command:
            job = JobSpec(StartSession(argv=("sh", "-c", call.command)))
        else:
            agent, search_path = call.agent or record.request.agent, record.request.search_path
            job = JobSpec(StartSession(agent=agent, search_path=search_path), call.prompt)
        jobs = SubmitJobs(job, (record.project,))
        request = AddSchedule(call.name, jobs, call.cron, call.timezone)
        schedule = await self.schedules.add(caller, request, proposed_in=record.name)
        return (
            f"Proposed {_line(self.schedules.describe(caller, schedule))}. Nothing runs until a "
            f"person runs `agentctl schedule accept {schedule.id}`; tell the user so."
        )


def _line(info: ScheduleInfo) -> str:
    parts = [f"{info.name}: {info.state}"]
    if info.cron:
        parts.append(f"cron '{info.cron}' in {info.timezone}")
    if info.trigger:
        parts.append("has a webhook")
    if info.next_runs:
        first = datetime.fromtimestamp(info.next_runs[0], ZoneInfo(info.timezone))
        parts.append(f"next time {first:%a %F %H:%M}")
    if info.last_run:
        parts.append(f"last run {info.last_run.state or info.last_run.outcome}")
    return "; ".join(parts)
