"""Which hosts a session may reach: decided at its start, and changed while it runs."""

import socket
import sqlite3
from collections.abc import Iterable, Sequence, Set
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import PurePath

from agentd.confine.plan import DNS_PORT, File
from agentd.errors import Conflict, Invalid, NotFound, TooMany
from agentd.features.network.gateway import GatewayService, listening
from agentd.gateway import messages, proxy_env, rules
from agentd.gateway.host_store import HostStore
from agentd.gateway.interfaces import own_addresses
from agentd.gateway.messages import Endpoint
from agentd.gateway.packages import Indexes, Packages
from agentd.people.callers import Caller
from agentd.projects.registry import Project, Projects
from agentd.protocol.hosts import ANY, Rule
from agentd.protocol.network import AllowedHost, Mode
from agentd.sessions import host_access
from agentd.sessions.authorization import require_right_to
from agentd.sessions.hooks import SessionHooks
from agentd.sessions.landlock_only import require_namespaces
from agentd.sessions.records import Note, Records
from agentd.sessions.registry import Sessions
from agentd.sessions.session import Session
from agentd.sessions.start import SandboxSpec, StartContext
from agentd.settings import Config

PROXY = Endpoint(purpose=messages.ListenerKind.PROXY, port=proxy_env.PORT)
DNS = Endpoint(purpose=messages.ListenerKind.DNS, port=DNS_PORT)
MAX_RULES = 300
MAX_SAVED = 150  # which leaves each session room for those of the settings, and for its own
_INDEX_SETTINGS = {
    "python3": "index-url in pip.conf",
    "npm": "registry in ~/.npmrc",
    "micromamba": "channel_alias in ~/.condarc",
}


@dataclass
class _Allowlist:
    """Kept in the session's record."""

    mode: Mode
    sources: dict[str, str] = field(default_factory=dict)
    """For each rule, where it came from."""
    mirrors: list[str] = field(default_factory=list)
    transparent: bool = False
    """Whether the session has a resolver, and its connections are diverted to the gateway."""

    def add(self, hosts: Iterable[str], source: str) -> None:
        new = [rule for rule in _canonical(hosts) if rule not in self.sources]
        _check_count(len({*self.sources, *new}))
        self.sources |= dict.fromkeys(new, source)

    def listing(self) -> list[AllowedHost]:
        mirrors = [AllowedHost(host, "packages") for host in self.mirrors]
        return [*(AllowedHost(*entry) for entry in self.sources.items()), *mirrors]


_NOTE = Note("network", _Allowlist)


@dataclass(frozen=True, eq=False)
class Egress(SessionHooks):
    config: Config
    gateway: GatewayService
    host_store: HostStore
    packages: Packages
    projects: Projects
    sessions: Sessions
    records: Records

    def check(self, ctx: StartContext) -> bool:
        """Refuse what the caller may not ask for. Returns whether the session will have a proxy."""
        return ctx.namespaces and self._decide(ctx, self._mode(ctx)).mode is not Mode.NONE

    async def connect(self, ctx: StartContext, spec: SandboxSpec) -> Set[int]:
        """Returns the ports of the host's loopback on which its package indexes listen."""
        if not ctx.namespaces:
            return await self._connect(ctx, spec, Mode.PUBLIC, (), packages=False)
        settings = self.config.settings.network
        packages = self.config.private if settings.packages is None else settings.packages
        return await self._connect(ctx, spec, self._mode(ctx), (), packages)

    async def connect_internal(
        self,
        ctx: StartContext,
        spec: SandboxSpec,
        *,
        hosts: Sequence[str] = (),
        packages: bool = False,
    ) -> Set[int]:
        """An internal session has no network without this. `hosts` may exceed the ceiling."""
        return await self._connect(ctx, spec, Mode.ALLOWLIST, hosts, packages)

    async def adopted(self, session: Session) -> None:
        allowlist = _allowlist_of(session)
        if allowlist.mode is Mode.NONE:
            return
        self._apply(session, allowlist)
        listener = self.gateway.client.inherit(session.id, PROXY)
        listener = listener or await self.gateway.listen_inside(session, proxy_env.PORT)
        resolver = self.gateway.client.inherit(session.id, DNS)
        if allowlist.transparent and resolver is None:
            resolver = await self.gateway.socket_inside(session, kind=socket.SOCK_DGRAM)
            resolver.bind(("127.0.0.1", DNS_PORT))
        self._hand_over(session, listener, resolver)

    def hosts_of(self, session: Session) -> list[AllowedHost]:
        return _allowlist_of(session).listing()

    def saved_in(self, project: Project) -> list[AllowedHost]:
        return [AllowedHost(host, "project") for host in self.host_store.saved(project.id)]

    async def allow(self, caller: Caller, session: Session, hosts: Sequence[str]) -> None:
        session.require_live()
        require_namespaces(session.record.namespaces, "an allowlist")
        await session.launched.wait()
        allowlist = _allowlist_of(session)
        if allowlist.mode is Mode.NONE:
            cause = f"{session.record.name} was started with no network"
            raise Conflict("no_network", cause, "start one with --network allowlist")
        new = self._widening(caller, self.project_of(session), hosts, allowlist.sources)
        allowlist.add(new, "request")
        _note_host_access(session, new)
        await self._change({session: allowlist})

    async def save(self, caller: Caller, project: Project, hosts: Sequence[str]) -> None:
        """Allow hosts in all of a project's sessions, those that are running too."""
        self.store(caller, project, hosts)
        await self.pass_on(project, added=hosts)

    def store(self, caller: Caller, project: Project, hosts: Sequence[str]) -> None:
        """The half of `save` that can be part of a transaction."""
        self._widening(caller, project, hosts, already=())
        _check_count(len({*self.host_store.saved(project.id), *hosts}), MAX_SAVED)
        self.host_store.save(project.id, _canonical(hosts))

    async def pass_on(
        self, project: Project, *, added: Sequence[str] = (), removed: Sequence[str] = ()
    ) -> None:
        """Give a change of the project's list to its running sessions."""
        live = {session: _without(its, removed) for session, its in self._live_in(project).items()}
        for allowlist in live.values():
            with suppress(TooMany):  # One session's full list must not stop the owner.
                allowlist.add(added, "project")
        await self._change(live)

    async def revoke(self, session: Session, hosts: Sequence[str]) -> None:
        """Anyone may narrow their own session."""
        session.require_live()
        allowlist = _allowlist_of(session)
        _require_listed(hosts, [*allowlist.sources, *allowlist.mirrors])
        await self._change({session: _without(allowlist, hosts)})

    async def forget(self, project: Project, hosts: Sequence[str]) -> None:
        _require_listed(hosts, self.host_store.saved(project.id))
        try:
            self.host_store.forget(project.id, _canonical(hosts))
        finally:  # on a full disk too
            await self.pass_on(project, removed=hosts)

    def narrowed(self, session: Session) -> Mode | None:
        """The session's kind of network, if that is less than the default."""
        mode = _allowlist_of(session).mode
        return mode if _is_wider(Mode(self.config.settings.network.default), mode) else None

    def project_of(self, session: Session) -> Project:
        project = self.projects.by_id(session.record.project_id or 0)
        if project is None:
            cause = f"the project of {session.record.name} has been removed"
            raise NotFound("no_such_project", cause, "see `agentctl project list`")
        return project

    async def _connect(
        self, ctx: StartContext, spec: SandboxSpec, mode: Mode, hosts: Sequence[str], packages: bool
    ) -> Set[int]:
        indexes = await self._indexes(ctx, spec) if packages and mode is not Mode.NONE else None
        if not ctx.namespaces:
            spec.policy_notes["network"] = "the host's own, with no allowlist and no key broker"
            return set()
        allowlist = self._decide(ctx, mode, hosts)
        allowlist.mirrors = sorted(map(str, indexes.destinations)) if indexes else []
        spec.policy_notes["network"] = _describe(allowlist)
        if mode is Mode.NONE:
            return set()
        allowlist.transparent = not (ctx.live and ctx.live.sandbox.divert_error)
        # In no_proxy, `dev` also means example.dev, which then needs the transparent route.
        own_names = [ctx.hostname] if allowlist.transparent else []
        spec.environment |= proxy_env.environment(own_names)
        ssh_config = proxy_env.ssh_config([ctx.hostname])
        spec.steps += [
            File(proxy_env.CONNECT, proxy_env.CONNECT_SCRIPT, "a way through the proxy", 0o755),
            File("/etc/ssh/ssh_config", ssh_config, "sends ssh through the proxy"),
        ]
        if ctx.live:
            # No await since the project's hosts were read: a later revocation finds this session.
            self._apply(ctx.live.session, allowlist)
            listener = listening(await ctx.live.sandbox.socket(), proxy_env.PORT)
            self._hand_over(ctx.live.session, listener, ctx.live.sandbox.take_resolver())
        return indexes.loopback_ports if indexes else set()

    def _hand_over(
        self, session: Session, listener: socket.socket, resolver: socket.socket | None
    ) -> None:
        if resolver:
            listener.setsockopt(socket.SOL_IP, socket.IP_TRANSPARENT, 1)
            self.gateway.keep_names(session)
            self.gateway.add_listener(session, DNS, resolver)
        self.gateway.add_listener(session, PROXY, listener)

    def _decide(self, ctx: StartContext, mode: Mode, hosts: Sequence[str] = ()) -> _Allowlist:
        allowlist = _Allowlist(mode)
        if mode is not Mode.NONE:
            allowlist.add(self.config.settings.network.allow, "settings")
            allowlist.add(ctx.profile.hosts, "profile")
            allowlist.add(hosts, "agentd")
            allowlist.add(self.host_store.saved(ctx.project.id) if ctx.project else (), "project")
            new = self._widening(
                ctx.caller, ctx.project, ctx.request.allow_hosts, allowlist.sources
            )
            allowlist.add(new, "request")
            if ctx.live:
                _note_host_access(ctx.live.session, new)
        return allowlist

    def _mode(self, ctx: StartContext) -> Mode:
        settings, asked, modes = self.config.settings.network, ctx.request.network, list(Mode)
        if asked is not None and asked not in modes:
            cause = f"{asked[:40]!r} is not a kind of network"
            raise Invalid("bad_network", cause, f"choose one of {', '.join(modes)}")
        mode = Mode(asked or settings.default)
        if _is_wider(mode, Mode(settings.default)):
            require_right_to(
                f"ask for --network {mode}",
                ctx.caller,
                ctx.project,
                within_ceiling=mode is not Mode.PUBLIC or settings.public,
                setting="network.public",
            )
        if mode is Mode.NONE and ctx.request.allow_hosts:
            cause = "a session with no network can be allowed no host"
            raise Invalid("bad_network", cause, "add --network allowlist")
        return mode

    async def _indexes(self, ctx: StartContext, spec: SandboxSpec) -> Indexes:
        indexes = await self.packages.indexes()
        spec.environment |= indexes.environment
        shown = self.config.settings.folders.etc  # where the session has the host's own file
        spec.steps += [
            File(path, text.encode(), "names the host's package mirrors")
            for path, text in indexes.files.items()
            if ctx.namespaces and not any(map(PurePath(path).is_relative_to, shown))
        ]
        spec.notices += [f"a package index is not allowed: {cause}" for cause in indexes.unreadable]
        spec.notices += [
            f"the host's {tool} did not name its package index, so that is not allowed: set"
            f" {_INDEX_SETTINGS[tool]}"
            for tool in indexes.unanswered
        ]
        return indexes

    def _widening(
        self, caller: Caller, project: Project | None, hosts: Sequence[str], already: Iterable[str]
    ) -> list[str]:
        """Those of the hosts that are not yet allowed, provided that the caller may allow them.

        The others are not kept, or they would outlive the revoking of the rule that covers them.
        """
        _check_count(len(hosts))
        wanted = [Rule.parse(host) for host in hosts]
        if any(rule.host == ANY for rule in wanted):
            raise Invalid("bad_host", "* would allow every host", "use --network public")
        allowed = [Rule.parse(host) for host in already]
        ceiling = [Rule.parse(host) for host in self.config.settings.network.ceiling]
        own = own_addresses() if wanted else ()
        new = [rule for rule in wanted if not rules.is_within(rule, allowed, own)]
        for rule in new:
            if rules.names_the_host(rule, own):
                caller.require_host(f"allow {rule}, which leads to the daemon's host")
            within = rules.is_within(rule, ceiling, own)
            require_right_to(
                f"allow {rule}", caller, project, within_ceiling=within, setting="network.ceiling"
            )
        return [str(rule) for rule in new]

    def _live_in(self, project: Project) -> dict[Session, _Allowlist]:
        live = [s for s in self.sessions.live.values() if s.record.project_id == project.id]
        allowlists = {session: _allowlist_of(session) for session in live}
        return {
            session: allowlist
            for session, allowlist in allowlists.items()
            if allowlist.mode is not Mode.NONE
        }

    async def _change(self, allowlists: dict[Session, _Allowlist]) -> None:
        for session, allowlist in allowlists.items():
            self._apply(session, allowlist)
            session.publish("network.changed", hosts=list(allowlist.sources))
            with suppress(sqlite3.OperationalError):
                self.records.save(session.record)
        await self.gateway.client.settle()

    def _apply(self, session: Session, allowlist: _Allowlist) -> None:
        _NOTE.set(session.record, allowlist)
        if session.pidfd is not None:
            self.gateway.update_policy(
                session,
                allowed=tuple(allowlist.sources),
                mirrors=tuple(allowlist.mirrors),
                public=allowlist.mode is Mode.PUBLIC,
            )


def _allowlist_of(session: Session) -> _Allowlist:
    return _NOTE.get(session.record) or _Allowlist(Mode.NONE)


def _is_wider(mode: Mode, than: Mode) -> bool:
    return list(Mode).index(mode) > list(Mode).index(than)


def _canonical(hosts: Iterable[str]) -> list[str]:
    return [str(Rule.parse(host)) for host in hosts]


def _without(allowlist: _Allowlist, hosts: Sequence[str]) -> _Allowlist:
    gone = _canonical(hosts)
    sources = {rule: source for rule, source in allowlist.sources.items() if rule not in gone}
    mirrors = [rule for rule in allowlist.mirrors if rule not in gone]
    return replace(allowlist, sources=sources, mirrors=mirrors)


def _require_listed(hosts: Sequence[str], listed: Sequence[str]) -> None:
    for rule in _canonical(hosts):
        if rule not in listed:
            remedy = "write it as `agentctl allow` lists it"
            raise NotFound("no_such_rule", f"{rule} is not on that list", remedy)


def _note_host_access(session: Session, hosts: Sequence[str]) -> None:
    own = own_addresses() if hosts else ()
    if any(rules.names_the_host(Rule.parse(host), own) for host in hosts):
        host_access.note(session)


def _check_count(count: int, limit: int = MAX_RULES) -> None:
    if count > limit:
        cause = f"that allowlist would have more than {limit} entries"
        raise TooMany("too_many_hosts", cause, "use a wildcard, as in '*.example.org'")


def _describe(allowlist: _Allowlist) -> str:
    if allowlist.mode is Mode.NONE:
        return "none: only its own loopback"
    hosts = [f"{allowed.host} ({allowed.source})" for allowed in allowlist.listing()]
    if allowlist.mode is Mode.PUBLIC:
        hosts.insert(0, "any public host (logged)")
    return f"{allowlist.mode}: {', '.join(hosts) or 'no host is allowed'}"
