"""The console's process: it reads all that it needs, gives up its privileges, and then serves."""

import asyncio
import importlib
import os
import pkgutil
import signal
import ssl
import sys
from collections.abc import Callable
from types import FrameType
from typing import Any

import uvicorn
from starlette.types import ASGIApp
from uvicorn.protocols.http.h11_impl import H11Protocol
from uvicorn.protocols.websockets.websockets_sansio_impl import WebSocketsSansIOProtocol

from agentd.console.guard import MAX_HEAD
from agentd.console.listener import Listener
from agentd.errors import Invalid
from agentd.kernel.confinement import drop_privileges

MAX_FRAME = 2**20
MAX_BEFORE_TOKEN = 2 * MAX_HEAD
HEAD_TIMEOUT = 10

# A confined process can import nothing, and these are imported only at their first use.
_LATE_PACKAGES = ("agentd.client", "agentd.protocol", "anyio._core", "anyio.abc", "anyio.streams")
_LATE_IMPORTS = (
    *(
        "anyio._backends._asyncio",
        "anyio.from_thread",
        "anyio.lowlevel",
        "anyio.to_thread",
        "httpcore",
    ),
    *("concurrent.futures.thread", "jinja2.debug", "ast", "unicodedata", "_strptime"),
    *("encodings.ascii", "encodings.idna", "encodings.latin_1", "encodings.unicode_escape"),
    *("encodings.utf_8_sig", "encodings.utf_16", "encodings.utf_32"),
)


class _Http(H11Protocol):
    """uvicorn by itself waits for ever on a client that sends a request's head slowly, or none."""

    _timer: asyncio.TimerHandle

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._await_head()

    def on_response_complete(self) -> None:
        self._timer.cancel()
        self._await_head()
        super().on_response_complete()

    def handle_websocket_upgrade(self, event: Any) -> None:
        self._timer.cancel()
        super().handle_websocket_upgrade(event)

    def connection_lost(self, exc: Exception | None) -> None:
        self._timer.cancel()
        super().connection_lost(exc)

    def _await_head(self) -> None:
        self._timer = self.loop.call_later(HEAD_TIMEOUT, self._close_if_idle)

    def _close_if_idle(self) -> None:
        if self.cycle is None or self.cycle.response_complete:
            self.transport.close()


class _WebSocket(WebSocketsSansIOProtocol):
    """Strangers can open many, so each gets little memory until it has shown a token."""

    _received = 0
    _has_token = False

    def data_received(self, data: bytes) -> None:
        self._received += len(data)
        if self._has_token or self._received <= MAX_BEFORE_TOKEN:
            super().data_received(data)
        else:
            self.transport.abort()

    async def send(self, message: Any) -> None:
        # The API checks the token before it accepts, and a page's socket before it sends.
        is_api = self.scope["path"].startswith("/v1/")
        self._has_token |= message["type"] == ("websocket.accept" if is_api else "websocket.send")
        await super().send(message)


class _Server(uvicorn.Server):
    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        """uvicorn would raise the signal again at its end, which a confined process cannot."""
        self.should_exit = True


def _import_the_rest() -> None:
    for module in _LATE_IMPORTS:
        importlib.import_module(module)
    for package in _LATE_PACKAGES:
        for found in pkgutil.iter_modules(importlib.import_module(package).__path__):
            importlib.import_module(f"{package}.{found.name}")


def load_tls(certificate: str, key: str | None) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    try:
        context.load_cert_chain(certificate, key, password="")
    except OSError as error:
        cause = f"cannot load {certificate} and {key or 'the key in it'}: {error.strerror}"
        remedy = "give the certificate chain and its key as PEM files, with no passphrase"
        raise Invalid("bad_tls", cause, remedy) from None
    return context


def serve(
    app: ASGIApp,
    listener: Listener,
    tls: ssl.SSLContext | None,
    *,
    uid: int,
    socket_folder: int,
    ready: Callable[[], None],
) -> None:
    """Root becomes `uid`. Only the sockets in that folder can be reached from then on."""
    config = uvicorn.Config(
        app,
        http=_Http,
        ws=_WebSocket,
        ws_max_size=MAX_FRAME,
        ws_per_message_deflate=False,  # which takes memory for each connection
        h11_max_incomplete_event_size=MAX_HEAD,
        ssl_context_factory=(lambda *_: tls) if tls else None,
        proxy_headers=False,
        server_header=False,
        lifespan="off",
        log_level="error",  # anybody can cause a warning
        timeout_graceful_shutdown=1,
    )
    config.load()
    _import_the_rest()
    # While a thread renders, the event loop waits this long for the GIL after each system call.
    sys.setswitchinterval(0.0005)

    async def confined() -> None:
        server = _Server(config)
        on_hangup = signal.getsignal(signal.SIGHUP)
        drop_privileges(uid if os.geteuid() == 0 else None, socket_folder=socket_folder)
        signal.signal(signal.SIGHUP, on_hangup)  # unlike a helper, it ends with its terminal
        ready()
        await server.serve([listener])

    asyncio.run(confined())
