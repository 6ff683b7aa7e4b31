"""Secrets: keeping them, and what a session gets of them.

A provider's key stays with the gateway (see `keys`), and so does a code host's token. Any other
secret is handed over if it is asked for, and is masked in whatever we show of that session's
terminal.
"""

import json
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from weakref import WeakKeyDictionary

import anyio.abc

from agentd.confine.plan import File
from agentd.errors import Forbidden, Invalid, NotFound, TooMany
from agentd.features.network.gateway import GatewayService
from agentd.features.secrets import git_tokens
from agentd.features.secrets.keys import ProviderKeys
from agentd.features.secrets.owners import Holders, serving
from agentd.gateway.vault import MIN_MASKED, Holder, Secret, Vault, masked
from agentd.kernel.folders import converge
from agentd.people.callers import Caller
from agentd.projects.git.settings import Setting
from agentd.projects.registry import Projects
from agentd.protocol.daemon import Event
from agentd.protocol.projects import Role
from agentd.protocol.secrets import MAX_BYTES, GitScope, Scope, SecretInfo
from agentd.sessions.events import Events
from agentd.sessions.hooks import Service, SessionHooks
from agentd.sessions.records import Record, Records
from agentd.sessions.registry import Sessions
from agentd.sessions.session import Session
from agentd.sessions.start import SandboxSpec, StartContext
from agentd.settings import Config

FILES = "/agent/secrets"
# A secret may be replaced or removed while a session still has the old value on its screen.
_GIVEN = "secrets"
MAX_GIVEN = 64
# Well past what an audit record holds, so that the cut leaves no half of a secret in one.
_MAX_QUOTED = 2 * MAX_BYTES
_VARIABLE = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_REMOVALS = {f"{scope}.removed" for scope in Scope}


@dataclass(frozen=True, eq=False)
class Secrets(SessionHooks, Service):
    config: Config
    vault: Vault
    gateway: GatewayService
    projects: Projects
    sessions: Sessions
    records: Records
    events: Events
    tasks: anyio.abc.TaskGroup
    holders: Mapping[Scope, Holders]
    keys: ProviderKeys
    _of_ended: WeakKeyDictionary[Session, dict[str, str]] = field(default_factory=WeakKeyDictionary)
    """An ended session's secrets, kept for masking while anything still refers to it."""

    def visible_to(self, caller: Caller) -> list[SecretInfo]:
        return [
            _info(name, scope, whose, secret)
            for scope, holders in self.holders.items()
            if scope is Scope.PROJECT or caller.projects is None
            for number, whose in holders.visible(caller).items()
            for name, secret in sorted(self.vault.of(Holder(scope, number)).items())
        ]

    async def set(
        self, caller: Caller, scope: Scope, whose: str, name: str, value: str, git: GitScope | None
    ) -> SecretInfo:
        holder = self._managed(caller, scope, whose)
        names_provider = name in self.config.settings.providers
        secret = self.vault.set(holder, name, value, git, names_provider=names_provider)
        await self._renew_keys(holder)
        return _info(name, scope, whose, secret)

    async def remove(self, caller: Caller, scope: Scope, whose: str, name: str) -> SecretInfo:
        holder = self._managed(caller, scope, whose)
        secret = self.vault.remove(holder, name)
        await self._renew_keys(holder)
        return _info(name, scope, whose, secret)

    def masked(self, session: Session, text: str) -> str:
        given = self._given_to(session)
        return masked(text, given.values()) if given else text

    def to_mask(self, session: Session) -> tuple[str, ...]:
        return tuple(self._given_to(session).values())

    def masked_message(self, record: Record, text: str) -> str:
        """A person's words, with stars for their own secrets and for those that they asked for."""
        values = [
            secret.value for secret in self.vault.of(Holder(Scope.PERSON, record.uid)).values()
        ]
        values += self._asked_of_project(record).values()
        return masked(text, [value for value in values if len(value) >= MIN_MASKED])

    def redacted(self, caller: Caller, session: Session | None, texts: Sequence[str]) -> list[str]:
        """The texts for the audit log, with the caller's and the session's secrets named instead.

        Nobody else's secrets are replaced, or a secret such as "rm -rf" would hide others' actions.
        """
        own = self.vault.of(Holder(Scope.PERSON, caller.uid or 0))
        values = [(name, secret.value) for name, secret in own.items()]
        if session:  # it may have ended, or not yet have been given them
            values += [
                *self._given_to(session).items(),
                *self._asked_of_project(session.record).items(),
            ]
        joined = "\0".join(texts)[:_MAX_QUOTED]
        for name, value in values:
            if len(value.strip()) >= MIN_MASKED:
                joined = joined.replace(value.strip(), f"[secret {name}]")[:_MAX_QUOTED]
        return joined.split("\0")

    async def open(self) -> None:
        self.events.observers.append(self._notice_removal)
        self.tasks.start_soon(self._sweep)

    def check(self, ctx: StartContext) -> None:
        self._asked_for(ctx)

    def broker_git(self, ctx: StartContext, spec: SandboxSpec) -> list[Setting]:
        """Have the gateway add code hosts' tokens to git's requests. Returns git's settings."""
        holders = self._entrusting(ctx)
        if not (tokens := git_tokens.held_by(self.vault, holders)):
            return []
        spec.policy_notes["git tokens"] = git_tokens.describe(tokens, read_only=ctx.read_only)
        if ctx.live:
            brokering = git_tokens.GitBrokering(holders, git_tokens.hosts_of(tokens))
            git_tokens.NOTE.set(ctx.live.session.record, brokering)
            self._tell_git_tokens(ctx.live.session)
        return list(git_tokens.git_settings(tokens))

    def hand_over(self, ctx: StartContext, spec: SandboxSpec) -> None:
        """Give the session the secrets that it asked for, as they are now."""
        given = self._asked_for(ctx)
        for asked in ctx.request.secrets:
            variable, _, name = asked.rpartition("=")
            value = given[name].rstrip("\r\n") if ctx.live else f"(the secret {name})"
            spec.environment[variable or name] = value
        for name in dict.fromkeys(ctx.request.secret_files):
            spec.steps.append(File(f"{FILES}/{name}", given[name].encode(), "--secret-file", 0o400))
        if given and ctx.live:
            path = converge(self.records.folder(ctx.live.session.id), 0o700) / _GIVEN
            with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "w") as file:
                json.dump(given, file)

    async def adopted(self, session: Session) -> None:
        self._tell_git_tokens(session)

    async def monitor(self, session: Session) -> None:
        """Whoever has lost their role must not push during the grace period of the stop."""
        if git_tokens.NOTE.get(session.record):
            await session.stopping.wait()
            self._tell_git_tokens(session)

    async def ended(self, session: Session) -> None:
        if _asks_for_secrets(session):
            self._of_ended[session] = self._given_to(session)
            (self.records.folder(session.id) / _GIVEN).unlink(missing_ok=True)

    def _given_to(self, session: Session) -> dict[str, str]:
        if not _asks_for_secrets(session):
            return {}
        path = self.records.folder(session.id) / _GIVEN
        return (
            dict(json.loads(path.read_text())) if path.exists() else self._of_ended.get(session, {})
        )

    def _asked_of_project(self, record: Record) -> dict[str, str]:
        """None for a person who may not have them now, since masking would confirm a guess."""
        request = record.request
        names = {name.rpartition("=")[2] for name in (*request.secrets, *request.secret_files)}
        project = self.projects.by_id(record.project_id or 0) if names else None
        if not project or project.role_of(record.uid) not in (Role.OWNER, Role.EDITOR):
            return {}
        held = self.vault.of(Holder(Scope.PROJECT, project.id))
        return {name: secret.value for name, secret in held.items() if name in names}

    def _entrusting(self, ctx: StartContext) -> list[Holder]:
        """Those of whom the session may use more than the providers' keys."""
        if ctx.audience.is_outside:  # whoever writes could ask the agent to repeat what it reads
            return []
        is_reader = ctx.role is Role.READER
        holders = serving(self.holders, ctx)
        return [each for each in holders if not is_reader or each.scope is Scope.PERSON]

    def _asked_for(self, ctx: StartContext) -> dict[str, str]:
        """The values of --secret and --secret-file, by name."""
        holders, request = self._entrusting(ctx), ctx.request
        if len(request.secrets) + len(request.secret_files) > MAX_GIVEN:
            cause = f"a session may be given {MAX_GIVEN} secrets"
            raise TooMany("too_many_secrets", cause, "put several into one --secret-file")
        asked = [text.rpartition("=") for text in request.secrets]
        if not all(_VARIABLE.fullmatch(variable or name) for variable, _, name in asked):
            cause = "--secret takes a secret's name that is fit for a variable, or VARIABLE=NAME"
            raise Invalid("bad_variable", cause, "use letters, digits and '_' for the variable")
        names = [*(name for _, _, name in asked), *request.secret_files]
        return {name: self._value(holders, name) for name in names}

    def _value(self, holders: list[Holder], name: str) -> str:
        secret = next((held[name] for held in map(self.vault.of, holders) if name in held), None)
        if secret.is_key if secret else name in self.config.settings.providers:
            cause = f"{name} is a provider's key, which no session is given"
            raise Forbidden(
                "brokered_key", cause, "leave it out: the gateway adds it to model calls"
            )
        if secret is None:
            # Not quoted: a person who writes --secret NAME=VALUE has put a value here.
            cause = "a secret that was asked for does not exist, or is not this session's to have"
            remedy = "see `agentctl secret list`; a reader gets none of the project's"
            raise NotFound("no_such_secret", cause, remedy)
        if secret.git:
            cause = f"{name} is a code host's token, which no session is given"
            raise Forbidden("brokered_key", cause, "leave it out: the gateway adds it for git")
        return secret.value

    def _managed(self, caller: Caller, scope: Scope, whose: str) -> Holder:
        if scope is not Scope.PROJECT:
            caller.require_all_projects("change a secret that is not a project's")
        return Holder(scope, self.holders[scope].managed(caller, whose))

    def _tell_git_tokens(self, session: Session) -> None:
        if (brokering := git_tokens.NOTE.get(session.record)) and session.pidfd is not None:
            holders = [] if session.stopping.is_set() else brokering.holders
            self.gateway.update_policy(
                session,
                git_hosts=tuple(brokering.hosts),
                git_tokens=git_tokens.held_by(self.vault, holders),
                may_push=not session.record.read_only,
            )

    async def _renew_keys(self, holder: Holder) -> None:
        self.keys.renew(holder)
        for session in self.sessions.live.values():
            if (git := git_tokens.NOTE.get(session.record)) and holder in git.holders:
                self._tell_git_tokens(session)
        await self.gateway.client.settle()

    def _notice_removal(self, event: Event) -> None:
        """A person's, a project's or an account's secrets go with it."""
        if event.type in _REMOVALS:
            self.tasks.start_soon(self._sweep)

    async def _sweep(self) -> None:
        for holder in self.vault.holders():
            if holder.number not in self.holders[holder.scope].visible(None):
                self.vault.remove_all(holder)
                await self._renew_keys(holder)


def _asks_for_secrets(session: Session) -> bool:
    return bool(session.record.request.secrets or session.record.request.secret_files)


def _info(name: str, scope: Scope, whose: str, secret: Secret) -> SecretInfo:
    brokered = secret.is_key or secret.git is not None
    return SecretInfo(name, scope, whose, brokered, secret.set_at, secret.git)
