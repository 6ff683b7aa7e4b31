"""Getting a login, for a person or for a shared account: by signing in, or by import."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

import anyio
import structlog
from anyio.abc import TaskGroup, TaskStatus

from agentd.agents.accounts import Account
from agentd.agents.credentials import Credential, login_of, put_in_home
from agentd.agents.profile import Profile
from agentd.agents.setup import Setup
from agentd.errors import AgentdError, Conflict, Invalid, NotFound, TooLarge, Unavailable
from agentd.features.logins.accounts import SharedAccounts
from agentd.features.logins.cli_runner import LoginRunner
from agentd.features.logins.token_cache import TokenCache
from agentd.features.network.forwards import Forwards
from agentd.people.callers import Caller
from agentd.people.homes import Homes
from agentd.protocol.logins import MAX_FILE, ImportLogin, LoginFiles, LoginInfo, SignIn
from agentd.protocol.sessions import StartSession
from agentd.protocol.terminal import Attach
from agentd.sessions.records import Purpose
from agentd.sessions.session import Session

log = structlog.get_logger()

SIGN_IN_TIMEOUT = 15 * 60.0
_MAX_QUOTED = 400


@dataclass
class _Attempt:
    agent: str
    session: Session | None = None
    outcome: LoginInfo | AgentdError | None = None
    over: anyio.Event = field(default_factory=anyio.Event)

    async def end(self) -> None:
        if self.session:
            await self.session.stop("stop", grace=3)
        await self.over.wait()


@dataclass(frozen=True)
class Logins:
    shared: SharedAccounts
    homes: Homes
    runner: LoginRunner
    copies: TokenCache
    forwards: Forwards
    tasks: TaskGroup
    _attempts: dict[int, _Attempt] = field(default_factory=dict)
    """Each person's latest attempt."""

    def files(self, agent: str) -> LoginFiles:
        login = login_of(self.shared.catalog.get(agent))
        return LoginFiles(
            login.credential, login.settings, login.config_variable, login.config_folder
        )

    def own(self, caller: Caller, agent: str) -> LoginInfo:
        home = self.homes.path(caller.require_person())
        found = Credential.in_home(login_of(self.shared.catalog.get(agent)), home)
        return LoginInfo(agent, None, found is not None, found.expires_at if found else None)

    def import_login(self, caller: Caller, agent: str, request: ImportLogin) -> LoginInfo:
        """The caller has read the files, with their own rights: the daemon opens none of them."""
        profile, account = self._subject(caller, agent, request.account)
        login = login_of(profile)
        for path, text in {**request.settings, login.credential: request.credential}.items():
            if len(text.encode()) > MAX_FILE:
                raise TooLarge("too_large", f"{path} is over {MAX_FILE} bytes", "shorten it")
        for path in request.settings.keys() - (() if account else login.settings):
            cause = f"{path[:200]!r} is not among the settings that go with this login"
            raise Invalid("bad_import", cause, "leave it out")
        credential = Credential.parse(login, request.credential.removeprefix("\ufeff").encode())
        if credential is None:
            cause = f"{login.credential} holds no login: it is empty, or not a JSON object"
            raise Invalid("bad_import", cause, "sign in instead, without --import")
        if account:
            return self._keep(caller, account, credential, request.search_path)
        person = caller.require_person()
        home, owner, notices = self.homes.prepare(person), (person.uid, person.gid), []
        try:
            put_in_home(home, owner, login.credential, credential.content)
        except OSError as error:
            cause = f"cannot write ~/{login.credential} in your sessions' home: {error.strerror}"
            raise Conflict("bad_home", cause, "move what is in the way, from a session") from error
        for path, text in request.settings.items():
            try:
                put_in_home(home, owner, path, text.encode(), replace=False)
                notices.append(f"~/{path} is imported")
            except OSError as error:
                notices.append(f"~/{path} is left as your sessions have it: {error.strerror}")
        return LoginInfo(agent, None, True, credential.expires_at, tuple(notices))

    async def begin(self, caller: Caller, agent: str, request: SignIn) -> int | None:
        """Start the CLI's sign-in. Returns the master of a pty that shows it, if it still runs."""
        profile, account = self._subject(caller, agent, request.account)
        uid = caller.require_person().uid
        while (earlier := self._attempts.get(uid)) and not earlier.over.is_set():
            await earlier.end()
        attempt = self._attempts[uid] = _Attempt(agent)
        await self.tasks.start(self._run_attempt, attempt, caller, profile, account, request)
        if attempt.session is None:
            assert isinstance(attempt.outcome, AgentdError)
            raise attempt.outcome
        with suppress(Conflict, Unavailable):  # it has ended, and `finish` will say how
            if pane := attempt.session.pane:
                return await pane.attach(Attach(request.term, request.columns, request.rows))
        return None

    async def finish(self, caller: Caller, agent: str) -> LoginInfo:
        """End the sign-in if the person has left it, and return its outcome."""
        attempt = self._attempts.get(caller.require_person().uid)
        if attempt is None or attempt.agent != agent:
            cause = f"you have begun no sign-in to {agent}, or the daemon has restarted since"
            raise NotFound("no_sign_in", cause, "begin again")
        await attempt.end()
        if isinstance(attempt.outcome, LoginInfo):
            return attempt.outcome
        raise attempt.outcome or _not_signed_in(agent, "")

    def _subject(
        self, caller: Caller, agent: str, name: str | None
    ) -> tuple[Profile, Account | None]:
        profile = self.shared.catalog.get(agent)
        login_of(profile)
        account = None if name is None else self.shared.to_manage(caller, name)
        if account and self.shared.profile_of(account).name != agent:
            cause = f"{name} is an account of {account.agent}, not of {agent}"
            raise Invalid("wrong_account", cause, "see `agentctl account list`")
        return profile, account

    async def _run_attempt(
        self,
        attempt: _Attempt,
        caller: Caller,
        profile: Profile,
        account: Account | None,
        request: SignIn,
        task_status: TaskStatus[None],
    ) -> None:
        login = login_of(profile)
        try:
            async with self._home(caller, account) as home:
                before = Credential.in_home(login, home)
                async with self._signing_in(caller, profile, request, home) as attempt.session:
                    task_status.started()
                    await attempt.session.ended()
                    words = self.runner.last_output(attempt.session)
                after = Credential.in_home(login, home)
            if after is None or after == before:
                raise _not_signed_in(profile.name, words)
            if account:
                account = self.shared.to_manage(caller, account.name)
                attempt.outcome = self._keep(caller, account, after, request.search_path)
            else:
                attempt.outcome = self.own(caller, profile.name)
        except AgentdError as error:
            attempt.outcome = error
        except Exception as error:  # raising in this background task would end the daemon
            log.exception("a sign-in failed", agent=profile.name)
            attempt.outcome = Unavailable("sign_in_failed", str(error), "see the daemon's log")
        finally:
            attempt.over.set()
        if attempt.session is None:
            task_status.started()

    @asynccontextmanager
    async def _home(self, caller: Caller, account: Account | None) -> AsyncIterator[Path]:
        person = caller.require_person()
        if account:
            async with self.runner.spare_home(person) as home:
                yield home
        else:
            yield self.homes.prepare(person)

    @asynccontextmanager
    async def _signing_in(
        self, caller: Caller, profile: Profile, request: SignIn, home: Path
    ) -> AsyncIterator[Session]:
        login = login_of(profile)
        session = StartSession(
            agent=profile.name,
            argv=(*login.args, *request.args),
            env=login.env,
            columns=request.columns,
            rows=request.rows,
            search_path=request.search_path,
            timeout=SIGN_IN_TIMEOUT,
        )
        async with self.runner.starter.starting(caller, session, Purpose.INTERNAL) as (ctx, spec):
            if ctx.live and (port := login.callback_port):
                await self.forwards.publish(ctx.live.session, port, port)
            started = await self.runner.launch(ctx, spec, Setup(), home)
        async with self.runner.running(started):
            yield started.session

    def _keep(
        self, caller: Caller, account: Account, credential: Credential, search_path: Sequence[str]
    ) -> LoginInfo:
        assert account.agent
        self.shared.accounts.save_credential(account, credential)
        keeper = caller.person or self.shared.keeper_of(account)
        self.shared.accounts.set_keeper(account, keeper.uid, search_path)
        self.copies.announce_change()
        self.shared.events.publish("account.signed_in", account=account.name)
        return LoginInfo(account.agent, account.name, True, credential.expires_at)


def _not_signed_in(agent: str, last_output: str) -> AgentdError:
    words = " ".join(last_output.split())[-_MAX_QUOTED:]
    cause = f"{agent} saved no new login" + (f"; it last said: {words}" if words else "")
    return Conflict("not_signed_in", cause, "try again, or sign in elsewhere and use --import")
