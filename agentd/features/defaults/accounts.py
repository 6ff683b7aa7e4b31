"""Which account a session uses when its request names none. No default stops a start."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from agentd.agents.accounts import Account
from agentd.agents.credentials import Credential
from agentd.agents.profile import Profile
from agentd.errors import NotFound
from agentd.features.logins.accounts import SharedAccounts
from agentd.features.network.egress import Egress
from agentd.features.secrets.keys import ProviderKeys
from agentd.gateway.vault import Holder
from agentd.people.callers import Caller
from agentd.people.homes import Homes
from agentd.protocol.secrets import Scope
from agentd.protocol.sessions import NO_ACCOUNT, StartSession
from agentd.sessions.records import Record
from agentd.sessions.start import StartContext

_NOT_SHARED = "there is no account of that name that is shared with you"
_NOT_SIGNED_IN = "it is not signed in"


@dataclass(frozen=True)
class Default:
    account: str
    """Or NO_ACCOUNT."""
    whose: str
    is_fallback: bool
    """It gives way to a key or a login that the session has anyway."""
    saver: Caller | None = None
    """Who saved it for the project."""


@dataclass(frozen=True)
class Choice:
    account: str | None
    why: str | None = None
    """For `policy`. None if no account came into question."""
    default: Default | None = None
    notices: tuple[str, ...] = ()

    def applied_to(self, ctx: StartContext) -> StartContext:
        return replace(ctx, request=replace(ctx.request, account=self.account))


@dataclass(frozen=True)
class AccountChooser:
    shared: SharedAccounts
    keys: ProviderKeys
    egress: Egress
    homes: Homes

    def choose(self, ctx: StartContext, saved: Sequence[tuple[Caller, str]]) -> Choice:
        """`saved` has the project's defaults and who saved each, in order of precedence."""
        if ctx.request.account == NO_ACCOUNT:
            return Choice(None, "none, as --no-account asks")
        if ctx.request.account is not None:
            return Choice(ctx.request.account, f"{ctx.request.account}, named with --account")
        passed, notices, left_out = list[str](), list[str](), list[str]()
        for default in self._defaults(ctx, saved):
            name = default.account
            if not (objection := self._objection(ctx, default)):
                account = None if name == NO_ACCOUNT else name
                why = "; ".join([f"{account or 'none'}, {default.whose}", *passed])
                return Choice(account, why, default, tuple(notices))
            passed.append(f"not {name}, {default.whose}: {objection}")
            left_out.append(f"--account {name}, {default.whose}, is left out: {objection}")
            # Somebody meant it for this session, and now another key or login will pay.
            if objection in (_NOT_SHARED, _NOT_SIGNED_IN) and ctx.profile.command:
                notices.append(left_out[-1])
        # A provider that is named needs no key, or has one, or else the start is refused.
        if left_out and ctx.profile.command and not (ctx.request.provider or self._own_means(ctx)):
            notices = left_out  # nothing pays, and the agent will only say to log in
        return Choice(None, "; ".join(["none", *passed]) if passed else None, None, tuple(notices))

    def passed_on(self, record: Record, request: StartSession) -> StartSession:
        """A guest's turn is paid for as the session that asks, as far as that suits its agent."""
        profile, used = self.shared.catalog.get(request.agent), record.request
        provider = self.keys.config.settings.providers.get(used.provider or "")
        if provider and provider.api in profile.providers:
            request = replace(request, provider=used.provider)
        account = self.shared.accounts.named(used.account or "")
        if account and self._has_key(account, profile, request.provider):
            return replace(request, account=account.name)
        return replace(request, account=(record.asked or used).account)

    def _defaults(
        self, ctx: StartContext, saved: Sequence[tuple[Caller, str]]
    ) -> Iterator[Default]:
        """From the narrowest to the widest."""
        own, shared = list[Default](), list[Default]()
        for saver, name in saved:
            whose = f"a default that {saver.actor} saved"
            # A project's is meant for its agents, so a script keeps the key that it has.
            default = Default(name, whose, not ctx.profile.command, saver)
            (own if saver.uid == ctx.person.uid else shared).append(default)
        yield from own
        if personal := self.shared.defaults.of_person(ctx.person.uid):
            yield Default(personal, f"the default of {ctx.person.name}", is_fallback=False)
        yield from shared
        if (general := self.shared.defaults.of_daemon()) and self._usable(ctx, general):
            yield Default(general, "the daemon's default", is_fallback=True)

    def _usable(self, ctx: StartContext, name: str) -> Account | None:
        try:
            return self.shared.find(ctx.caller, name)
        except NotFound:
            return None

    def _objection(self, ctx: StartContext, default: Default) -> str | None:
        """Why this default is not the one for the session."""
        if default.account == NO_ACCOUNT:
            return None
        if not (account := self._usable(ctx, default.account)):
            return _NOT_SHARED
        profile, provider = ctx.profile, ctx.request.provider
        has_key = self._has_key(account, profile, provider) and self.egress.check(ctx)
        takes_login = ctx.namespaces and not (provider or ctx.audience.is_outside)
        if not (has_key or (takes_login and account.agent == profile.name)):
            return f"it has no key or login for {provider or profile.name} in this session"
        if default.is_fallback and (own := self._own_means(ctx)):
            return f"{own} comes first"
        return None if has_key or self.shared.accounts.is_signed_in(account) else _NOT_SIGNED_IN

    def _has_key(self, account: Account, profile: Profile, provider: str | None) -> bool:
        return self.keys.serve([Holder(Scope.ACCOUNT, account.id)], profile, provider)

    def _own_means(self, ctx: StartContext) -> str | None:
        """What the session would pay with if it had no account."""
        profile, request = ctx.profile, ctx.request
        for holder in self.keys.payers(ctx):
            if self.keys.serve([holder], profile, request.provider):
                return f"the {holder.scope}'s own key"
        if request.provider:
            return None
        owners = "|".join(map(re.escape, (profile.name, *profile.providers)))
        for variable in (*request.env, *(each.partition("=")[0] for each in request.secrets)):
            if re.fullmatch(rf"({owners})_\w*(KEY|TOKEN)", variable, re.IGNORECASE):
                return f"the key in {variable}"
        login = None if ctx.audience.is_outside else profile.login
        is_signed_in = login and Credential.in_home(login, self.homes.path(ctx.person))
        return "the person's own login" if is_signed_in else None
