"""Acquire, release and recover the leases of one project.

A count is never stored: it is the number of holds. Release and recovery are the same act, which
is to clear away whatever only the departed hold, and then to drop their holds.
"""

import secrets
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import PurePosixPath

import structlog

from agentd.kernel import beneath
from agentd.projects.leases import blocks, folders
from agentd.projects.leases.journal import Hold, Journal, JournalEntry, LeaseKind
from agentd.projects.leases.swap import Busy

ATTEMPTS = 3

log = structlog.get_logger()


@dataclass(frozen=True)
class Lease:
    path: str
    kind: LeaseKind
    sessions: tuple[str, ...]


def listing(journal: Journal, project: str, is_live: Callable[[str], bool]) -> list[Lease]:
    holders: dict[tuple[str, LeaseKind], dict[str, None]] = {}
    for hold in journal.holds(project):
        if is_live(hold.session):
            holders.setdefault((hold.path, hold.kind), {})[hold.session] = None
    return [Lease(path, kind, tuple(held)) for (path, kind), held in sorted(holders.items())]


class LeaseManager:
    """The leases in the open folder `root`. No method yields, so none needs a lock."""

    def __init__(self, journal: Journal, project: str, root: int) -> None:
        self._journal = journal
        self._project = project
        self._root = root

    def acquire_block(
        self,
        session: str,
        prompt: str,
        may_write: Callable[[str], bool] = lambda path: True,
        announce: Callable[[JournalEntry], None] = lambda entry: None,
    ) -> str:
        """Return a token. OSError says why there can't be a block, and leaves nothing behind.

        `announce` hears of a block before it is in the file, so that git never sees it.
        """
        path = blocks.locate(self._root, may_write)

        def put() -> None:
            known = self._journal.find(self._project, path, is_folder=False)
            entry = blocks.with_prompt(known or JournalEntry(self._project, path, False), prompt)
            announce(entry)
            blocks.put(self._journal, self._root, entry)

        with self._acquiring() as token:
            self._journal.hold(Hold(token, session, self._project, path, LeaseKind.BLOCK))
            _persist(put)
        return token

    def acquire_folder(self, session: str, path: str, kind: LeaseKind = LeaseKind.FOLDER) -> str:
        """Have a folder at `path`. Each folder on the way that is ours is held too."""
        with self._acquiring() as token:
            steps = [*reversed(PurePosixPath(path).parents[:-1]), PurePosixPath(path)]
            for step in map(str, steps):
                entry = self._journal.find(self._project, step, is_folder=True)
                exists = beneath.exists(self._root, step)
                if exists and not (entry and folders.is_ours(self._root, entry)):
                    continue
                held_as = kind if step == path else LeaseKind.FOLDER
                self._journal.hold(Hold(token, session, self._project, step, held_as))
                if not exists:
                    folders.make(
                        self._journal, self._root, entry or JournalEntry(self._project, step, True)
                    )
        return token

    def acquire_config(self, session: str, path: str) -> str:
        """Count a file that exists only in the session's own view."""
        with self._acquiring() as token:
            self._journal.hold(Hold(token, session, self._project, path, LeaseKind.CONFIG))
        return token

    def made(self, path: str) -> bool:
        """Whether the folder at `path` is one of ours."""
        entry = self._journal.find(self._project, path, is_folder=True)
        return entry is not None and folders.is_ours(self._root, entry)

    def block_entries(self) -> list[JournalEntry]:
        return [entry for entry in self._journal.entries(self._project) if not entry.is_folder]

    def release(self, token: str) -> bool:
        """Releasing twice does no harm. See `recover` for the result."""
        return self._release(lambda hold: hold.token == token)

    def recover(self, is_live: Callable[[str], bool]) -> bool:
        """Release all that dead sessions hold.

        False means that something has to stay for now: the disk is full, say. It is still in
        the journal, and the next call tries again.
        """
        return self._release(lambda hold: not is_live(hold.session))

    def _release(self, is_over: Callable[[Hold], bool]) -> bool:
        holds = self._journal.holds(self._project)
        held = {(hold.path, hold.kind != LeaseKind.BLOCK) for hold in holds if not is_over(hold)}
        owed: list[str] = []
        for entry in self._journal.entries(self._project):
            # A folder with something of ours still in it would pass for a person's.
            waiting = any(path.startswith(entry.path + "/") for path in owed)
            if waiting or (entry.path, entry.is_folder) in held:
                continue
            try:
                self._clear_away(entry)
            except (OSError, sqlite3.OperationalError) as error:
                log.warning("lease.owed", project=self._project, path=entry.path, cause=str(error))
                owed.append(entry.path)
        try:
            for token in {hold.token for hold in holds if is_over(hold)}:
                self._journal.let_go(token)
        except sqlite3.OperationalError:
            return False
        return not owed

    def _clear_away(self, entry: JournalEntry) -> None:
        def take_out() -> None:
            current = self._journal.find(self._project, entry.path, is_folder=False)
            blocks.take_out(self._journal, self._root, current or entry)

        if entry.is_folder:
            folders.remove(self._root, entry)
        else:
            _persist(take_out)
        self._journal.drop(entry)

    @contextmanager
    def _acquiring(self) -> Iterator[str]:
        token = secrets.token_hex(8)
        try:
            yield token
        except Exception:
            self.release(token)
            raise


def _persist(step: Callable[[], None]) -> None:
    """Start over when somebody saved the file under our hands."""
    for _ in range(ATTEMPTS - 1):
        try:
            return step()
        except Busy:
            continue
    return step()
