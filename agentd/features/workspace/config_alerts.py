"""Saying so when a file that runs commands or steers an agent appears while sessions can write."""

import os
from collections.abc import Iterable
from itertools import islice

from agentd.agents.catalog import Catalog
from agentd.features.workspace.checkout import Checkout
from agentd.kernel.beneath import closing, openat2
from agentd.people.slots import People
from agentd.projects import tree, trust
from agentd.projects.git import guarded, pointers
from agentd.projects.registry import Projects
from agentd.protocol.text import one_line
from agentd.sessions.events import Events
from agentd.sessions.records import Note
from agentd.sessions.session import Session

CREATED, HELD = "project.config_created", "project.config_held"
REDIRECT = ".git/commondir"
POINTERS = Note("submodule_pointers", dict[str, str])
"""Each submodule's `.git` file at the session's start, and the git folder that it is for."""


class ConfigAlerts:
    """The folder doesn't record who made a file, so an event names each session that could have."""

    def __init__(
        self, catalog: Catalog, people: People, projects: Projects, events: Events
    ) -> None:
        self._people = people
        self._projects = projects
        self._events = events
        declared = (one.project for one in catalog.all())
        theirs = (path for files in declared for path in (*files.guard, *files.trust))
        self.paths = tuple(dict.fromkeys((*theirs, *guarded.in_git_dir(".git"), ".env")))
        self._writers: dict[Checkout, dict[str, Session]] = {}
        self._known: dict[Checkout, set[str]] = {}
        self._pointers: dict[str, dict[str, str]] = {}
        """Each writer's note, decoded once: every start reads them all."""

    def admit(self, checkout: Checkout, root: int, session: Session) -> None:
        if checkout not in self._writers:
            self._known[checkout] = self._look(root)
        watched = self.pointers(checkout)
        self._writers.setdefault(checkout, {})[session.id] = session
        self._pointers[session.id] = POINTERS.get(session.record) or {}
        self._known[checkout] |= self._astray(checkout, root) - watched.keys()

    def pointers(self, checkout: Checkout) -> dict[str, str]:
        noted = filter(None, map(self._pointers.get, self._writers.get(checkout, ())))
        return {path: git_dir for one in noted for path, git_dir in one.items()}

    def dismiss(self, checkout: Checkout, session: Session) -> None:
        self._writers.get(checkout, {}).pop(session.id, None)
        self._pointers.pop(session.id, None)
        if not self._writers.get(checkout):
            self._writers.pop(checkout, None)
            self._known.pop(checkout, None)

    def check(self, checkout: Checkout, root: int) -> None:
        if checkout not in self._writers:
            return
        before, astray = self._known[checkout], self._astray(checkout, root)
        self._known[checkout] = self._look(root) | astray
        new = self._known[checkout] - before
        if REDIRECT in new and _set_aside(root):
            self._known[checkout].remove(REDIRECT)
        for path in new & astray:
            if pointers.restore(root, path, self.pointers(checkout)[path]):
                self._known[checkout].remove(path)
        for path in sorted(new):
            self.publish(CREATED, checkout, one_line(path), list(self._writers[checkout].values()))

    def publish(
        self, event: str, checkout: Checkout, path: str, writers: Iterable[Session]
    ) -> None:
        """To the owner, and to those whose sessions could have written `path`."""
        owner = self._people.by_uid(checkout.registered(self._projects).owner)
        people = sorted({session.record.person for session in writers})
        for person in dict.fromkeys([*people, *([owner.name] if owner else [])]):
            own = [session.id for session in writers if session.record.person == person]
            session = own[0] if len(own) == 1 else None
            self._events.publish(
                event,
                person=person,
                project=checkout.project,
                session=session,
                path=path,
                by=people,
            )

    def _astray(self, checkout: Checkout, root: int) -> set[str]:
        watched = self.pointers(checkout).items()
        return {path for path, git_dir in watched if pointers.is_astray(root, path, git_dir)}

    def _look(self, root: int) -> set[str]:
        found = set()
        for path in (path.rstrip("/") for path in tree.possible(root, self.paths)):
            if tree.is_folder(root, path):
                entries = islice(tree.walk(root, path), trust.MAX_FILES) if path != ".env" else ()
                found |= {entry for entry, is_dir in entries if not is_dir}
            elif tree.status(root, path):
                found.add(path)
        return {path for path in found if not path.endswith(".sample")}


def _set_aside(root: int) -> bool:
    """No guard can stand on a missing file, so the most that we can do is to be quick.

    Git never makes this one in a main repository, but takes hooks and config from where it points.
    """
    try:
        with closing(openat2(root, ".git", os.O_PATH | os.O_DIRECTORY)) as folder:
            aside = f"commondir.disarmed-{os.urandom(6).hex()}"
            os.rename("commondir", aside, src_dir_fd=folder, dst_dir_fd=folder)
    except OSError:
        return False
    return True
