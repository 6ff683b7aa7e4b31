"""How a browser holds its token: half in a cookie, and half in the page's local storage.

Cookies ignore ports, so any server on this host receives ours, a session's too. Local storage
belongs to one origin, but scripts can read it. Neither half is of any use alone, and since the
page has to send its half itself, no other site can make a request in the person's name.
"""

import re
import time
from contextlib import suppress
from urllib.parse import urlsplit

from starlette.concurrency import run_in_threadpool
from starlette.requests import HTTPConnection
from starlette.responses import JSONResponse, Response

from agentd.console.site import Site
from agentd.console.upstream import require_bearer
from agentd.errors import Forbidden, Unauthorized
from agentd.protocol.tokens import NewToken

KEY_HEADER = "Agentd-Key"
_KEY_LENGTH = 32
_TOKEN = re.compile(r"\w{1,200}", re.ASCII)


def token_of(connection: HTTPConnection, key: str) -> str:
    """`key` is the half that the page has sent."""
    cookie = connection.cookies.get(_cookie_name(Site.of(connection)))
    if not (cookie and key and _TOKEN.fullmatch(cookie + key)):
        raise Unauthorized("signed_out", "you are not signed in", "sign in")
    return cookie + key


async def require_token(request: HTTPConnection) -> None:
    """Ask the daemon whether it knows the request's token, be that a program's or a browser's."""
    if request.scope["path"].startswith("/v1/"):
        token = require_bearer(request)
    else:
        token = token_of(request, request.headers.get(KEY_HEADER, ""))
    with suppress(Forbidden):  # it is known, and may have other rights than this
        await run_in_threadpool(Site.of(request).client(token).daemon.status)


def signed_in(site: Site, new: NewToken) -> Response:
    response = JSONResponse({"key": new.token[-_KEY_LENGTH:]})
    _set_cookie(response, site, new.token[:-_KEY_LENGTH], int(new.info.expires_at - time.time()))
    return response


def sign_out(response: Response, site: Site) -> None:
    _set_cookie(response, site, "", 0)


def _set_cookie(response: Response, site: Site, value: str, life: int) -> None:
    name = _cookie_name(site)
    response.set_cookie(name, value, life, secure=site.is_secure, httponly=True, samesite="strict")


def _cookie_name(site: Site) -> str:
    """With the port, so that two consoles on one host do not sign each other out."""
    return f"{'__Host-' if site.is_secure else ''}agentd-{urlsplit(site.url).port or 0}"
