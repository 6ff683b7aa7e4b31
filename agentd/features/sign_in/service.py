"""From a provider's word for who somebody is, to a browser's token.

The console only carries the code and the browser's secrets here. It cannot name the provider, the
client or the redirect URI, and it never sees the client's secret or an ID token.
"""

import os
import socket
from dataclasses import replace
from importlib.util import find_spec
from urllib.parse import urlsplit

import anyio.abc
from pydantic import ValidationError

from agentd.confine.launcher import Launcher
from agentd.errors import Conflict, Forbidden, Invalid, Unavailable
from agentd.features.audit.recorder import AuditRecorder
from agentd.features.network.spawn import spawn_helper, trusted_authorities
from agentd.features.tokens.service import Tokens
from agentd.gateway import rules, upstream
from agentd.gateway.oidc.client import OidcClient
from agentd.gateway.oidc.messages import Grant, Registration, Verified
from agentd.people.identities import Identities
from agentd.people.slots import People, Person
from agentd.protocol.hosts import Destination, Rule
from agentd.protocol.sign_in import CALLBACK_PATH, Authorization, FinishSignIn
from agentd.protocol.tokens import NewToken
from agentd.sessions.hooks import Service
from agentd.settings import Config

_STRANGER = "(stranger)"
"""The actor in the audit log. All strangers share its quota, since there is no end of them."""


class SignIns(Service):
    def __init__(
        self,
        config: Config,
        launcher: Launcher,
        people: People,
        identities: Identities,
        tokens: Tokens,
        audit: AuditRecorder,
        tasks: anyio.abc.TaskGroup,
    ) -> None:
        self._config = config
        self._launcher = launcher
        self._people = people
        self._identities = identities
        self._tokens = tokens
        self._audit = audit
        self._tasks = tasks
        self._helper = OidcClient(self._spawn)

    @property
    def issuer(self) -> str | None:
        return self._config.settings.oidc.issuer

    async def open(self) -> None:
        self._tasks.start_soon(self._helper.run)

    async def begin(self) -> Authorization:
        begun = await self._helper.begin(self._registration())
        return Authorization(**begun.model_dump(exclude={"kind"}))

    async def finish(self, request: FinishSignIn) -> NewToken:
        try:
            grant = Grant(**vars(request))
        except ValidationError:
            raise Invalid("bad_grant", "that is no provider's answer", "sign in again") from None
        registration = self._registration()
        verified, issuer = await self._helper.verify(registration, grant), registration.issuer
        details = {"issuer": issuer} | verified.model_dump(exclude={"kind"})
        person = self._person(issuer, verified)
        actor = person.name if person else _STRANGER
        self._audit.quota.require(actor)
        try:
            if person is None:
                raise _unknown(verified)
            person.require_active()
        except Forbidden as error:
            self._audit.attempt(
                "refused", actor, None, details | {"of": "sign_in", "code": error.code}
            )
            raise
        self._audit.require("sign_in", actor, None, details)
        identity = self._identities.of(person.uid)
        self._identities.set(person.uid, replace(identity, issuer=issuer, subject=verified.subject))
        return self._tokens.sign_in(person, self._config.settings.oidc.lifetime)

    def _person(self, issuer: str, verified: Verified) -> Person | None:
        uid = self._identities.bound_to(issuer, verified.subject)
        if uid is None and verified.email and verified.email_verified:
            uid = self._identities.invited(issuer, verified.email)
        return None if uid is None else self._people.by_uid(uid)

    def _registration(self) -> Registration:
        settings = self._config.settings
        oidc = settings.oidc
        if not (oidc.issuer and oidc.client_id and settings.console_url):
            cause = "this daemon has no OpenID Connect provider"
            raise Conflict("no_oidc", cause, "run `agentctl web` on its host, for a link")
        if not find_spec("authlib"):
            cause = "the daemon was installed without its [console] extra"
            raise Unavailable("oidc_failed", cause, "have an administrator install that")
        return Registration(
            issuer=oidc.issuer,
            client_id=oidc.client_id,
            client_secret=self._client_secret(),
            redirect_uri=settings.console_url.rstrip("/") + CALLBACK_PATH,
            proxy=self._proxy_for(oidc.issuer),
        )

    def _client_secret(self) -> str | None:
        path = self._config.settings.oidc.client_secret_file
        try:
            return path.read_text("utf-8-sig").strip() if path else None
        except (OSError, UnicodeError) as error:
            why = error.strerror if isinstance(error, OSError) else "it is not UTF-8"
            cause = f"oidc.client_secret_file cannot be read: {why}"
            raise Unavailable("oidc_failed", cause, "have an administrator mend that") from None

    def _proxy_for(self, issuer: str) -> str | None:
        proxy, bypass = upstream.choose(self._config.settings.network, os.environ)
        url = urlsplit(issuer)
        is_listed = rules.lists(map(Rule.parse, bypass), Destination.parse(url.netloc, 443))
        return None if url.scheme == "http" or is_listed else proxy

    async def _spawn(self, channel: socket.socket) -> int:
        module, uid = "agentd.gateway.oidc", self._people.oidc_slot().uid
        env = trusted_authorities()
        return await spawn_helper(self._config, self._launcher, module, uid, channel, env)


def _unknown(verified: Verified) -> Forbidden:
    who = f"{verified.email} (subject {verified.subject})" if verified.email else verified.subject
    cause = f"you signed in as {who}, who is nobody here"
    if verified.email and not verified.email_verified:
        cause += "; the provider has not verified that address, so no invitation counts"
    option = "--email ADDRESS" if verified.email_verified else "--subject SUBJECT"
    return Forbidden(
        "unknown_identity",
        cause,
        f"ask an administrator to run `agentctl person add NAME {option}`, or `person set`",
    )
