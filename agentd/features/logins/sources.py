"""The one place where each login is kept and refreshed: a person's Code home, or an account."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path

from agentd.agents.accounts import Account
from agentd.agents.credentials import Credential, login_of, put_in_home
from agentd.agents.profile import Profile
from agentd.agents.setup import Setup
from agentd.features.logins.accounts import SharedAccounts
from agentd.features.logins.cli_runner import LoginRunner
from agentd.people.callers import Caller
from agentd.people.slots import Person
from agentd.protocol.sessions import StartSession
from agentd.sessions.capture import capture
from agentd.sessions.records import Purpose

_REFRESH_TIMEOUT = 60.0
_SHORT_TURN = "Reply with one word."


@dataclass(frozen=True)
class LoginSource(ABC):
    profile: Profile

    @property
    @abstractmethod
    def key(self) -> str:
        """A file name that no other login has."""

    @property
    @abstractmethod
    def title(self) -> str: ...

    @property
    @abstractmethod
    def sign_in_command(self) -> str: ...

    @abstractmethod
    def read(self) -> Credential | None: ...

    @abstractmethod
    async def refresh(self, runner: LoginRunner) -> None: ...

    async def _have_cli_refresh(
        self, runner: LoginRunner, person: Person, home: Path, search_path: tuple[str, ...]
    ) -> None:
        """Only the CLI knows how to talk to its provider, and refreshes near the expiry."""
        profile, arguments = self.profile, login_of(self.profile).refresh_args
        request = StartSession(
            agent=profile.name,
            argv=arguments,
            terminal=False,
            search_path=search_path,
            timeout=_REFRESH_TIMEOUT,
        )
        # With no command for it, a short turn makes the CLI refresh.
        turn, setup = None if arguments else _SHORT_TURN, Setup()
        setup.add(login_of(profile).lent)
        starting = runner.starter.starting(Caller.of(person), request, Purpose.INTERNAL)
        async with starting as (ctx, spec):
            started = await runner.launch(
                ctx, spec, setup, home, turn if profile.headless else None
            )
        async with runner.running(started):
            await capture(started, turn.encode() if turn and not profile.headless else b"", most=0)


@dataclass(frozen=True)
class OwnLogin(LoginSource):
    person: Person
    home: Path
    search_path: tuple[str, ...]

    @property
    def key(self) -> str:
        return f"person-{self.person.uid}-{self.profile.name}"

    @property
    def title(self) -> str:
        return f"your own login to {self.profile.name}"

    @property
    def sign_in_command(self) -> str:
        return f"agentctl login {self.profile.name}"

    def read(self) -> Credential | None:
        return Credential.in_home(login_of(self.profile), self.home)

    async def refresh(self, runner: LoginRunner) -> None:
        # In the home itself, where the CLI's own lock keeps it apart from the person's sessions.
        await self._have_cli_refresh(runner, self.person, self.home, self.search_path)


@dataclass(frozen=True)
class AccountLogin(LoginSource):
    shared: SharedAccounts
    account: Account

    @property
    def key(self) -> str:
        return f"account-{self.account.id}"

    @property
    def title(self) -> str:
        return f"the shared account {self.account.name}"

    @property
    def sign_in_command(self) -> str:
        return f"agentctl account login {self.account.name}"

    def read(self) -> Credential | None:
        return self.shared.accounts.credential(self.account, login_of(self.profile))

    async def refresh(self, runner: LoginRunner) -> None:
        account, old = self.shared.accounts.by_id(self.account.id), self.read()
        if not (account and old):
            return
        login, keeper = login_of(self.profile), self.shared.keeper_of(account)
        async with runner.spare_home(keeper) as home:
            put_in_home(home, (keeper.uid, keeper.gid), login.credential, old.content)
            try:
                search_path = self.shared.search_path_of(account)
                await self._have_cli_refresh(runner, keeper, home, search_path)
            finally:  # the old refresh token may be spent, however the CLI ended
                new = Credential.in_home(login, home)
                is_later = new and (new.expires_at or 0) > (old.expires_at or 0)
                # Meanwhile a manager may have signed in again, or removed the account.
                if new and is_later and self.read() == old:
                    self.shared.accounts.save_credential(account, new)
