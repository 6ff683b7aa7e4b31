"""Making, listing and revoking tokens."""

import time
from dataclasses import dataclass, replace
from secrets import token_hex

from agentd.errors import Conflict, Forbidden, Invalid, NotFound, TooMany
from agentd.features.tokens.monitor import TokenMonitor
from agentd.people.callers import Caller, not_by_token
from agentd.people.slots import People, Person
from agentd.people.tokens import Token, TokenStore
from agentd.projects.registry import Projects
from agentd.protocol.text import check_name
from agentd.protocol.tokens import CreateToken, NewToken, TokenInfo, TokenKind, TokenScope
from agentd.sessions.events import Events

USUAL_LIFE = 30 * 86400.0
LINK_LIFE = 600.0
MAX_LIFE = 3650 * 86400.0
MAX_TOKENS = 100
"""For each person. They may have as many browsers and links again, of which the oldest goes."""

_NAMED = (TokenKind.API, TokenKind.BOT)


@dataclass(frozen=True)
class Tokens:
    store: TokenStore
    people: People
    projects: Projects
    events: Events
    monitor: TokenMonitor

    def visible_to(self, caller: Caller) -> list[TokenInfo]:
        return [self._describe(token, caller.token) for token in self._visible(caller)]

    def create(self, caller: Caller, request: CreateToken) -> NewToken:
        person, name = caller.require_person(), check_name(request.name, "token")
        if request.expires is not None and not 0 < request.expires <= MAX_LIFE:
            cause = f"a token cannot last {request.expires:g} s"
            raise Invalid("out_of_range", cause, f"choose up to {MAX_LIFE / 86400:.0f}d")
        self._require_room(person, name)
        token = _new(person, name, TokenKind.API, request.expires or USUAL_LIFE)
        token = replace(token, maker=self._maker(caller, for_bot=bool(request.speaks_for)))
        if request.speaks_for:
            token = self._for_bot(caller, token, request)
        else:
            projects = self._ids(caller, request.projects, admin=person.admin or caller.admin)
            token = replace(token, scope=request.scope or TokenScope.FULL, projects=projects)
        return self._issue(_within(caller.token, token, request) if caller.token else token)

    def create_link(self, caller: Caller) -> NewToken:
        person, maker = caller.require_person(), self._maker(caller, for_bot=False)
        return self._issue_unnamed(person, TokenKind.LINK, LINK_LIFE, maker)

    def redeem_link(self, caller: Caller) -> NewToken:
        # Looked up afresh, since two requests with one link may have been admitted together.
        link = caller.token and self.store.by_id(caller.token.id)
        if not (link and link.kind is TokenKind.LINK):
            raise Forbidden("not_a_link", "that is not a link's token", "run `agentctl web`")
        self.store.remove(link)
        return self._issue_unnamed(
            caller.require_person(), TokenKind.BROWSER, USUAL_LIFE, link.maker
        )

    def sign_in(self, person: Person, life: float) -> NewToken:
        """A browser's token, for somebody whose identity has been proved."""
        return self._issue_unnamed(person, TokenKind.BROWSER, life, None)

    def revoke(self, caller: Caller, id_or_name: str) -> TokenInfo:
        """Only the id finds a browser's, or another person's."""
        for token in self._visible(caller):
            is_named = token.kind in _NAMED and token.person == caller.uid
            if token.id == id_or_name or (is_named and token.name == id_or_name):
                self._remove(token)
                return self._describe(token, caller.token)
        cause = f"there is no token {id_or_name[:80]!r}"
        raise NotFound("no_such_token", cause, "see `agentctl token list`, and give its id")

    def _visible(self, caller: Caller) -> list[Token]:
        if caller.token and caller.projects is not None:
            return self.store.with_descendants(caller.token)
        return self.store.of(None if caller.admin else caller.uid)

    def _maker(self, caller: Caller, *, for_bot: bool) -> int | None:
        """None if the token takes no administrator's rights, or root's, which are never lost."""
        maker = self.people.find(caller.actor) if for_bot or caller.acting else None
        return maker.uid if maker and maker.login_uid != 0 else None

    def _for_bot(self, caller: Caller, token: Token, request: CreateToken) -> Token:
        if caller.token:
            raise not_by_token("make a bot's token")
        if not caller.acting:  # which only an administrator can be
            caller.require_admin("make a token that speaks for others")
        if not request.projects or request.scope not in (None, TokenScope.CHAT):
            cause = "a bot's token is for chat, in the projects that it lists"
            raise Invalid("bad_token_request", cause, "name them with -p, and leave out --scope")
        return replace(
            token,
            kind=TokenKind.BOT,
            scope=TokenScope.CHAT,
            projects=self._ids(caller, request.projects, admin=True),
            speaks_for=tuple(self.people.get(name).uid for name in sorted({*request.speaks_for})),
        )

    def _ids(
        self, caller: Caller, names: tuple[str, ...], *, admin: bool
    ) -> tuple[int, ...] | None:
        viewer = replace(caller, admin=admin)
        ids = tuple(self.projects.find(viewer, name).id for name in sorted({*names}))
        return ids or caller.projects

    def _require_room(self, person: Person, name: str) -> None:
        names = [token.name for token in self.store.of(person.uid) if token.kind in _NAMED]
        if name in names:
            remedy = f"choose another name, or run `agentctl token revoke {name}`"
            raise Conflict("name_taken", f"you already have a token called {name}", remedy)
        if len(names) >= MAX_TOKENS:
            cause = f"a person may have {MAX_TOKENS} tokens"
            raise TooMany("too_many_tokens", cause, "revoke some; see `agentctl token list`")

    def _issue_unnamed(
        self, person: Person, kind: TokenKind, life: float, maker: int | None
    ) -> NewToken:
        alike = [token for token in self.store.of(person.uid) if token.kind is kind]
        if len(alike) >= MAX_TOKENS:
            self._remove(alike[0])
        return self._issue(replace(_new(person, kind.value, kind, life), maker=maker))

    def _issue(self, token: Token) -> NewToken:
        issued = NewToken(self.store.add(token), self._describe(token, None))
        self.monitor.expect(token)
        self._publish("token.created", token)
        return issued

    def _remove(self, token: Token) -> None:
        try:
            self.store.remove(token)
        finally:  # on a full disk too
            self.monitor.sweep()
        self._publish("token.revoked", token)

    def _publish(self, type: str, token: Token) -> None:
        if person := self.people.by_uid(token.person):
            self.events.publish(type, person=person.name, token=token.id, name=token.name)

    def _describe(self, token: Token, current: Token | None) -> TokenInfo:
        person = self.people.by_uid(token.person)
        projects = filter(None, map(self.projects.by_id, token.projects or ()))
        speaks_for = filter(None, map(self.people.by_uid, token.speaks_for))
        return TokenInfo(
            id=token.id,
            name=token.name,
            person=person.name if person else str(token.person),
            kind=token.kind,
            scope=token.scope,
            projects=None if token.projects is None else tuple(each.name for each in projects),
            created_at=token.created_at,
            expires_at=token.expires_at,
            current=token == current,
            parent=token.parent,
            speaks_for=tuple(each.name for each in speaks_for),
        )


def _new(person: Person, name: str, kind: TokenKind, life: float) -> Token:
    now = time.time()
    return Token(token_hex(6), person.uid, name, kind, TokenScope.FULL, now, now + life)


def _within(parent: Token, token: Token, request: CreateToken) -> Token:
    """Only a token of the widest scope makes others, and it finds no project but its own."""
    if request.expires and token.expires_at > parent.expires_at:
        left = time.strftime("%F %T UTC", time.gmtime(parent.expires_at))
        cause = f"a token cannot outlast the one that makes it, which expires at {left}"
        remedy = "choose a shorter time, or make it with agentctl on the daemon's host"
        raise Forbidden("outlasts_parent", cause, remedy)
    return replace(token, parent=parent.id, expires_at=min(token.expires_at, parent.expires_at))
