"""`project defaults`: saving options, and adding them to the starts that may have them.

An option is checked when it is saved and again at each start, with the rights that the person who
saved it has by then. One that no longer passes is left out with a notice: no default stops a start.
"""

import json
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace

from agentd.confine.plan import Access, Limits
from agentd.errors import AgentdError, Forbidden, Invalid, NotFound, TooLarge, TooMany
from agentd.features.defaults.accounts import AccountChooser, Choice
from agentd.features.limits.limits import SessionLimits
from agentd.features.network.forwards import Forwards
from agentd.features.secrets.service import Secrets
from agentd.people.callers import ANYBODY, Caller
from agentd.people.slots import People
from agentd.projects.defaults import DefaultsStore
from agentd.projects.folders import within
from agentd.projects.registry import Project
from agentd.protocol import options, wire
from agentd.protocol.defaults import GRANTS, LIMITS, SECRETS, Defaults, SavedDefaults
from agentd.protocol.network import Mode
from agentd.protocol.options import Option, is_personal
from agentd.protocol.projects import Role
from agentd.protocol.sessions import NO_ACCOUNT, StartSession
from agentd.sessions import admission, landlock_only
from agentd.sessions.grants import MAX_GRANTS
from agentd.sessions.start import SandboxSpec, StartContext
from agentd.sessions.starter import Starter

DEFAULT_AGENT = "claude"
MAX_OPTIONS = 64
MAX_BYTES = 32 * 1024
MAX_PORTS = 8

ROOT = Caller(None, admin=True, login_uid=0, actor="root")

_OF_THE_MODEL = ("agent", "account", "provider")


@dataclass(frozen=True)
class ProjectDefaults:
    store: DefaultsStore
    people: People
    starter: Starter
    limits: SessionLimits
    forwards: Forwards
    secrets: Secrets
    accounts: AccountChooser

    def listing(self, caller: Caller, project: Project) -> list[SavedDefaults]:
        """Those that the caller's sessions are offered. Of two values, the earlier counts."""
        writes = caller.admin or project.role_of(caller.uid) is not Role.READER
        found, agents = [], {profile.name for profile in self.starter.admission.catalog.all()}
        for saver, saved in self._offered(caller, project):
            shown = (
                option
                for option in options.given(saved)
                if (saver.uid == caller.uid or not is_personal(option))
                and (writes or option.name in (*_OF_THE_MODEL, *LIMITS))
                and (option.name != "agent" or option.value in agents)
            )
            shared, own = _shares(saver, project), saver.uid == caller.uid
            found.append(SavedDefaults(saver.actor, own, shared, options.added(Defaults(), shown)))
        return found

    def with_agent(self, caller: Caller, request: StartSession) -> StartSession:
        """For a start that needs an agent. If it names none: the project's default, or claude."""
        if request.agent != StartSession.agent:
            return request
        saved: list[SavedDefaults] = []
        if request.defaults:
            with suppress(AgentdError):  # the start says so, or registers the folder
                admission.check_request(request)
                project = self.starter.admission.project(caller, request.project, request.cwd)
                saved = self.listing(caller, project)
        agent = next(filter(None, (each.options.agent for each in saved)), request.agent)
        return replace(request, agent=DEFAULT_AGENT if agent == request.agent else agent)

    def save(self, caller: Caller, project: Project, saved: Defaults) -> None:
        if len(json.dumps(wire.encode(saved))) > MAX_BYTES:
            cause = f"a person's defaults may have {MAX_BYTES} bytes"
            raise TooLarge("too_many_defaults", cause, "keep long values in a file")
        given = list(options.given(saved))
        if len(given) > MAX_OPTIONS or len(saved.host_ports) > MAX_PORTS:
            cause = f"a person may save {MAX_OPTIONS} options, of which {MAX_PORTS} may be ports"
            raise TooLarge("too_many_defaults", cause, "remove some with --unset")
        request = options.added(StartSession(project=project.name), given)
        admission.check_request(request)
        self.starter.admission.catalog.get(request.agent)
        is_reader = project.role_of(caller.uid) is Role.READER
        # What is there already may have lapsed, and must not be in the way of another change.
        before = set(options.given(self.store.of(project.id).get(caller.uid, Defaults())))
        for option in (option for option in given if option not in before):
            if is_reader and not caller.admin and not self._suits_read_only(caller, option):
                cause = f"a read-only session would not get {option} by default"
                raise Forbidden("read_only", cause, "give it to each command that needs it")
            self._check(option, caller, caller, project)
            if option.name in SECRETS:
                with self.starter.dry_run(caller, _only(option, project)) as (ctx, _):
                    self.secrets.check(ctx)
        self.store.save(project.id, caller.uid, saved)

    def add_to(self, ctx: StartContext, spec: SandboxSpec) -> StartContext:
        assert ctx.project
        request, savers = ctx.request, dict[Option, Caller]()
        for saver, saved in self._offered(ctx.caller, ctx.project) if request.defaults else ():
            for option in options.given(saved):
                if option.name in ("agent", "account") or _is_settled(request, option):
                    continue
                try:
                    if self._reaches(ctx, saver, option):
                        _require_room(request, option)
                        request, savers[option] = options.added(request, [option]), saver
                except AgentdError as error:
                    spec.notices.append(
                        f"{option}, a default that {saver.actor} saved, is left out: {error.cause}"
                    )
        completed = replace(ctx, request=request, defaults=savers)
        choice = self._choose_account(completed)
        completed = choice.applied_to(completed)
        if (default := choice.default) and default.saver and not default.is_fallback:
            savers[Option("account", default.account)] = default.saver
        spec.notices += choice.notices
        if choice.why:
            spec.policy_notes["account"] = choice.why
        if savers:
            spec.policy_notes["defaults"] = ", ".join(
                f"{option} (saved by {saver.actor})" for option, saver in savers.items()
            )
        if ctx.live and completed.request != ctx.request:
            record = ctx.live.session.record
            record.asked, record.request = ctx.request, completed.request
        return completed

    def _choose_account(self, ctx: StartContext) -> Choice:
        assert ctx.project
        offered = self._offered(ctx.caller, ctx.project) if ctx.request.defaults else ()
        saved = [(saver, each.account) for saver, each in offered if each.account]
        return self.accounts.choose(ctx, saved)

    def _offered(self, caller: Caller, project: Project) -> Iterator[tuple[Caller, Defaults]]:
        """The caller's own, then the owner's, then those of administrators."""
        saved = self.store.of(project.id)
        for uid in sorted(saved, key=lambda uid: (uid != caller.uid, uid != project.owner)):
            person = None if uid is None else self.people.by_uid(uid)
            saver = Caller.of(person) if person else ROOT
            if uid == caller.uid:
                yield replace(caller, actor=saver.actor), saved[uid]
            elif (person or uid is None) and _shares(saver, project):
                yield saver, saved[uid]

    def _reaches(self, ctx: StartContext, saver: Caller, option: Option) -> bool:
        """False if it is not meant for such a session. Raises if it is, but has lapsed."""
        assert ctx.project
        is_own = saver.uid == ctx.caller.uid
        if (is_personal(option) and not is_own) or (
            ctx.read_only and not self._suits_read_only(ctx.caller, option)
        ):
            return False
        if option.name in GRANTS and not is_own:
            try:
                self._check(option, saver, ANYBODY, ctx.project)
            except AgentdError:
                return False
        if option.name == "provider":
            return self._can_call(ctx, option.value)
        if option.name == "host_ports":
            closed = self.forwards.removed_from(ctx.live.session) if ctx.live else []
            if option.value in closed or ctx.request.network == Mode.NONE:
                return False
        self._check(option, saver, ctx.caller, ctx.project)
        alone = replace(ctx, request=_only(option, ctx.project))
        if not ctx.namespaces:
            landlock_only.check(alone, self.starter.config.settings)
        if option.name in SECRETS:
            self.secrets.check(alone)
        return True

    def _check(self, option: Option, saver: Caller, user: Caller, project: Project) -> None:
        """Ports and limits are the saver's to allow. Folders and accounts must be the user's."""
        if option.name == "host_ports":
            self.forwards.check_host_port(saver, project, option.value)
        elif option.name in LIMITS:
            self.limits.check(saver, user, project, option.name, option.value)
            asked = _only(option, project)
            self.starter.cgroups.check(Limits(asked.memory, asked.tasks, asked.cpu))
        elif option.name == "account" and option.value != NO_ACCOUNT:
            self.accounts.shared.find(user, option.value)
        elif option.name == "provider":
            self.secrets.keys.provider(option.value)
        elif option.name in GRANTS:
            with ExitStack() as opened:
                access = Access(option.name)
                path = self.starter.grants.check(user, option.value, access, "", opened)[0].path
            if within(path, project.path) or within(project.path, path):
                cause = f"{option.value} is, holds or lies in the project's own folder"
                raise Invalid("bad_grant", cause, "save a folder outside it")

    def _suits_read_only(self, user: Caller, option: Option) -> bool:
        if option.name in LIMITS:
            return self.limits.is_lower(user.uid, option.name, option.value)
        return option.name in _OF_THE_MODEL

    def _can_call(self, ctx: StartContext, provider: str) -> bool:
        """False if such a session calls no provider of that API. Raises if it has no key for it."""
        keys = self.secrets.keys
        if keys.provider(provider).api not in ctx.profile.providers:
            return False
        if not self.accounts.egress.check(ctx):
            return False
        trial = replace(ctx, request=replace(ctx.request, provider=provider))
        try:
            keys.check(self._choose_account(trial).applied_to(trial), online=True)
        except NotFound:
            if ctx.profile.command:
                raise
            return False  # most commands call no model, and need no notice
        return True


def _shares(saver: Caller, project: Project) -> bool:
    return saver.admin or saver.uid == project.owner


def _only(option: Option, project: Project) -> StartSession:
    return options.added(StartSession(project=project.name), [option])


def _is_settled(request: StartSession, option: Option) -> bool:
    """Whoever asks to read a folder does not get to write it by default, and the like."""
    if option.name in GRANTS:
        return option.value in (*request.list, *request.read, *request.write)
    if option.name in ("env", "secrets"):
        variable = option.value[0] if option.name == "env" else option.value.partition("=")[0]
        return variable in (*request.env, *(each.partition("=")[0] for each in request.secrets))
    present = getattr(request, option.name)
    return option.value in present if isinstance(present, tuple) else present is not None


def _require_room(request: StartSession, option: Option) -> None:
    """Several people's defaults add up. Some forwards are left for agentd's own."""
    if option.name in GRANTS and len(request.list + request.read + request.write) >= MAX_GRANTS:
        raise TooMany("too_many_grants", f"a session may start with {MAX_GRANTS} grants", "")
    if option.name == "host_ports" and len(request.host_ports) >= MAX_PORTS:
        raise TooMany("too_many_forwards", f"the session has {MAX_PORTS} ports already", "")
