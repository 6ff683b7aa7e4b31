"""The folder that a session works in, by a name that a later daemon can open again."""

import os
from contextlib import ExitStack
from dataclasses import dataclass

from agentd.errors import Conflict, NotFound
from agentd.kernel.beneath import AT_FDCWD, RESOLVE_NO_SYMLINKS, closing, openat2
from agentd.projects.folders import Opened
from agentd.projects.registry import Project, Projects
from agentd.sessions.records import Note, Record
from agentd.sessions.start import StartContext, Workspace

_KEY = Note("place", str)
"""The `key` of a session's checkout."""


@dataclass(frozen=True)
class Checkout:
    """A project's own folder, or a worktree that we made for it."""

    project: str
    worktree: str = ""

    @classmethod
    def of(cls, ws: Workspace) -> "Checkout":
        path = ws.folder.path
        return cls(ws.project.name, "" if path == ws.project.path else path)

    @classmethod
    def called(cls, key: str) -> "Checkout":
        project, _, worktree = key.partition(":")
        return cls(project, worktree)

    @classmethod
    def used_by(cls, record: Record) -> "Checkout | None":
        key = _KEY.get(record)
        return cls.called(key) if key else None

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

    def open_to_mount(self, projects: Projects, until: ExitStack) -> Opened:
        folder = self.open(projects, until)
        # The id-mapped mount would make anybody's folder the session's own.
        if folder.owner.uid != self.registered(projects).folder_uid:
            cause = f"{folder.path} does not belong to the project folder's owner"
            raise Conflict("folder_changed", cause, "move it out of the way")
        return folder


def remember(ctx: StartContext, ws: Workspace) -> None:
    if ctx.live:
        _KEY.set(ctx.live.session.record, Checkout.of(ws).key)
