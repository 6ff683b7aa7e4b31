"""Taking a snapshot of a folder, as one person sees it, at the cost of what has changed."""

import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import anyio

from agentd.confine.plan import Bind
from agentd.errors import AgentdError, NotFound
from agentd.features.checkpoints.leased_text import LeasedText
from agentd.features.checkpoints.stores import Stores
from agentd.features.workspace.checkout import Checkout
from agentd.features.workspace.linked_worktree import LinkedWorktrees
from agentd.history import fast_check
from agentd.history.index import Checkpoint
from agentd.history.limits import CheckpointLimits
from agentd.history.released import is_released
from agentd.history.scan import LeasedPath, Scan, Scanned
from agentd.history.worker import Job
from agentd.people.callers import Caller
from agentd.people.slots import Person
from agentd.projects.linked import WorktreeLink
from agentd.projects.registry import Projects
from agentd.protocol.history import Occasion

T = TypeVar("T")

MAX_REMEMBERED = 100


@dataclass(frozen=True)
class Subject:
    """Whose view of which folder."""

    project: int
    person: Person = field(compare=False)
    uid: int
    checkout: Checkout
    link: WorktreeLink | None
    """Where its repository is, if that lies outside the folder."""

    @classmethod
    def of(cls, checkpoint: Checkpoint, person: Person) -> "Subject":
        link = WorktreeLink(checkpoint.git_dir) if checkpoint.git_dir else None
        return cls(checkpoint.project, person, person.uid, Checkout.called(checkpoint.place), link)


@dataclass(frozen=True)
class Snapshot:
    subject: Subject
    scan: Scan
    found: Scanned
    began_at: float
    taken_at: float

    def as_checkpoint(self, session: str, origin: str, occasion: Occasion) -> Checkpoint:
        return Checkpoint(
            session=session,
            number=0,
            project=self.subject.project,
            person=self.subject.uid,
            place=self.subject.checkout.key,
            occasion=occasion,
            began_at=self.began_at,
            taken_at=self.taken_at,
            files=self.found.files,
            tree=self.found.tree,
            outcome=None,
            origin=origin,
            git_dir=self.subject.link.git_dir if self.subject.link else None,
        )


@dataclass(frozen=True)
class Snapshots:
    """Everything here needs the lock of the project's store."""

    projects: Projects
    stores: Stores
    links: LinkedWorktrees
    leased_text: LeasedText
    _latest: dict[Subject, Snapshot] = field(default_factory=dict)

    async def take(
        self,
        subject: Subject,
        base: str | None,
        since: float,
        *,
        is_first: bool = False,
        progress: Callable[[str], None] | None = None,
    ) -> Snapshot:
        """The folder as it was at some moment after `since`. For the rest, see `Scan`."""
        settings = self.stores.config.settings.checkpoints
        limits = CheckpointLimits(*(getattr(settings, name) for name in CheckpointLimits._fields))
        base = None if base is None or is_released(base) else base
        scan = Scan(limits, base, is_first, self._leases(subject))
        if snapshot := await self._still_good(subject, scan, since):
            return snapshot
        began_at = time.time()
        found = Scanned(*await self.run(list[Any], subject, "scan", scan, progress=progress))
        leases = {**scan.leases, **self._leases(subject)}
        if leases != scan.leases:  # one came while the files were read
            again = scan._replace(base=found.tree, leases=leases)
            found = Scanned(*await self.run(list[Any], subject, "scan", again))
        self._latest.pop(subject, None)
        self._latest[subject] = snapshot = Snapshot(subject, scan, found, began_at, time.time())
        if len(self._latest) > MAX_REMEMBERED:
            del self._latest[next(iter(self._latest))]
        return snapshot

    def forget(self, project: int) -> None:
        """Objects are about to be removed from its store."""
        for subject in [each for each in self._latest if each.project == project]:
            del self._latest[subject]

    async def run(
        self,
        kind: type[T],
        subject: Subject,
        method: str,
        *arguments: Any,
        writes: bool = False,
        progress: Callable[[str], None] | None = None,
    ) -> T:
        """Call a method of the worker, with the folder and its repository in view."""
        with ExitStack() as opened:
            checkout = subject.checkout if self.exists(subject) else None
            mount = self.repository(subject, opened, write=writes)
            job = Job(method, arguments, checkout is not None, mount.target if mount else None)
            where = subject.project, subject.person, checkout, [mount] if mount else []
            return await self.stores.run(kind, job, *where, writes=writes, progress=progress)

    def exists(self, subject: Subject) -> bool:
        """A worktree is removed after its last session."""
        with ExitStack() as opened, suppress(NotFound):
            return bool(subject.checkout.open(self.projects, opened))
        return False

    def repository(self, subject: Subject, until: ExitStack, *, write: bool) -> Bind | None:
        """That of a linked worktree, if the person may use it."""
        if subject.link:
            with suppress(AgentdError):
                caller = Caller.of(subject.person)
                return self.links.mount(caller, subject.link.common, until, write=write)[0]
        return None

    def _leases(self, subject: Subject) -> dict[str, LeasedPath]:
        leased = self.leased_text.now(subject.checkout)
        return {each.path: LeasedPath(each.blocks, each.created) for each in leased}

    async def _still_good(self, subject: Subject, scan: Scan, since: float) -> Snapshot | None:
        latest = self._latest.get(subject)
        if latest is None or (latest.scan.limits, latest.scan.leases) != (scan.limits, scan.leases):
            return None
        is_same_scan = latest.scan.is_first == scan.is_first and scan.base == latest.scan.base
        continues = scan.base == latest.found.tree and (latest.scan.is_first or not scan.is_first)
        if latest.began_at > since and (is_same_scan or continues):
            return latest  # sessions that start or stop together share one
        if not (latest.found.stamps and (scan.is_first or continues or is_same_scan)):
            return None
        began_at = time.time()
        with ExitStack() as opened:
            folder = subject.checkout.open(self.projects, opened)
            # An inner project is masked for some people, and the daemon would see through that.
            if self.projects.beneath(folder.path):
                return None
            is_unchanged = await anyio.to_thread.run_sync(
                fast_check.is_unchanged, folder.descriptor, latest.found.stamps
            )
        return replace(latest, began_at=began_at, taken_at=time.time()) if is_unchanged else None
