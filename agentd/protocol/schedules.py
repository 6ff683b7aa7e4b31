"""Schedules and their triggers, on the wire."""

from dataclasses import dataclass
from enum import StrEnum

from agentd.protocol.jobs import Fault, JobState, SubmitJobs
from agentd.protocol.wire import Request

TRIGGER_PATH = "/v1/triggers/"
"""On the console's port. The schedule's id follows."""
MAX_PAYLOAD = 2**20


class SignatureHeader(StrEnum):
    """Those of a delivery that the console passes on."""

    ID = "webhook-id"
    TIMESTAMP = "webhook-timestamp"
    STANDARD = "webhook-signature"
    GITHUB = "x-hub-signature-256"
    GITHUB_EVENT = "x-github-event"


class ScheduleState(StrEnum):
    ACTIVE = "active"
    PAUSED = "paused"
    PROPOSED = "proposed"
    """By an agent. It does nothing until its person accepts it."""


class Overlap(StrEnum):
    """What happens at a time when the last run is still going."""

    SKIP = "skip"
    WAIT = "wait"
    """One run follows as soon as that has ended, however many times have passed."""
    ALLOW = "allow"


class RunOrigin(StrEnum):
    CRON = "cron"
    MANUAL = "manual"
    TRIGGER = "trigger"


class RunOutcome(StrEnum):
    SUBMITTED = "submitted"
    SKIPPED = "skipped"
    REFUSED = "refused"


@dataclass(frozen=True)
class AddSchedule(Request):
    name: str
    """Unique among its person's schedules."""
    jobs: SubmitJobs
    """What each run submits. It takes no `after` and no `key`."""
    cron: str | None = None
    """Five fields, or a name such as `@daily`. Without it, only a trigger or a person runs it."""
    timezone: str = "UTC"
    overlap: Overlap = Overlap.SKIP
    catch_up: bool = True
    """Run once for the times that passed while the daemon was not running."""


@dataclass(frozen=True)
class AddTrigger(Request):
    writable: bool = False
    """Its runs are not channel turns. Only the owner of the projects may choose that."""
    replace: bool = False
    """If the schedule has a trigger, its secret stops working."""


@dataclass(frozen=True)
class TriggerInfo:
    path: str
    """On the console's port."""
    writable: bool
    url: str | None = None
    """The whole address, if the settings have `console_url`."""


@dataclass(frozen=True)
class NewTrigger:
    secret: str
    """It is shown only this once."""
    info: TriggerInfo


@dataclass(frozen=True)
class RunInfo:
    at: float
    origin: RunOrigin
    outcome: RunOutcome
    batch: str | None
    """The id of the jobs that it submitted."""
    state: JobState | None
    """Of those jobs together: the first of running, queued, failed, cancelled and succeeded that
    one of them is in. Null if it submitted none, or they have been removed."""
    fault: Fault | None
    """Why it was skipped or refused."""


@dataclass(frozen=True)
class ScheduleInfo:
    id: str
    name: str
    person: str
    projects: tuple[str, ...]
    repos: tuple[str, ...]
    cron: str | None
    timezone: str
    overlap: Overlap
    catch_up: bool
    state: ScheduleState
    note: str | None
    """Who paused it or why, or which session proposed it."""
    summary: str
    """The start of its prompt or command. Empty for a project's owner, who gets no `fault`."""
    next_runs: tuple[float, ...]
    """The next five, or none while it is paused. A proposal has those that it asks for."""
    last_run: RunInfo | None
    trigger: TriggerInfo | None
    token: str | None
    """The id of the API token that it depends on: it is paused when that ends."""
    created_at: float


@dataclass(frozen=True)
class ScheduleDetail:
    schedule: ScheduleInfo
    jobs: SubmitJobs | None
    """Without the values of `session.env`. Null for a project's owner."""
    runs: tuple[RunInfo, ...]
    """The latest 100, the latest first."""


@dataclass(frozen=True)
class TriggerAnswer:
    """The answer to a signed request."""

    batch: str | None
    """Null for GitHub's ping, which runs nothing."""
