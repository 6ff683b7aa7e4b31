"""Making, listing and revoking tokens."""

import time
from dataclasses import dataclass
from secrets import token_hex

from agentd.errors import Forbidden, NotFound
from agentd.people.callers import Caller
from agentd.people.slots import People, Person
from agentd.people.tokens import Token, TokenStore
from agentd.projects.registry import Projects
from agentd.protocol.text import check_name
from agentd.protocol.tokens import CreateToken, NewToken, TokenInfo, TokenKind, TokenScope

USUAL_LIFE = 30 * 86400.0
LINK_LIFE = 600.0


@dataclass(frozen=True)
class Tokens:
    store: TokenStore
    people: People
    projects: Projects

    def visible_to(self, caller: Caller) -> list[TokenInfo]:
        found = self.store.of(None if caller.admin else caller.uid)
        return [self._describe(token, caller.token) for token in found]

    def create(self, caller: Caller, request: CreateToken) -> NewToken:
        person, name = caller.require_person(), check_name(request.name, "token")
        projects = tuple(self.projects.get(each, person.uid).id for each in request.projects)
        life = request.expires or USUAL_LIFE
        return self._issue(person, name, TokenKind.API, life, request.scope, projects or None)

    def create_link(self, caller: Caller) -> NewToken:
        return self._issue(caller.require_person(), "link", TokenKind.LINK, LINK_LIFE)

    def redeem_link(self, caller: Caller) -> NewToken:
        if not (caller.token and caller.token.kind is TokenKind.LINK):
            raise Forbidden("not_a_link", "that is not a link's token", "run `agentctl web`")
        self.store.remove(caller.token)
        return self.sign_in(caller.require_person())

    def sign_in(self, person: Person) -> NewToken:
        """A browser's token, for somebody whose identity has been proved."""
        return self._issue(person, "browser", TokenKind.BROWSER, USUAL_LIFE)

    def revoke(self, caller: Caller, name: str) -> TokenInfo:
        for token in self.store.of(None if caller.admin else caller.uid):
            if token.id == name or (token.name, token.person) == (name, caller.uid):
                self.store.remove(token)
                return self._describe(token, caller.token)
        raise NotFound("no_such_token", f"there is no token {name!r}", "see `agentctl token list`")

    def _issue(
        self,
        person: Person,
        name: str,
        kind: TokenKind,
        life: float,
        scope: TokenScope = TokenScope.FULL,
        projects: tuple[int, ...] | None = None,
    ) -> NewToken:
        now = time.time()
        token = Token(token_hex(6), person.uid, name, kind, scope, projects, None, now, now + life)
        return NewToken(self.store.add(token), self._describe(token, None))

    def _describe(self, token: Token, current: Token | None) -> TokenInfo:
        person = self.people.by_uid(token.person)
        projects = filter(None, map(self.projects.by_id, token.projects or ()))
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
        )
