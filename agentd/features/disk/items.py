"""What is measured: where people, projects and the daemon keep things, and what frees each."""

import re
import shlex
import sqlite3
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from agentd.features.checkpoints.stores import Stores
from agentd.features.disk.walk import Place
from agentd.history.worktrees import FOLDER
from agentd.people.homes import ARCHIVE, CODE, Homes
from agentd.people.slots import Person
from agentd.projects.registry import Project
from agentd.protocol.history import WorktreeInfo
from agentd.protocol.projects import Kind, Role
from agentd.sessions.records import Records
from agentd.store import archives, events
from agentd.store.database import FILE_NAME

_CACHES = (".cache", ".npm")
_HOME_FOR_A_PROJECT = re.compile(rf"(?:{'|'.join(Kind)})-(\d+)-")


@dataclass(frozen=True)
class Item:
    part: str
    places: Sequence[Place] = ()
    what: str | None = None
    command: str | None = None
    """The one that frees it."""
    stored: int = 0
    """Its bytes in the database."""


@dataclass(frozen=True)
class Inventory:
    """For one question. It lists folders and reads many rows, so use it in a thread."""

    state: Path
    database: sqlite3.Connection
    homes: Homes
    records: Records
    stores: Stores
    projects: Collection[Project]
    is_for_admin: bool

    def of_person(self, person: Person) -> Iterator[Item]:
        homes = self.homes.path(person).parent
        yield Item("homes", _places([homes]))
        if self.is_for_admin:
            for home in filter(self._is_for_removed_project, homes.glob("*")):
                yield _removable("homes", home, f"{person.name}'s home for a removed project")
        caches = [Place(str(homes / CODE), name) for name in _CACHES]
        yield Item("caches", caches, f"{person.name}'s caches", self._clearing_caches(person))
        yield Item("held", _places(self.state.glob(f"held/*/{homes.name}")))

        query = "SELECT id, ended_at IS NULL FROM sessions WHERE uid = ?"
        sessions = self.database.execute(query, (person.uid,)).fetchall()
        yield Item("logs", _places(self.records.folder(each) for each, _ in sessions))
        yield Item("homes", _places(self.state / "sockets" / it for it, live in sessions if live))
        query = "SELECT coalesce(sum(size), 0) FROM transcripts WHERE uid = ?"
        yield Item("transcripts", stored=self.database.execute(query, (person.uid,)).fetchone()[0])

        query = "SELECT id, ended_at IS NOT NULL FROM jobs WHERE uid = ? AND attempts > 0"
        jobs = self.database.execute(query, (person.uid,)).fetchall()
        yield Item("jobs", _places(self.state / "jobs" / it for it, ended in jobs if not ended))
        places = _places(self.state / "jobs" / it for it, ended in jobs if ended)
        what = f"the output and the patches of {person.name}'s ended jobs"
        yield Item("jobs", places, what, self._agentctl(person, "job", "remove", "--ended"))

    def of_project(
        self, project: Project, owner: Person, top: str | None, worktrees: Iterable[WorktreeInfo]
    ) -> Iterator[Item]:
        """`top` leads to its folder, if that could be opened."""
        released = self.stores.top.glob(f"{project.id}-*.git")
        yield Item("checkpoints", _places([self.stores.folder(project.id), *released]))
        if top is None:
            return
        # First, so that a file with a link in the folder is not promised as freed with a worktree.
        yield Item("folder", [Place(top)])
        yield Item("worktrees", [Place(top, FOLDER)])
        for worktree in (each for each in worktrees if not each.sessions):
            place = Place(top, worktree.path.removeprefix(f"{project.path}/"))
            what = f"the unused worktree {worktree.branch} of {project.name}"
            discard = "worktree", "discard", "-p", project.name, worktree.branch
            yield Item("worktrees", [place], what, self._agentctl(owner, *discard))

    def of_daemon(self) -> Iterator[Item]:
        yield Item("database", _places(self.state.glob(f"{FILE_NAME}*")))
        yield Item("audit", _places([self.state / "audit"]))
        yield Item("events", _places([self.state / events.FOLDER]))
        yield Item("agents", _places([self.state / "agents"]))
        for homes in self.state.glob(f"{ARCHIVE}/*"):
            name = homes.name.rpartition("-")[0]
            yield _removable("archive", homes, f"the homes of {name}, who was removed")
        for old in self.state.glob(f"{archives.REPLACED}/*"):
            yield _removable("replaced", old, "the state that a restore replaced")
        # Each folder by itself too, since it may be a mount.
        named = "audit", events.FOLDER, "agents"
        rest = (each for each in self.state.iterdir() if each.is_dir() and each.name not in named)
        yield Item("other", _places([self.state, *rest]))

    def _is_for_removed_project(self, home: Path) -> bool:
        match = _HOME_FOR_A_PROJECT.match(home.name)
        return bool(match and all(project.id != int(match[1]) for project in self.projects))

    def _clearing_caches(self, person: Person) -> str | None:
        """It takes a session that can write the person's usual home."""
        for project in self.projects:
            if project.kind is Kind.CODE and project.role_of(person.uid) not in (None, Role.READER):
                script = "rm -rf " + " ".join(f"~/{name}" for name in _CACHES)
                return self._agentctl(person, "exec", "-p", project.name, "--", "sh", "-c", script)
        return None

    def _agentctl(self, person: Person, *arguments: str) -> str | None:
        acting = ("--as", person.name) if self.is_for_admin else ()
        return None if person.suspended else shlex.join(("agentctl", *acting, *arguments))


def _places(paths: Iterable[Path]) -> list[Place]:
    return [Place(str(path)) for path in paths]


def _removable(part: str, path: Path, what: str) -> Item:
    return Item(part, _places([path]), what, shlex.join(("rm", "-rf", str(path))))
