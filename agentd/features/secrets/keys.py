"""Providers' keys: which providers a session can call, and whose key the gateway adds for each."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from secrets import token_hex

from agentd.agents.profile import Profile
from agentd.agents.setup import Setup
from agentd.errors import Conflict, Invalid, NotFound
from agentd.features.network.gateway import GatewayService
from agentd.features.secrets.owners import Holders, serving
from agentd.gateway import proxy_env
from agentd.gateway.messages import Key
from agentd.gateway.providers import Api
from agentd.gateway.vault import Holder, Vault
from agentd.protocol.secrets import ProviderInfo, Scope
from agentd.sessions.hooks import SessionHooks
from agentd.sessions.records import Note
from agentd.sessions.registry import Sessions
from agentd.sessions.session import Session
from agentd.sessions.start import SandboxSpec, StartContext
from agentd.settings import Config
from agentd.settings.providers import Provider


@dataclass(frozen=True)
class _Brokering:
    """Kept in the session's record. The token works only on that session's loopback."""

    token: str
    providers: list[Api]
    """The session can call each provider of these APIs for which a holder has a key."""
    holders: list[Holder]


_KEYS = Note("keys", _Brokering)


@dataclass(frozen=True)
class ProviderKeys(SessionHooks):
    config: Config
    vault: Vault
    gateway: GatewayService
    sessions: Sessions
    holders: Mapping[Scope, Holders]

    def providers(self) -> list[ProviderInfo]:
        return [
            ProviderInfo(name, provider.api, provider.url, provider.needs_key)
            for name, provider in self.config.settings.providers.items()
        ]

    def provider(self, name: str) -> Provider:
        if provider := self.config.settings.providers.get(name):
            return provider
        cause = f"there is no provider {name[:80]!r}"
        remedy = "see `agentctl provider list`; an administrator adds one in the settings"
        raise NotFound("no_such_provider", cause, remedy)

    def payers(self, ctx: StartContext) -> list[Holder]:
        """Those whose keys the session may use. For each provider, the first that has one pays."""
        holders = serving(self.holders, ctx)
        # An account may be a subscription with no key, and then nobody else's is to be charged.
        return [holder for holder in holders if holder.scope is Scope.ACCOUNT] or holders

    def serve(self, holders: Sequence[Holder], profile: Profile, provider: str | None) -> bool:
        """Whether they have a key that this agent can use, for that provider or else for any."""
        keys = self._keys(holders, _apis_of(profile))
        return any(key.secret and provider in (None, key.provider) for key in keys)

    def check(self, ctx: StartContext, *, online: bool) -> None:
        """Refuse a --provider that the session could not call."""
        if (name := ctx.request.provider) is None:
            return
        provider, profile = self.provider(name), ctx.profile
        if provider.api not in profile.providers:
            cause = f"{name} speaks the {provider.api} API, which {profile.name} does not"
            raise Invalid("wrong_provider", cause, "see `agentctl provider list`")
        if not online:
            cause = f"{name} is reached through the key broker, and this session has no proxy"
            raise Conflict("no_broker", cause, "leave out --provider, or give it a network")
        holders = self.payers(ctx)
        if provider.needs_key and not self.vault.find_key(holders, name):
            account = ctx.request.account
            whose = f"the account {account}" if account else "this session"
            cause = f"{whose} has no key for {name}"
            if any(name in self.vault.of(holder) for holder in holders):
                cause += ": the secret of that name was not stored as one"
            command = f"agentctl secret set {name}{f' --account {account}' if account else ''}"
            raise NotFound("no_key", cause, f"store one with `{command}`")

    def broker(self, ctx: StartContext, spec: SandboxSpec, setup: Setup) -> bool:
        """Have the gateway add providers' keys to model calls. Returns whether it has any."""
        holders, apis = self.payers(ctx), _apis_of(ctx.profile)
        keys = self._keys(holders, apis)
        if not (chosen := _chosen(ctx, keys)):
            return False
        token = f"agentd-{token_hex(20)}" if ctx.live else "(made at the start)"
        for api, fragment in ctx.profile.providers.items():
            if name := chosen.get(api):
                setup.add(fragment, url=f"{proxy_env.URL}/{name}", token=token)
        _explain(ctx, spec, keys, chosen)
        if ctx.live:
            _KEYS.set(ctx.live.session.record, _Brokering(token, apis, holders))
            self._tell(ctx.live.session)
        return True

    def renew(self, holder: Holder | None = None) -> None:
        """Pass a change on to the sessions that use this holder's keys, or to all."""
        for session in self.sessions.live.values():
            if (brokering := _KEYS.get(session.record)) and holder in (None, *brokering.holders):
                self._tell(session)

    async def adopted(self, session: Session) -> None:
        self._tell(session)

    def _tell(self, session: Session) -> None:
        if (brokering := _KEYS.get(session.record)) and session.pidfd is not None:
            keys = self._keys(brokering.holders, brokering.providers)
            self.gateway.update_policy(session, token=brokering.token, keys=tuple(keys))

    def _keys(self, holders: Sequence[Holder], apis: Sequence[Api]) -> list[Key]:
        """One for each provider that can be called. It has no secret if none is needed or held."""
        keys = []
        for name, provider in self.config.settings.providers.items():
            holder = self.vault.find_key(holders, name)
            if provider.api in apis and (holder or not provider.needs_key):
                key = Key(
                    provider=name,
                    api=Api(provider.api),
                    url=provider.root,
                    secret=self.vault.of(holder)[name].value if holder else "",
                    held_by=holder.scope if holder else Scope.PERSON,
                    header=provider.key_header,
                    query=provider.query,
                    add_version=provider.add_version,
                )
                keys.append(key)
        return keys


def _apis_of(profile: Profile) -> list[Api]:
    return [Api(name) for name in profile.providers]


def _chosen(ctx: StartContext, keys: Sequence[Key]) -> dict[str, str]:
    """For each API, the provider that the program is pointed at."""
    named = {key.api.value: key.provider for key in keys if key.provider == ctx.request.provider}
    if named and ctx.profile.command:  # an agent that was offered several might pick another
        return named
    # One that needs no key is never chosen unasked, or it would displace everybody's login.
    return {key.api.value: key.provider for key in reversed(keys) if key.secret} | named


def _explain(
    ctx: StartContext, spec: SandboxSpec, keys: Sequence[Key], chosen: Mapping[str, str]
) -> None:
    if held := [key.provider for key in keys if key.secret]:
        spec.policy_notes["keys"] = f"{', '.join(held)}: kept by the gateway, not in the session"
    if any(key.provider != key.api for key in keys) or ctx.request.provider:
        used = [f"{name} for the {api} API" for api, name in sorted(chosen.items())]
        others = [key.provider for key in keys if key.provider not in chosen.values()]
        also = f"; also {', '.join(others)}, at {proxy_env.URL}/NAME" if others else ""
        spec.policy_notes["providers"] = ", ".join(used) + also
    for api, name in chosen.items() if ctx.profile.command and not ctx.request.provider else ():
        rivals = [key.provider for key in keys if key.api == api and key.secret]
        if name != api and rivals[1:]:
            spec.notices.append(f"it calls {name}; --provider chooses {' or '.join(rivals[1:])}")
