"""Who uses the disk, on the wire. Sizes are bytes of allocated blocks."""

from dataclasses import dataclass

PERSON_PARTS = ("homes", "caches", "held", "logs", "transcripts", "jobs")
PROJECT_PARTS = ("folder", "worktrees", "checkpoints")
DAEMON_PARTS = ("database", "audit", "events", "agents", "archive", "replaced", "other")


@dataclass(frozen=True)
class DiskUse:
    name: str
    size: int
    """The sum of its parts."""
    parts: dict[str, int]
    """A person has homes, caches, held, logs, transcripts and jobs. A project has folder, worktrees
    and checkpoints. The daemon has database, audit, events, agents, archive, replaced and other.
    """
    not_counted: tuple[str, ...] = ()
    """What the size lacks, and why."""


@dataclass(frozen=True)
class Freeable:
    size: int
    what: str
    command: str
    """For a shell on the daemon's host."""


@dataclass(frozen=True)
class DiskReport:
    """Each list has the largest first."""

    people: tuple[DiskUse, ...]
    projects: tuple[DiskUse, ...]
    daemon: DiskUse | None
    """The rest of the state folder. Null unless an administrator asks."""
    freeable: tuple[Freeable, ...]
    free: int
    """On the state folder's file system."""
    capacity: int
