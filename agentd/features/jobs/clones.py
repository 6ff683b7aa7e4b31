"""A job's clone is a project of its person's, for as long as the attempt lasts.

It lies beside their homes, and so counts against their disk limit. A guard would keep git from
checking some files out, so the project is first the folder above the clone, and then moves down.
"""

from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from anyio.to_thread import run_sync

from agentd.confine.plan import HOME
from agentd.errors import Conflict
from agentd.features.jobs.remotes import Remote
from agentd.features.workspace.held_changes import HeldChanges
from agentd.kernel.beneath import FOLDER, closing, openat2
from agentd.kernel.folders import converge, remove_tree
from agentd.people.homes import Homes
from agentd.people.slots import Person
from agentd.projects.folders import Opened
from agentd.projects.registry import Project, Projects
from agentd.protocol.projects import Kind
from agentd.sessions.registry import Sessions
from agentd.settings import Config


@dataclass(frozen=True)
class Clones:
    config: Config
    homes: Homes
    projects: Projects
    held: HeldChanges
    sessions: Sessions

    def find(self, name: str) -> Project | None:
        project = self.projects.named(name)
        return project if project and project.clone_of else None

    def register(self, person: Person, name: str, remote: Remote) -> Project:
        """An empty folder to clone in, unless it has been registered."""
        if project := self.find(name):
            return project
        self.homes.prepare(person)
        folder = self._folder(person, name)
        converge(folder.parent, self.config.parent_dir_mode)
        converge(folder, 0o755, (person.uid, person.gid))
        with ExitStack() as opened:
            top = Opened.trusted(folder, opened)
            return self.projects.add(name, Kind.CODE, person.uid, top, remote.plain_url)

    def move_down(self, person: Person, project: Project, remote: Remote) -> None:
        with ExitStack() as opened:
            above = Opened.trusted(self._folder(person, project.name), opened)
            if project.path == above.path:
                try:
                    clone = openat2(above.descriptor, remote.name, FOLDER)
                except OSError as error:
                    cause = f"git left no clone: {error.strerror}"
                    raise Conflict("clone_failed", cause, "check your git's settings") from error
                self.projects.move(project, Opened.of(opened.enter_context(closing(clone))))

    async def remove(self, person: Person | None, name: str, *, keep: bool) -> None:
        """With `keep` the files go to `kept_at`. A removed person's went with their homes."""
        if project := self.find(name):
            for session in self.sessions.listed():
                if session.record.project_id == project.id:
                    await self.sessions.stop(session, "stop", grace=0)
            await run_sync(remove_tree, self.held.folder / str(project.id))
            self.projects.remove(project)
        if person and (folder := self._folder(person, name)).exists():
            if keep:
                folder.rename(self.homes.path(person) / name)
            else:
                await run_sync(remove_tree, folder)

    def kept_at(self, name: str) -> str:
        return f"{HOME}/{name}"

    def _folder(self, person: Person, name: str) -> Path:
        return self.homes.path(person, "clones") / name
