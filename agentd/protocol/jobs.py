"""Jobs, on the wire."""

import shlex
from dataclasses import dataclass, field
from enum import StrEnum

from agentd.protocol.sessions import StartSession
from agentd.protocol.wire import Request

MAX_JOBS = 1000
"""In one request or answer."""
MAX_RETRIES = 10


class JobState(StrEnum):
    QUEUED = "queued"
    RUNNING = "running"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    CANCELLED = "cancelled"

    @property
    def has_ended(self) -> bool:
        return self not in (JobState.QUEUED, JobState.RUNNING)


class Artifact(StrEnum):
    """What is kept of each attempt."""

    OUTPUT = "output"
    """An agent's reply, or a command's standard output."""
    ERRORS = "errors"
    CHECK = "check"
    """The output of the check command."""
    PATCH = "patch"
    """All that it changed in its own worktree or clone, for `git apply`."""
    TRANSCRIPT = "transcript"
    """An agent's events, one JSON object to a line."""


@dataclass(frozen=True)
class JobSpec(Request):
    """What a job does: with `text`, one turn of an agent, and otherwise `session.argv`."""

    session: StartSession = field(default_factory=StartSession)
    """The options of its session. `name` labels the job, and need not be unique."""
    text: str | None = None
    input: str | None = None
    """Data that is not trusted. An agent gets it as a quotation, and a command on stdin."""
    channel: bool = False
    """A channel turn: read-only, with a separate home."""
    check: str | None = None
    """A shell command that runs after the work, and decides whether the job has succeeded."""
    push: str | None = None
    """The branch on origin to which the work is pushed, if the job succeeds. `{job}` in it
    stands for the job's id."""
    retries: int = 0

    @property
    def command(self) -> str:
        """`session.argv` as one would type it to a shell."""
        match self.session.argv:
            case ("sh", "-c", script):
                return script
        return shlex.join(self.session.argv)


@dataclass(frozen=True)
class SubmitJobs(Request):
    """A batch: a job for each project and repository, or else one in `job.session`'s project."""

    job: JobSpec
    projects: tuple[str, ...] = ()
    """Each by its name, or by the absolute path of its folder."""
    repos: tuple[str, ...] = ()
    """Each is cloned afresh: an `https://` URL, or `URL#BRANCH`."""
    parallel: int | None = None
    """How many of these jobs may run at once."""
    after: tuple[str, ...] = ()
    """Ids of jobs or batches that must succeed first. These jobs get their replies."""
    after_any: bool = False
    """Start once those have ended, whether they succeeded or not."""
    key: str | None = None
    """A random text. A request that repeats it submits nothing, and gets the same jobs."""


@dataclass(frozen=True)
class JobIds(Request):
    ids: tuple[str, ...]
    """A batch's id stands for all its jobs."""


@dataclass(frozen=True)
class ApplyJob(Request):
    project: str | None = None
    """By default the job's own. A job that worked in a clone has none."""


@dataclass(frozen=True)
class JobApplied:
    project: str
    session: str
    """The id of the session that applied the patch. An undo of it takes that back."""
    files: int
    """How many it changed."""
    notices: tuple[str, ...]


@dataclass(frozen=True)
class Fault:
    """Why an attempt or a job did not succeed."""

    code: str
    cause: str
    remedy: str


@dataclass(frozen=True)
class AttemptResult:
    attempt: int
    """They count from 1, and go on counting after `job retry`."""
    state: JobState
    host: str
    started_at: float
    ended_at: float
    fault: Fault | None = None
    retryable: bool = False
    """The fault might not happen again."""
    exit_code: int | None = None
    """Of the agent or the command."""
    sessions: tuple[str, ...] = ()
    """The ids of those that it ran in, on that host."""
    artifacts: dict[str, int] = field(default_factory=dict)
    """The size of each that is not empty."""
    tokens: int | None = None
    """Null if it made no brokered call."""
    cost: float | None = None
    """In US dollars. Null if it made no brokered call, or one whose price is unknown."""
    notices: tuple[str, ...] = ()
    base: str | None = None
    """The commit that its own worktree or clone started from. Null if it had neither."""
    files_changed: int | None = None
    """By its patch. Null if none was taken."""
    pushed: str | None = None
    """The commit that it pushed."""


@dataclass(frozen=True)
class JobInfo:
    id: str
    batch: str
    name: str | None
    person: str
    project: str | None
    """Null for a job in a clone of `repo`."""
    repo: str | None
    state: JobState
    attempts: int
    host: str | None
    """Of its latest attempt."""
    cost: float | None
    """Of all its ended attempts, in US dollars. Null as for an attempt."""
    tokens: int | None
    submitted_at: float
    started_at: float | None
    """Of its latest attempt."""
    ended_at: float | None
    waits_for: str | None
    """While it is queued: `jobs`, `parallel`, `backoff` or `capacity`."""
    exit_code: int | None
    summary: str
    """The start of its prompt or command. Empty for the project's owner, who gets no `fault`."""
    fault: Fault | None
    base: str | None = None
    files_changed: int | None = None
    """These two are of its latest attempt that has ended."""


@dataclass(frozen=True)
class JobTotals:
    """How many are in each state. One that has ended counts for as long as it is kept."""

    queued: int = 0
    running: int = 0
    succeeded: int = 0
    failed: int = 0
    cancelled: int = 0


@dataclass(frozen=True)
class JobDetail:
    job: JobInfo
    spec: JobSpec
    """Without the values of `session.env`."""
    after: tuple[str, ...]
    results: tuple[AttemptResult, ...]
    session: str | None
    """The one in which it is running now, if that is on this host."""
    reply: str
    """The first 64 KiB of its latest `output`."""


def branch_of(push: str, job: str) -> str:
    return push.replace("{job}", job)
