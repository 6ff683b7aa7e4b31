"""HTTP for the mock. A `Model` decides what is answered."""

import json
import socket
import uuid
from contextlib import suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Protocol

from agentd.agents.mock.wire import ApiFormat, Json, Move, ToolCall, wire_for


@dataclass(frozen=True)
class MockRequest:
    method: str
    path: str
    headers: dict[str, str]
    """With names in lower case."""
    body: str


class Model(Protocol):
    def hear(self, request: MockRequest) -> None: ...

    def decide(self, wire: ApiFormat, request: Json) -> Move | int:
        """A number is an HTTP error."""


def tool_call(name: str, arguments: Json | str) -> ToolCall:
    return ToolCall(f"call_{uuid.uuid4().hex[:20]}", name, arguments)


def shell_call(tools: list[str], command: str) -> ToolCall | None:
    """A call of whichever shell tool the CLI has offered."""
    for name in ("Bash", "bash", "shell", "run_shell_command"):
        if name in tools:
            return tool_call(name, {"command": command})
    if "exec_command" in tools:
        return tool_call("exec_command", {"cmd": command})
    if "exec" in tools:  # Codex's newer models reach every tool through JavaScript
        arguments = json.dumps({"cmd": command})
        return tool_call("exec", f"text((await tools.exec_command({arguments})).output)")
    return None


class MockServer(ThreadingHTTPServer):
    def __init__(self, listener: socket.socket, model: Model) -> None:
        super().__init__(listener.getsockname()[:2], _Handler, bind_and_activate=False)
        self.socket.close()
        self.socket = listener
        self.model = model


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    server: MockServer

    def do_POST(self) -> None:
        body = self._read_body()
        headers = {name.lower(): value for name, value in self.headers.items()}
        self.server.model.hear(MockRequest(self.command, self.path, headers, body))
        wire = wire_for(self.path) if self.command == "POST" else None
        if wire is None:
            return self._fail(404)
        request = json.loads(body)
        move = self.server.model.decide(wire, request)
        if isinstance(move, int):
            return self._fail(move)
        if request.get("stream") or "alt=sse" in self.path:
            return self._send(200, "text/event-stream", "".join(wire.stream(request, move)))
        return self._send(200, "application/json", json.dumps(wire.whole(request, move)))

    do_GET = do_HEAD = do_POST  # noqa: N815

    def handle(self) -> None:
        with suppress(ConnectionError):  # an interrupted turn hangs up
            super().handle()

    def log_message(self, *_: object) -> None:
        pass

    def _read_body(self) -> str:
        if self.headers.get("Transfer-Encoding") != "chunked":
            return self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
        body = b""
        while size := int(self.rfile.readline(), 16):
            body += self.rfile.read(size + 2)[:-2]
        self.rfile.readline()
        return body.decode()

    def _fail(self, status: int) -> None:
        error = {"type": "invalid_request_error", "code": status, "message": "the mock refuses"}
        self._send(status, "application/json", json.dumps({"type": "error", "error": error}))

    def _send(self, status: int, content_type: str, text: str) -> None:
        content = text.encode()
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(content)
