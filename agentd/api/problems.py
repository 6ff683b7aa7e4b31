"""Every failure as an RFC 9457 problem, and the checks that come before any route."""

import errno
import json
import re
import sqlite3
import time
from collections import defaultdict
from dataclasses import asdict
from http import HTTPStatus

import anyio
import structlog
from fastapi import Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.routing import Match
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from agentd.errors import AgentdError, Invalid, TooLarge, Unavailable, with_status
from agentd.protocol.daemon import Problem
from agentd.protocol.schedules import TRIGGER_PATH

log = structlog.get_logger()

MEDIA_TYPE = "application/problem+json"
MAX_BODY = 2**20
MAX_TURN_BODY = 8 * 2**20
"""A message to a conversation may have attachments, and a team's file its prompts."""
MAX_FIELDS = 2000
"""In all of a body's objects together. Each one that is wrong costs an error message."""
MAX_ITEMS = 100_000
"""In all of its arrays together."""
_BODY_TIMEOUT = 30.0
_LARGE_BODY = 128 * 1024
_PARSING_SHARE = 1 / 50
"""Of the event loop's time, for one uid's large bodies. Nobody is served while one is parsed."""
_NOT_TEXT = re.compile("[\0\ud800-\udfff]")
_SEE_THE_API = "see /v1/openapi.json"


def body_of(error: AgentdError) -> bytes:
    title = HTTPStatus(error.status).phrase
    problem = Problem(title, error.status, error.code, error.cause, error.remedy, error.session)
    fields = {name: value for name, value in asdict(problem).items() if value is not None}
    return json.dumps(fields).encode()


def answer(error: BaseException) -> Response:
    explained = _explain(error)
    return Response(body_of(explained), explained.status, media_type=MEDIA_TYPE)


async def handle(request: Request, error: Exception) -> Response:
    response = answer(error)
    if response.status_code == HTTPStatus.METHOD_NOT_ALLOWED:
        response.headers["Allow"] = ", ".join(_allowed_methods(request))
    return response


def _allowed_methods(request: Request) -> list[str]:
    """Those of every route with this path. Starlette would name only the first route's."""

    def is_routed(method: str) -> bool:
        scope = {**request.scope, "method": "GET" if method == "HEAD" else method}
        return any(route.matches(scope)[0] is Match.FULL for route in request.app.routes)

    return list(filter(is_routed, ("GET", "HEAD", "POST", "PUT", "PATCH", "DELETE")))


def known(error: BaseException) -> AgentdError | None:
    """What the caller is told of an error, unless it is a fault of the daemon's own."""
    match error:
        case AgentdError():
            return error
        case BaseExceptionGroup():
            return known(error.exceptions[0])
        case RequestValidationError():
            faults = [f"{'.'.join(map(str, f['loc']))}: {f['msg']}" for f in error.errors()[:5]]
            return Invalid("bad_request", "; ".join(faults)[:1000], _SEE_THE_API)
        case HTTPException():
            code = HTTPStatus(error.status_code).name.lower()
            return with_status(error.status_code, code, str(error.detail), _SEE_THE_API)
        case (
            OSError(errno=errno.ENOSPC | errno.EDQUOT)
            | sqlite3.Error(sqlite_errorname="SQLITE_FULL")
        ):
            return Unavailable("disk_full", "the disk is full", "free some space, and try again")
        case ConnectionAbortedError():
            return Invalid("gone", "the caller left", "call again")
    return None


def _explain(error: BaseException) -> AgentdError:
    if explained := known(error):
        return explained
    log.error("a request failed", exc_info=error)
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    cause = f"the daemon failed: {type(error).__name__}: {error}"
    return AgentdError("internal_error", cause, "see the daemon's log")


class RequestCheck:
    """Reads and checks the body before any route does, and turns exceptions into problems."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app
        self._parsing: defaultdict[int, anyio.Lock] = defaultdict(anyio.Lock)
        self._next_parse: dict[int, float] = {}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        answering = False
        unread: list[Message] = []

        async def replay() -> Message:
            return unread.pop() if unread else await receive()

        async def watch(message: Message) -> None:
            nonlocal answering
            answering = True
            await send(message)

        try:
            body = await _read_body(receive, max_body(scope["path"]))
            if scope["path"].startswith(TRIGGER_PATH):
                pass  # anybody's bytes, which root must not parse
            elif len(body) > _LARGE_BODY:
                await self._check_in_turn(scope["state"]["peer"].counts_against, body)
            else:
                _check_json(body)
            unread.append({"type": "http.request", "body": body, "more_body": False})
            # There is only JSON here, whatever `curl -d` calls it.
            headers = [header for header in scope["headers"] if header[0] != b"content-type"]
            scope["headers"] = [*headers, (b"content-type", b"application/json")]
            await self._app(scope, replay, watch)
        except Exception as error:
            response = answer(error)
            if not answering:
                await response(scope, receive, send)

    async def _check_in_turn(self, uid: int, body: bytes) -> None:
        async with self._parsing[uid]:
            await anyio.sleep_until(self._next_parse.get(uid, anyio.current_time()))
            began = time.thread_time()
            try:
                _check_json(body)
            finally:
                pause = (time.thread_time() - began) / _PARSING_SHARE
                self._next_parse[uid] = anyio.current_time() + pause


def max_body(path: str) -> int:
    is_large = path.endswith("/turns") or path.startswith("/v1/team/")
    return MAX_TURN_BODY if is_large else MAX_BODY


async def _read_body(receive: Receive, most: int) -> bytes:
    body = bytearray()
    with anyio.move_on_after(_BODY_TIMEOUT):
        while True:
            message = await receive()
            if message["type"] == "http.disconnect":
                raise ConnectionAbortedError
            # Past the limit, read on: a client that is still sending would miss the answer.
            if len(body) <= most:
                body += message.get("body", b"")
            if not message.get("more_body"):
                break
        if len(body) > most:
            raise TooLarge("body_too_large", f"the request is over {most} bytes", "send less")
        return bytes(body)
    raise Invalid("body_too_slow", "the request's body did not arrive in time", "send it again")


def _check_json(body: bytes) -> None:
    if not body:
        return
    try:
        document = json.loads(body.decode("utf-8-sig"))
    except (ValueError, RecursionError) as error:
        cause = f"the request's body is not valid JSON: {error}"
        raise Invalid("bad_json", cause, f"send one JSON object in UTF-8; {_SEE_THE_API}") from None
    texts = _texts_in(document)
    if _NOT_TEXT.search("".join(texts)):
        culprit = next(filter(_NOT_TEXT.search, texts))
        cause = f"{culprit[:40]!r} holds a NUL, or bytes that are not UTF-8"
        raise Invalid("bad_text", cause, "pass binary data in a file, or through `exec`")


def _texts_in(document: object) -> list[str]:
    """Every key and string, unless the document has too many parts."""
    texts: list[str] = []
    fields = items = 0
    pending: list[object] = [[document]]
    while pending:
        if isinstance(container := pending.pop(), dict):
            fields += len(container)
            parts = [*container, *container.values()]
        else:
            assert isinstance(container, list)
            items += len(parts := container)
        if fields + len(pending) > MAX_FIELDS or items > MAX_ITEMS:
            cause = f"the request has over {MAX_FIELDS} fields or over {MAX_ITEMS} items"
            raise TooLarge("body_too_large", cause, "send less")
        texts += [part for part in parts if type(part) is str]
        pending += [part for part in parts if type(part) in (dict, list)]
    return texts
