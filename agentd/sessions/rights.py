"""What a caller may do with a session or a conversation, which may be somebody else's."""

from dataclasses import dataclass
from enum import IntEnum
from typing import Protocol

from agentd.errors import Forbidden
from agentd.people.callers import Caller
from agentd.projects.registry import Projects


class Right(IntEnum):
    """Each includes those before it."""

    NONE = 0
    OVERSEE = 1
    """See its state and cost, and stop it. A project's owner has this."""
    READ = 2
    """See what is said and shown in it. The owner has this where the project says so."""
    DRIVE = 3
    """Everything. Its own person has this, and so do administrators."""


class Work(Protocol):
    """A session's record, or a conversation."""

    @property
    def id(self) -> str: ...
    @property
    def name(self) -> str: ...
    @property
    def uid(self) -> int: ...
    @property
    def person(self) -> str: ...
    @property
    def project(self) -> str: ...
    @property
    def project_id(self) -> int | None: ...
    @property
    def owner_reads_since(self) -> float | None: ...
    @property
    def channel(self) -> bool: ...


@dataclass(frozen=True)
class Oversight:
    """A project's part in the rights to the work in it, as it is now."""

    owner: int | None = None
    owner_reads_since: float | None = None

    @classmethod
    def of(cls, projects: Projects, project_id: int | None) -> "Oversight":
        if project := projects.by_id(project_id or 0):
            return cls(project.owner, projects.settings.owner_reads_since(project.id))
        return cls()

    def owner_reads(self, work: Work) -> bool:
        """Only what began since the setting was last turned on, and under this owner."""
        return (
            work.owner_reads_since is not None and work.owner_reads_since == self.owner_reads_since
        )

    def right(self, caller: Caller, work: Work) -> Right:
        if drives(caller, work):
            return Right.DRIVE
        if self.owner is None or caller.uid != self.owner or not reaches(caller, work):
            return Right.NONE
        return Right.READ if self.owner_reads(work) else Right.OVERSEE


def drives(caller: Caller, work: Work) -> bool:
    return (caller.admin or work.uid == caller.uid) and reaches(caller, work)


def reaches(caller: Caller, work: Work) -> bool:
    """False if it is hidden from the caller's token, whatever rights its person has."""
    if caller.is_bot and not (work.channel and work.uid == caller.uid):
        return False
    return caller.reaches(work.project_id)


def refusal(work: Work, needed: Right) -> Forbidden:
    """For a project's owner, who knows that it exists."""
    whose = f"{work.name} is {work.person}'s"
    if needed is Right.READ:
        return Forbidden(
            "content_is_private",
            f"{whose}, and as the owner of {work.project} you may stop it, but not read it",
            f"ask {work.person}; `agentctl project set {work.project} --owner-reads` opens only "
            "what begins after it",
        )
    cause = f"{whose}, and as the owner of {work.project} you may stop it, but not act in it"
    return Forbidden("not_your_session", cause, f"ask {work.person}")
