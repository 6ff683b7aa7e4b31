"""Lending a login to a Crew's session, a read-only one, or any with --account."""

import os
from pathlib import Path

from agentd.agents.accounts import Account
from agentd.agents.credentials import login_of
from agentd.agents.login_dir import LoginDir
from agentd.agents.profile import Profile
from agentd.agents.setup import Setup
from agentd.confine.plan import HOME, Access, Bind
from agentd.errors import Conflict, Forbidden, Invalid
from agentd.features.logins.accounts import SharedAccounts
from agentd.features.logins.sources import AccountLogin, LoginSource, OwnLogin
from agentd.features.logins.token_cache import TokenCache
from agentd.kernel.beneath import FOLDER, closing
from agentd.people.homes import Homes
from agentd.protocol.sessions import StartSession
from agentd.sessions.hooks import Service, SessionHooks
from agentd.sessions.records import Note, Record
from agentd.sessions.session import Session
from agentd.sessions.start import SandboxSpec, StartContext, Workspace

_NOTE = Note("login", str)
_KEYLESS = Note("keyless", bool)
_NOT_FOR_AUDIENCES = (
    "no login is lent to a channel's or a guest's turn, since others could have it revealed"
)


class LoginLender(SessionHooks, Service):
    def __init__(self, shared: SharedAccounts, homes: Homes, copies: TokenCache) -> None:
        self._shared = shared
        self._homes = homes
        self._copies = copies
        self._borrowed: dict[str, LoginSource] = {}
        """By session id."""

    def login_of(self, account: Account) -> AccountLogin:
        return AccountLogin(self._shared.profile_of(account), self._shared, account)

    def choose(
        self, ctx: StartContext, ws: Workspace, spec: SandboxSpec, *, brokered: bool
    ) -> LoginSource | None:
        """The login that the session is to borrow, if any. One with a brokered key needs none."""
        if brokered:
            return None
        if ctx.request.account is not None:
            source = self._account_for(ctx, ctx.request.account)
        else:
            source = self._own_login_for(ctx, ws, spec)
        if source:
            require_lendable(ctx, source)
        return source

    async def lend(
        self, ctx: StartContext, spec: SandboxSpec, setup: Setup, home: Path, source: LoginSource
    ) -> None:
        profile, login = source.profile, login_of(source.profile)
        # In an overlay of the login's own home, nobody can rename over the usual file.
        in_place = isinstance(source, OwnLogin) and source.home == home
        login_dir = LoginDir(profile.name, login)
        spec.policy_notes["login"] = f"{source.title}, read-only and without its refresh token"
        if not in_place:
            spec.environment[login.config_variable] = f"{HOME}/{login_dir.folder}"
            setup.add(login.lent)
        if not ctx.live:
            return
        _NOTE.set(ctx.live.session.record, source.key)
        self._borrowed[ctx.live.session.id] = source
        if await self._copies.freshen(source) <= 0:
            remedy = f"`{source.sign_in_command}` renews it"
            spec.notices.append(f"{source.title} has expired and was not refreshed; {remedy}")
        self._copies.follow(source)
        if not in_place:
            _create(login_dir, home, (ctx.person.uid, ctx.person.gid))
        path = login.credential if in_place else login_dir.credential
        copy = spec.open(self._copies.path_of(source))
        spec.steps.append(Bind(f"{HOME}/{path}", copy, Access.READ, source.title))

    async def adopted(self, session: Session) -> None:
        record, request = session.record, session.record.request
        if not _NOTE.get(record):
            return
        if account := self._shared.accounts.named(request.account or ""):
            self._borrowed[session.id] = self.login_of(account)
        elif person := self._shared.people.by_uid(record.uid):
            profile, home = self._shared.catalog.get(request.agent), self._homes.path(person)
            self._borrowed[session.id] = OwnLogin(profile, person, home, request.search_path)

    async def ended(self, session: Session) -> None:
        if self._borrowed.pop(session.id, None):
            self._discard_unused()

    async def recovered(self, live: list[Session]) -> None:
        self._discard_unused()
        for source in self._borrowed.values():
            self._copies.follow(source)

    def _account_for(self, ctx: StartContext, name: str) -> LoginSource | None:
        account, profile = self._shared.find(ctx.caller, name), ctx.profile
        if profile.command is None and account.agent is None:
            return None
        if profile.command and account.agent != profile.name:
            cause = (
                f"the account {name} has neither a login nor a provider's key for {profile.name}"
            )
            raise Invalid("wrong_account", cause, "see `agentctl account list` and `secret list`")
        if ctx.audience.is_outside:
            remedy = f"give the account a key: `agentctl secret set PROVIDER --account {name}`"
            raise Forbidden("needs_key", _NOT_FOR_AUDIENCES, remedy)
        return self.login_of(account)

    def _own_login_for(
        self, ctx: StartContext, ws: Workspace, spec: SandboxSpec
    ) -> LoginSource | None:
        home = self._homes.path(ctx.person)
        is_overlaid = ctx.read_only and ctx.namespaces
        if ctx.profile.login is None or (ws.home == home and not is_overlaid):
            return None
        if ctx.audience.is_outside:
            spec.policy_notes["login"] = f"none: {_NOT_FOR_AUDIENCES}"
            if ctx.live and not _may_bring_a_key(ctx.request):
                _KEYLESS.set(ctx.live.session.record, True)
            return None
        own = OwnLogin(ctx.profile, ctx.person, home, ctx.request.search_path)
        return own if own.read() else None

    def _discard_unused(self) -> None:
        self._copies.keep_only({source.key for source in self._borrowed.values()})


def missing_key(record: Record) -> str | None:
    """A remedy, if the session has neither a key nor a login."""
    if not _KEYLESS.get(record):
        return None
    return f"{record.person} has no key for it, and {_NOT_FOR_AUDIENCES}: use `agentctl secret set`"


def require_key(profile: Profile, record: Record) -> None:
    """For a turn that failed. The CLI's own advice, to sign in, would not help in this one."""
    if _KEYLESS.get(record) and record.exit_code and not (record.ended_by or record.limits_hit):
        cause = f"{record.person} has no key for {profile.name}, and {_NOT_FOR_AUDIENCES}"
        provider = next(iter(profile.providers), "PROVIDER")
        remedy = f"set one with `agentctl secret set {provider}`; -p {record.project} shares it"
        raise Conflict("turn_failed", cause, remedy)


def _may_bring_a_key(request: StartSession) -> bool:
    return any("KEY" in name or "TOKEN" in name for name in request.env)


def _create(login_dir: LoginDir, home: Path, owner: tuple[int, int]) -> None:
    try:
        with closing(os.open(home, FOLDER)) as folder:
            login_dir.create(folder, owner)
    except OSError as error:
        cause = f"cannot prepare ~/{login_dir.folder} for the login: {error.strerror}"
        raise Conflict("bad_home", cause, "move it aside, from a session") from error


def require_lendable(ctx: StartContext, source: LoginSource) -> None:
    if not ctx.namespaces:
        cause = "a login is lent as a read-only mount, and this daemon makes no namespaces"
        raise Conflict("needs_namespaces", cause, "use a login of your own: `agentctl login`")
    if source.read() is None:
        remedy = f"a manager signs it in with `{source.sign_in_command}`"
        raise Conflict("not_signed_in", f"{source.title} is not signed in", remedy)
