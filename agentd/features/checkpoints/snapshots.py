"""Taking a snapshot of a folder, as one person sees it, at the cost of what has changed."""

import os
import time
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager
from dataclasses import dataclass, field, replace

import anyio

from agentd.confine.plan import Access
from agentd.features.checkpoints.leased_text import LeasedText, without
from agentd.features.checkpoints.stores import CheckpointStore, CheckpointStores
from agentd.features.workspace.checkout import Checkout
from agentd.features.workspace.sandbox_shell import SandboxShell, SandboxShells
from agentd.history import fast_check
from agentd.history.index import Checkpoint
from agentd.history.manifest import Manifest
from agentd.history.scan import Scan, Scanner
from agentd.history.store import ENVIRONMENT, Store
from agentd.people.slots import Person
from agentd.projects.leases.journal import Entry as Leased
from agentd.projects.registry import Projects
from agentd.protocol.history import Occasion
from agentd.settings import Config

MAX_REMEMBERED = 300_000
"""Files, over all folders: about 150 MiB. A folder that is forgotten is read anew."""


@dataclass(frozen=True)
class Subject:
    """Whose view of which folder."""

    project: int
    person: Person = field(compare=False)
    uid: int
    place: Checkout

    @classmethod
    def of(cls, project: int, person: Person, place: Checkout) -> "Subject":
        return cls(project, person, person.uid, place)


@dataclass(frozen=True)
class Snapshot:
    subject: Subject
    survey: Scan
    manifest: Manifest
    """The survey's, less what is leased."""
    leased: list[Leased]
    tree: str
    generation: int
    began_at: float
    taken_at: float

    def as_checkpoint(self, session: str, occasion: Occasion) -> Checkpoint:
        leased_files = {os.fsencode(each.path) for each in self.leased if not each.is_folder}
        listed = (path for path in leased_files if path in self.survey.manifest.entries)
        return Checkpoint(
            session=session,
            number=0,
            project=self.subject.project,
            person=self.subject.uid,
            place=self.subject.place.key,
            occasion=occasion,
            began_at=self.began_at,
            taken_at=self.taken_at,
            files=self.survey.files - sum(path not in self.manifest.entries for path in listed),
            tree=self.tree,
        )


@dataclass(frozen=True)
class Snapshots:
    config: Config
    projects: Projects
    stores: CheckpointStores
    shells: SandboxShells
    leased_text: LeasedText
    _latest: dict[Subject, Snapshot] = field(default_factory=dict)

    def store_of(self, subject: Subject) -> CheckpointStore:
        """Everything else here needs its lock held."""
        return self.stores.of(subject.project, subject.uid)

    @asynccontextmanager
    async def shell(
        self, subject: Subject, *, in_folder: bool = True
    ) -> AsyncIterator[SandboxShell]:
        """The store to write, and the folder to read."""
        place = subject.place if in_folder else None
        with self.stores.mount(subject.project, subject.person, Access.WRITE) as mount:
            async with self.shells.open(subject.person, place, [mount], ENVIRONMENT) as shell:
                yield shell

    async def good_for(self, subject: Subject, moment: float) -> Snapshot | None:
        """The latest, if it shows the folder as it was at that moment or since."""
        latest = self._latest.get(subject)
        if latest is None or latest.generation != self.store_of(subject).generation:
            return None
        if latest.began_at > moment:  # sessions that start together share it
            return latest
        began_at = time.time()
        with ExitStack() as opened:
            folder = subject.place.open(self.projects, opened)
            # An inner project is masked for some people, and a glance would see through that.
            if self.projects.beneath(folder.path):
                return None
            is_same = await anyio.to_thread.run_sync(
                fast_check.is_unchanged, folder.descriptor, latest.survey
            )
        if is_same and self.leased_text.now(subject.place) == latest.leased:
            return replace(latest, began_at=began_at, taken_at=time.time())
        return None

    async def take(
        self, subject: Subject, shell: SandboxShell, *, hold_on: bool = True
    ) -> Snapshot:
        began_at, store, shelf = time.time(), Store(shell), self.store_of(subject)
        latest = self._latest.get(subject)
        earlier = latest.survey if latest else Scan()
        if latest and latest.generation != shelf.generation:
            latest, earlier = None, earlier.doubting_all()

        # Asked on both sides, as a lease may come or go while the files are read.
        ours = self.leased_text.now(subject.place)
        scanner = Scanner(shell, store, self.config.settings.checkpoints)
        survey = await scanner.survey(earlier, hold_on=hold_on)
        ours += [each for each in self.leased_text.now(subject.place) if each not in ours]
        manifest = await without(ours, survey.manifest, store)

        if latest and latest.manifest == manifest:
            tree = latest.tree
        else:
            tree = await store.save(manifest, (latest.tree, latest.manifest) if latest else None)
            self.stores.grew(shelf, survey.bytes_read)
        snapshot = Snapshot(
            subject, survey, manifest, ours, tree, shelf.generation, began_at, time.time()
        )
        self._remember(snapshot)
        return snapshot

    def _remember(self, snapshot: Snapshot) -> None:
        self._latest.pop(snapshot.subject, None)
        room = MAX_REMEMBERED - len(snapshot.manifest.entries)
        for subject, other in reversed(list(self._latest.items())):
            room -= len(other.manifest.entries) + 1
            if room < 0:
                del self._latest[subject]
        self._latest[snapshot.subject] = snapshot
