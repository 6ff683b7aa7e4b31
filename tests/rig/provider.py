"""A mock of the model providers, in their four streaming wire formats.

CLIs send side requests and retry, so the mock keeps no place in a script. It obeys the last
directive in the conversation, which a test puts into its message with the functions below:

    with Provider() as provider:
        ask(run("touch made"))                 # a shell tool call, then "ran: <its output>"
        assert provider.saw("CODEWORD")

Directives are hex, so that no CLI's quoting, wrapping or `@file` handling can change them.
"""

import itertools
import json
import re
import socket
import threading
from contextlib import suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.rig.provider_wire import INPUT_TOKENS, OUTPUT_TOKENS, ToolCall, wire_for

__all__ = [
    "INPUT_TOKENS",
    "OUTPUT_TOKENS",
    "Provider",
    "call",
    "fail",
    "hold",
    "loop",
    "run",
    "say",
]

DIRECTIVE = re.compile(r"MOCK-([0-9a-f]+)-END")
_serial = itertools.count()


def _directive(verb, *arguments):
    return f"MOCK-{json.dumps([verb, *arguments]).encode().hex()}-END"


def say(text):
    """The model answers with `text`."""
    return _directive("say", text)


def run(command, escalate=False):
    """The model runs a shell command. `escalate` makes Codex ask for approval."""
    return _directive("run", command, escalate)


def call(tool, /, **arguments):
    """The model calls the tool whose name ends in `tool`, then answers "ran: <its result>"."""
    return _directive("call", tool, arguments)


def loop(command):
    """The model runs a shell command again and again."""
    return _directive("loop", command)


def hold(text):
    """The model answers with `text` once the test has called `release(text)`."""
    return _directive("hold", text)


def fail(status=400):
    """The provider answers with an HTTP error."""
    return _directive("fail", status)


@dataclass(frozen=True)
class Request:
    method: str
    path: str
    headers: dict  # names in lower case
    body: str


class Provider:
    """Serves from a thread while it is entered. `where` is an address or a listening socket."""

    def __init__(self, where=("127.0.0.1", 0)):
        listener = where if isinstance(where, socket.socket) else socket.create_server(where)
        self.host, self.port = listener.getsockname()[:2]
        self.url = f"http://{self.host}:{self.port}"
        self.requests = []
        self._changed = threading.Condition()
        self._released = set()
        self._closed = False
        self._server = ThreadingHTTPServer((self.host, self.port), _Handler, False)
        self._server.socket.close()
        self._server.socket = listener
        self._server.provider = self

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *_):
        with self._changed:
            self._closed = True
            self._changed.notify_all()
        self._server.shutdown()
        self._server.server_close()

    def saw(self, text):
        """The requests whose body holds `text`."""
        return [request for request in self.requests if text in request.body]

    def wait_for(self, text, timeout=90):
        with self._changed:
            found = self._changed.wait_for(lambda: self.saw(text), timeout)
        assert found, f"no request held {text!r}"
        return found

    def release(self, text):
        with self._changed:
            self._released.add(text)
            self._changed.notify_all()

    def record(self, request):
        with self._changed:
            self.requests.append(request)
            self._changed.notify_all()

    def decide(self, wire, body):
        """The model's move: text, a ToolCall, or an HTTP status."""
        directive, result = None, None
        for is_result, text in wire.turns(body):
            if is_result:
                result = text
            elif found := DIRECTIVE.findall(text):
                directive, result = json.loads(bytes.fromhex(found[-1])), None
        tools = wire.tools(body)
        if directive is None or not tools:  # a title or a summary is asked for without tools
            return "ok"
        match directive:
            case ["say", text]:
                return text
            case ["fail", status]:
                return status
            case ["hold", text]:
                with self._changed:
                    self._changed.wait_for(lambda: self._closed or text in self._released)
                return text
            case ["loop", command]:
                return _shell_call(tools, command, escalate=False)
            case _ if result is not None:
                return f"ran: {result}"
            case ["run", command, escalate]:
                return _shell_call(tools, command, escalate)
            case ["call", suffix, arguments]:
                name = next((tool for tool in tools if tool.endswith(suffix)), suffix)
                return ToolCall(f"call_{next(_serial)}", name, arguments)


def _shell_call(tools, command, escalate):
    identifier = f"call_{next(_serial)}"
    for name in ("Bash", "bash", "run_shell_command"):
        if name in tools:
            return ToolCall(identifier, name, {"command": command})
    arguments = {"cmd": command}
    if escalate:
        arguments |= {"sandbox_permissions": "require_escalated", "justification": "A test asks."}
    if "exec" in tools:  # Codex's newer models reach every tool through JavaScript
        script = f"text((await tools.exec_command({json.dumps(arguments)})).output)"
        return ToolCall(identifier, "exec", script)
    return ToolCall(identifier, "exec_command", arguments)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self):
        body = self._read_body()
        headers = {name.lower(): value for name, value in self.headers.items()}
        self.server.provider.record(Request(self.command, self.path, headers, body))
        wire = wire_for(self.path) if self.command == "POST" else None
        if wire is None:
            return self._fail(404)
        request = json.loads(body)
        move = self.server.provider.decide(wire, request)
        if isinstance(move, int):
            return self._fail(move)
        if request.get("stream") or "alt=sse" in self.path:
            return self._send(200, "text/event-stream", "".join(wire.stream(request, move)))
        return self._send(200, "application/json", json.dumps(wire.whole(request, move)))

    do_GET = do_HEAD = do_POST  # noqa: N815

    def handle(self):
        with suppress(ConnectionError):  # an interrupted turn hangs up
            super().handle()

    def log_message(self, *_):
        pass

    def _read_body(self):
        if self.headers.get("Transfer-Encoding") != "chunked":
            return self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
        body = b""
        while size := int(self.rfile.readline(), 16):
            body += self.rfile.read(size + 2)[:-2]
        self.rfile.readline()
        return body.decode()

    def _fail(self, status):
        error = {"type": "invalid_request_error", "code": status, "message": "the mock refuses"}
        self._send(status, "application/json", json.dumps({"type": "error", "error": error}))

    def _send(self, status, content_type, text):
        content = text.encode()
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(content)
