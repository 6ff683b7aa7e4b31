"""A mock of the model providers, in their four streaming wire formats.

CLIs send side requests and retry, so the mock keeps no place in a script. It obeys the last
directive in the conversation, which a test puts into its message with the functions below:

    with Provider() as provider:
        ask(run("touch made"))                 # a shell tool call, then "ran: <its output>"
        assert provider.saw("CODEWORD")

Directives are hex, so that no CLI's quoting, wrapping or `@file` handling can change them.
"""

import json
import re
import socket
import threading

from agentd.agents.mock.server import MockServer, shell_call, tool_call
from agentd.agents.mock.wire import INPUT_TOKENS, OUTPUT_TOKENS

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
HAS_TOOLS = re.compile(r'"tools": ?\[\{')
TITLE = re.compile(r'"type": ?"json_schema"')


def _directive(verb, *arguments):
    return f"MOCK-{json.dumps([verb, *arguments]).encode().hex()}-END"


def say(text):
    """The model answers with `text`."""
    return _directive("say", text)


def run(command):
    """The model runs a shell command, then answers "ran: <its output>"."""
    return _directive("run", command)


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
        self._server = MockServer(listener, self)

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

    def last_turn_with(self, text):
        """The body of the last such request that is not a side one, as for a title."""
        bodies = [request.body for request in self.saw(text)]
        return [body for body in bodies if HAS_TOOLS.search(body) and not TITLE.search(body)][-1]

    def wait_for(self, text, timeout=90):
        with self._changed:
            found = self._changed.wait_for(lambda: self.saw(text), timeout)
        assert found, f"no request held {text!r}"
        return found

    def release(self, text):
        with self._changed:
            self._released.add(text)
            self._changed.notify_all()

    def hear(self, request):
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
                return shell_call(tools, command)
            case _ if result is not None:
                return f"ran: {result}"
            case ["run", command]:
                return shell_call(tools, command)
            case ["call", suffix, arguments]:
                fitting = (tool for tool in tools if tool.endswith(suffix))
                name = suffix if suffix in tools else next(fitting, suffix)
                return tool_call(name, arguments)
