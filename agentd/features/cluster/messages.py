"""What daemons say to each other, and in which queues their tickets wait.

Every message can be repeated: its sender does so until it has an answer.
"""

from datetime import date
from typing import Annotated, ClassVar, Generic, TypeVar

from pydantic import BaseModel, ConfigDict, Field, field_validator

from agentd.gateway.messages import Spent
from agentd.protocol.jobs import Artifact, AttemptResult, Fault

MAX_PART = 384 * 1024
"""The bytes of an order or of files in one message. Temporal takes 2 MiB, and the daemon 1."""

CLONES_QUEUE = "agentd/clones"

JobId = Annotated[str, Field(pattern=r"^[0-9a-f]{12}$")]
Name = Annotated[str, Field(pattern=r"^[!-~]{1,200}$")]
Size = Annotated[int, Field(ge=0, lt=2**53)]
Seconds = Annotated[float, Field(ge=0, le=86400)]


def project_queue(project: str) -> str:
    return f"agentd/project/{project}"


def host_queue(host: str) -> str:
    """For the jobs that only this host can run."""
    return f"agentd/host/{host}"


class Model(BaseModel):
    model_config = ConfigDict(
        frozen=True,
        allow_inf_nan=False,
        ser_json_bytes="base64",
        val_json_bytes="base64",
        defer_build=True,
    )


A = TypeVar("A", bound=Model)


class Message(Model, Generic[A]):
    answer: ClassVar[type[Model]]


class Ticket(Model):
    """It is signed, and not encrypted. It gives no right, but tells a host what to claim."""

    job: JobId
    person: Name
    project: Name | None = None


class Grant(Model):
    """With no attempt, the claim is refused: for good, unless it has `retry_in`."""

    attempt: Size | None = None
    retry_in: Seconds | None = None
    size: Size = 0
    digest: str = ""
    part: bytes = b""
    """Of the order, as JSON."""


class Claim(Message[Grant]):
    """To the job's host of origin: let the sender make the next attempt."""

    answer = Grant
    job: JobId
    offset: Size = 0
    refusal: Fault | None = None
    """The sender will not run it after all."""


class Usage(Model):
    run: Name
    account: Name | None = None
    spent: Spent

    @field_validator("spent")
    @classmethod
    def _has_a_day(cls, spent: Spent) -> Spent:
        date.fromisoformat(spent.day)
        return spent


class Receipt(Model):
    stop: Fault | None = None
    """The attempt is no longer wanted."""
    offset: Size | None = None
    """Where its files are to go on. Null if no more is wanted."""
    retry_in: Seconds | None = None
    """When the job's ticket is next of use. Null if the job has ended."""


class Report(Message[Receipt]):
    """To the job's host of origin: what an attempt has spent so far, and at last its result."""

    answer = Receipt
    job: JobId
    attempt: Size
    usage: tuple[Usage, ...] = ()
    result: AttemptResult | None = None
    offset: Size = 0
    part: bytes = b""
    """Of the result's files, one after another."""

    @field_validator("result")
    @classmethod
    def _is_a_result(cls, result: AttemptResult | None) -> AttemptResult | None:
        if result:
            numbers = [result.started_at, result.ended_at, *result.artifacts.values()]
            numbers += result.tokens or 0, result.cost or 0, result.files_changed or 0
            if not (result.state.has_ended and all(0 <= each < 2**53 for each in numbers)):
                raise ValueError("no attempt ends so")
        return result


class Presence(Model):
    has_job: bool


class Probe(Message[Presence]):
    """To the host that runs a job: say if that is still so, and report on it now."""

    answer = Presence
    job: JobId


class Excerpt(Model):
    part: bytes = b""


class Peek(Message[Excerpt]):
    """To the host that runs a job: send the start of what it has written so far."""

    answer = Excerpt
    job: JobId
    name: Artifact


class Description(Model):
    time: float
    version: Name
    draining: bool
    running: Size
    parallel: Size
    projects: tuple[str, ...] = ()
    """Those that were named, and in which it would run that person's jobs."""


class Describe(Message[Description]):
    answer = Description
    person: str = ""
    projects: tuple[str, ...] = ()
