"""The copy of each login that is on loan: the credential without its refresh token, kept fresh.

All borrowers of one login have the same file mounted, so it is rewritten in place.
"""

import os
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import anyio
import anyio.abc
import structlog

from agentd.agents.credentials import Credential, login_of
from agentd.errors import AgentdError, NotFound
from agentd.features.logins.cli_runner import LoginRunner
from agentd.features.logins.sources import LoginSource, OwnLogin
from agentd.kernel import inotify, waiting
from agentd.kernel.beneath import FOLDER, closing, openat2
from agentd.kernel.folders import converge

log = structlog.get_logger()

# The CLIs refresh a login in its last five minutes, and not before.
MARGIN = 240.0
_MIN_RETRY = 10.0
_MAX_RETRY = 900.0
_CHANGES = (
    inotify.InotifyMask.CLOSE_WRITE | inotify.InotifyMask.MOVED_TO | inotify.InotifyMask.DELETE
)


@dataclass(frozen=True)
class _Follower:
    source: LoginSource
    scope: anyio.CancelScope


class TokenCache:
    def __init__(self, folder: Path, runner: LoginRunner, tasks: anyio.abc.TaskGroup) -> None:
        self._folder = converge(folder, 0o700)
        self._runner = runner
        self._tasks = tasks
        self._followers: dict[str, _Follower] = {}
        """By the login's key, as are the next two."""
        self._refreshing: dict[str, anyio.Event] = {}
        self._tried_at: dict[str, float] = {}
        self._changed = anyio.Event()
        self._inotify: int | None = None

    def path_of(self, source: LoginSource) -> Path:
        return self._folder / source.key

    async def freshen(self, source: LoginSource) -> float:
        """Have the login refreshed if it is due, and copy it. Returns the seconds it has left."""
        key = source.key
        if isinstance(source, OwnLogin):
            self._watch(source)
        credential = source.read()
        is_rested = time.monotonic() >= self._tried_at.get(key, 0) + _MIN_RETRY - 1
        if _time_left(credential) <= MARGIN and is_rested and key not in self._refreshing:
            self._refreshing[key] = anyio.Event()
            # Not in the borrower's task: cut short, it would spend the token and save no new one.
            self._tasks.start_soon(self._refresh, source)
        if key in self._refreshing:
            await self._refreshing[key].wait()
            await anyio.lowlevel.checkpoint_if_cancelled()  # or a discarded copy would come back
            credential = source.read()
        _overwrite(self.path_of(source), credential.lendable if credential else b"{}")
        return _time_left(credential)

    def follow(self, source: LoginSource) -> None:
        """Start one follower for a login, so that a change is parsed once for all its borrowers."""
        if source.key not in self._followers:
            follower = self._followers[source.key] = _Follower(source, anyio.CancelScope())
            self._tasks.start_soon(self._keep_fresh, follower)

    def keep_only(self, keys: Collection[str]) -> None:
        for key in self._followers.keys() - keys:
            self._followers.pop(key).scope.cancel()
        for copy in self._folder.iterdir():
            if copy.name not in keys:
                copy.unlink()

    def announce_change(self) -> None:
        """Some login has been replaced, so every copy is brought up to date."""
        self._changed.set()
        self._changed = anyio.Event()

    async def _keep_fresh(self, follower: _Follower) -> None:
        with follower.scope:
            while not follower.scope.cancel_called:
                changed, left = self._changed, 0.0
                with _logged("a login was not copied", follower.source):
                    left = await self.freshen(follower.source)
                with anyio.move_on_after(_next_look(left)):
                    await changed.wait()

    async def _refresh(self, source: LoginSource) -> None:
        has_cli = True
        try:
            with _logged("a login was not refreshed", source):
                try:
                    await source.refresh(self._runner)
                except NotFound:
                    has_cli = False
                    raise
                if _time_left(source.read()) <= MARGIN:
                    cause = "the CLI left it"
                    log.warning("a login was not refreshed", login=source.key, cause=cause)
        finally:
            if has_cli:  # or the provider was not asked, and whoever installs it need not wait
                self._tried_at[source.key] = time.monotonic()
            self._refreshing.pop(source.key).set()

    def _watch(self, source: OwnLogin) -> None:
        """The person's Code sessions renew that login too, and do not tell us."""
        folder = os.path.dirname(login_of(source.profile).credential) or "."
        with suppress(OSError), closing(os.open(source.home, FOLDER)) as home:
            if self._inotify is None:
                self._inotify = inotify.create()
                self._tasks.start_soon(self._hear_changes, self._inotify)
            with closing(openat2(home, folder, FOLDER)) as watched:
                inotify.watch(self._inotify, watched, _CHANGES)

    async def _hear_changes(self, descriptor: int) -> None:
        while True:
            names = {event.name for event in inotify.parse(await waiting.read(descriptor))}
            paths = {login_of(each.source.profile).credential for each in self._followers.values()}
            if names & {"", *map(os.path.basename, paths)}:  # an overflow has no name
                self.announce_change()
            await anyio.sleep(0.2)


@contextmanager
def _logged(failure: str, source: LoginSource) -> Iterator[None]:
    """Log a background task's failure. Raising it would end the daemon."""
    try:
        yield
    except (AgentdError, OSError) as error:
        log.warning(failure, login=source.key, cause=str(error))
    except Exception:
        log.exception(failure, login=source.key)


def _time_left(credential: Credential | None) -> float:
    if credential is None or credential.expires_at is None:
        return float("inf")
    return credential.expires_at - time.time()


def _next_look(time_left: float) -> float:
    if time_left > MARGIN:
        return time_left - MARGIN
    # After a failure: again at the expiry, which some CLIs wait for, then ever more rarely.
    return min(max(abs(time_left), _MIN_RETRY), 60.0 if time_left > 0 else _MAX_RETRY)


def _overwrite(path: Path, content: bytes) -> None:
    """Rewrite in place, since the file is mounted. Padding makes truncating it unnecessary."""
    with closing(os.open(path, os.O_RDWR | os.O_CREAT, 0o644)) as file:
        os.fchmod(file, 0o644)  # any borrower's uid must read it; the folder above is private
        size = os.fstat(file).st_size
        if os.pread(file, size, 0) != content.ljust(size):
            os.pwrite(file, content.ljust(size), 0)
