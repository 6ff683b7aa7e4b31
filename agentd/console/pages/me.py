"""Me: one's provider keys, tokens and signed-in browsers."""

import time

from starlette.responses import Response

from agentd.console.pages.keys import Keys
from agentd.console.visits import Pages, Visit
from agentd.errors import Invalid
from agentd.protocol.secrets import Scope
from agentd.protocol.tokens import CreateToken, TokenKind, TokenScope

_LIVES = {"1 hour": 3600, "1 day": 86400, "7 days": 7 * 86400}

pages = Pages()


@pages.get("/me")
def me(visit: Visit) -> Response:
    person = visit.client.people.get(visit.status.person or "")
    tokens = [each for each in visit.client.tokens.all() if each.person == person.name]
    tokens.sort(key=lambda each: (not each.current, -each.created_at))
    left = tokens[0].expires_at - time.time()
    return visit.page(
        "me/me.html",
        person=person,
        keys=Keys.of(visit.client, Scope.PERSON, person.name),
        tokens=[each for each in tokens if each.kind in (TokenKind.API, TokenKind.BOT)],
        browsers=[each for each in tokens if each.kind is TokenKind.BROWSER],
        current=tokens[0],
        lives=[label for label, life in _LIVES.items() if life < left],
    )


@pages.post("/me/tokens")
def create_token(visit: Visit) -> Response:
    if (life := visit.field("life")) and life not in _LIVES:
        raise Invalid("bad_form", f"a token cannot last {life[:80]!r}", "choose from the list")
    name, scope = visit.field("name").strip(), visit.choice("scope", TokenScope)
    request = CreateToken(name, scope, tuple(visit.form.getlist("project")), _LIVES.get(life))
    return visit.page("me/new_token.html", new=visit.client.tokens.create(request))


@pages.post("/me/tokens/revoke")
def revoke_token(visit: Visit) -> None:
    visit.client.tokens.revoke(visit.field("token"))
