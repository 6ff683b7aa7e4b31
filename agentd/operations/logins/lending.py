"""Lending a login to sessions whose home does not hold it: a Crew's, or any with --account.

All borrowers of one login have the same file mounted, read-only. It is the credential without its
refresh token, and is rewritten in place whenever the original changes.
"""

import os
import time
from contextlib import suppress
from pathlib import Path

import anyio
import anyio.abc
import structlog

from agentd.agents.accounts import Account
from agentd.agents.annex import Annex
from agentd.agents.credentials import Credential, login_of
from agentd.confine.plan import HOME, Access, Bind
from agentd.errors import AgentdError, Conflict, Forbidden, Invalid
from agentd.kernel import inotify, waiting
from agentd.kernel.beneath import FOLDER, closing, openat2
from agentd.kernel.folders import converge
from agentd.operations.logins.accounts import SharedAccounts
from agentd.operations.logins.errands import LoginErrands
from agentd.operations.logins.sources import AccountLogin, OwnLogin, Source
from agentd.people.homes import Homes
from agentd.sessions.records import Purpose
from agentd.sessions.session import Session
from agentd.sessions.start import Participant, Start

log = structlog.get_logger()

# The CLIs refresh a login in its last five minutes, and not before.
MARGIN = 240.0
_SOONEST_RETRY = 10.0
_LATEST_RETRY = 900.0
_NOTE = "login"
_NOT_FOR_AUDIENCES = (
    "no login is lent to a channel's or a guest's turn, since others could have it read out"
)
_CHANGES = inotify.Change.CLOSE_WRITE | inotify.Change.MOVED_TO | inotify.Change.DELETE


class Lending(Participant):
    purposes = frozenset(Purpose)

    def __init__(
        self,
        folder: Path,
        shared: SharedAccounts,
        homes: Homes,
        errands: LoginErrands,
        tasks: anyio.abc.TaskGroup,
    ) -> None:
        self._folder = converge(folder, 0o700)
        self._shared = shared
        self._homes = homes
        self._errands = errands
        self._tasks = tasks
        self._borrowed: dict[str, Source] = {}
        """By session id."""
        self._refreshing: dict[str, anyio.Event] = {}
        self._tried_at: dict[str, float] = {}
        self._changed = anyio.Event()
        self._inotify: int | None = None

    def login_of(self, account: Account) -> AccountLogin:
        return AccountLogin(self._shared.profile_of(account), self._shared, account)

    async def prepare(self, start: Start) -> None:
        if start.purpose is Purpose.ERRAND:  # one that wants a login calls `lend`
            return
        if start.request.account is not None:
            source: Source | None = self._account_for(start, start.request.account)
        else:
            source = self._own_login_for(start)
        if source:
            await self.lend(start, source)

    async def lend(self, start: Start, source: Source) -> None:
        profile, login = source.profile, login_of(source.profile)
        if not start.namespaces:
            cause = "a login is lent as a read-only mount, and this daemon makes no namespaces"
            raise Conflict("needs_namespaces", cause, "use a login of your own: `agentctl login`")
        if source.read() is None:
            remedy = f"a manager signs it in with `{source.sign_in_command}`"
            raise Conflict("not_signed_in", f"{source.title} is not signed in", remedy)
        annex = Annex(profile.name, login)
        start.terms["login"] = f"{source.title}, read-only and without its refresh token"
        start.environment[login.config_variable] = f"{HOME}/{annex.folder}"
        start.setup.add(login.lent)
        if start.session is None:
            return
        start.session.record.notes[_NOTE] = source.key
        self._borrowed[start.session.id] = source
        if _time_left(await self._freshen(source)) <= 0:
            remedy = f"`{source.sign_in_command}` renews it"
            start.notices.append(f"{source.title} has expired and was not refreshed; {remedy}")
        try:
            with closing(os.open(start.home, FOLDER)) as home:
                annex.furnish(home, (start.person.uid, start.person.gid))
        except OSError as error:
            cause = f"cannot prepare ~/{annex.folder} for the login: {error.strerror}"
            raise Conflict("bad_home", cause, "move it aside, from a session") from error
        copy = start.open(self._folder / source.key)
        start.steps.append(Bind(f"{HOME}/{annex.credential}", copy, Access.READ, source.title))

    async def adopted(self, session: Session) -> None:
        record, request = session.record, session.record.request
        if _NOTE not in record.notes:
            return
        if account := self._shared.accounts.named(request.account or ""):
            self._borrowed[session.id] = self.login_of(account)
        elif person := self._shared.people.by_uid(record.uid):
            profile, home = self._shared.catalog.get(request.agent), self._homes.path(person)
            self._borrowed[session.id] = OwnLogin(profile, person, home, request.search_path)

    async def accompany(self, session: Session) -> None:
        while source := self._borrowed.get(session.id):
            changed = self._changed
            left = _time_left(await self._freshen(source))
            # After a failure: again at the expiry, which some CLIs wait for, then ever more rarely.
            retry = min(max(abs(left), _SOONEST_RETRY), 60.0 if left > 0 else _LATEST_RETRY)
            with anyio.move_on_after(left - MARGIN if left > MARGIN else retry):
                await changed.wait()

    async def ended(self, session: Session) -> None:
        if self._borrowed.pop(session.id, None):
            self._discard_unused()

    async def recovered(self, live: list[Session]) -> None:
        self._discard_unused()

    def announce_change(self) -> None:
        """Some login has been replaced, so every borrower's copy is brought up to date."""
        self._changed.set()
        self._changed = anyio.Event()

    def _account_for(self, start: Start, name: str) -> Source | None:
        account, profile = self._shared.find(start.caller, name), start.profile
        if _has_key(start) or (profile.command is None and account.agent is None):
            return None
        if profile.command and account.agent != profile.name:
            cause = (
                f"the account {name} has neither a login nor a provider's key for {profile.name}"
            )
            raise Invalid("wrong_account", cause, "see `agentctl account list` and `secret list`")
        if start.audience:
            remedy = f"give the account a key: `agentctl secret set PROVIDER --account {name}`"
            raise Forbidden("needs_key", _NOT_FOR_AUDIENCES, remedy)
        return self.login_of(account)

    def _own_login_for(self, start: Start) -> Source | None:
        home = self._homes.path(start.person)
        if start.profile.login is None or start.home == home or _has_key(start):
            return None
        if start.audience:
            start.terms["login"] = f"none: {_NOT_FOR_AUDIENCES}"
            return None
        own = OwnLogin(start.profile, start.person, home, start.request.search_path)
        return own if own.read() else None

    async def _freshen(self, source: Source) -> Credential | None:
        """Have the login refreshed if it is due, and copy it for its borrowers."""
        key = source.key
        if isinstance(source, OwnLogin):
            self._watch(source)
        credential = source.read()
        is_rested = time.monotonic() >= self._tried_at.get(key, 0) + _SOONEST_RETRY - 1
        if _time_left(credential) <= MARGIN and is_rested and key not in self._refreshing:
            self._refreshing[key] = anyio.Event()
            # Not in the borrower's task: cut short, it would spend the token and save no new one.
            self._tasks.start_soon(self._refresh, source)
        if key in self._refreshing:
            await self._refreshing[key].wait()
            credential = source.read()
        _overwrite(self._folder / key, credential.lendable if credential else b"{}")
        return credential

    async def _refresh(self, source: Source) -> None:
        try:
            await source.refresh(self._errands)
            if _time_left(source.read()) <= MARGIN:
                log.warning("a login was not refreshed", login=source.key, cause="the CLI left it")
        except (AgentdError, OSError) as error:
            log.warning("a login was not refreshed", login=source.key, cause=str(error))
        except Exception:
            log.exception("a login was not refreshed", login=source.key)
        finally:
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
            paths = {login_of(source.profile).credential for source in self._borrowed.values()}
            if names & {"", *map(os.path.basename, paths)}:  # an overflow has no name
                self.announce_change()
            await anyio.sleep(0.2)

    def _discard_unused(self) -> None:
        used = {source.key for source in self._borrowed.values()}
        for copy in self._folder.iterdir():
            if copy.name not in used:
                copy.unlink()


def _has_key(start: Start) -> bool:
    return any(provider in start.brokered for provider in start.profile.providers)


def _time_left(credential: Credential | None) -> float:
    if credential is None or credential.expires_at is None:
        return float("inf")
    return credential.expires_at - time.time()


def _overwrite(path: Path, content: bytes) -> None:
    """A mount holds on to the file, so it can't be replaced. Padding saves a second step."""
    with closing(os.open(path, os.O_RDWR | os.O_CREAT, 0o644)) as file:
        os.fchmod(file, 0o644)  # for each borrower's uid; the folder above lets nobody else near
        size = os.fstat(file).st_size
        if os.pread(file, size, 0) != content.ljust(size):
            os.pwrite(file, content.ljust(size), 0)
