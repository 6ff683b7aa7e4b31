"""The folder that a session works in, by a name that a later daemon can open again."""

import os
from contextlib import ExitStack
from dataclasses import dataclass

from agentd.errors import NotFound
from agentd.kernel.beneath import AT_FDCWD, RESOLVE_NO_SYMLINKS, closing, openat2
from agentd.projects.folders import Opened
from agentd.projects.registry import Project, Projects
from agentd.sessions.start import Workplace


@dataclass(frozen=True)
class Checkout:
    """A project's own folder, or a worktree that we made for it."""

    project: str
    worktree: str = ""

    @classmethod
    def of(cls, workplace: Workplace) -> "Checkout":
        path = workplace.folder.path
        return cls(workplace.project.name, "" if path == workplace.project.path else path)

    @classmethod
    def called(cls, key: str) -> "Checkout":
        project, _, worktree = key.partition(":")
        return cls(project, worktree)

    @property
    def key(self) -> str:
        """For the journal and for a session's record."""
        return f"{self.project}:{self.worktree}" if self.worktree else self.project

    def registered(self, projects: Projects) -> Project:
        return projects.get(self.project, None, admin=True)

    def open(self, projects: Projects, until: ExitStack) -> Opened:
        if not self.worktree:
            return self.registered(projects).open(until)
        flags = os.O_PATH | os.O_DIRECTORY
        try:
            descriptor = openat2(AT_FDCWD, self.worktree, flags, resolve=RESOLVE_NO_SYMLINKS)
        except OSError as error:
            cause = f"cannot open {self.worktree}: {error.strerror}"
            raise NotFound("no_such_path", cause, "start a new session") from error
        return Opened.of(until.enter_context(closing(descriptor)))
