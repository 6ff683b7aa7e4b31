"""JSON-RPC 2.0, one message to a line.

Not the protocol's SDK: that takes a second to import, and needs asyncio, while our client blocks.
"""

import itertools
import json
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

from agentd.ctl import output, relay
from agentd.errors import AgentdError, Invalid

Json = dict[str, Any]

_INTERNAL_ERROR = -32603
_BY_STATUS = {400: -32602, 404: -32002}
_BY_CODE = {"not_json": -32700, "not_a_request": -32600, "no_such_method": -32601}


@dataclass(frozen=True)
class Call:
    """A request or a notification of the editor's. Any thread may answer it."""

    peer: "Peer"
    message: Json

    @property
    def method(self) -> object:
        return self.message.get("method")

    @property
    def params(self) -> Json:
        params = self.message.get("params")
        return params if isinstance(params, dict) else {}

    def text(self, name: str) -> str:
        if isinstance(value := self.params.get(name), str):
            return value
        raise Invalid("bad_request", f"{self.method} has no {name}", "give it as a string")

    def answer(self, result: Json) -> None:
        if "id" in self.message:
            self.peer.send(id=self.message["id"], result=result)

    def fail(self, error: AgentdError) -> None:
        if "id" not in self.message:
            return output.tell(f"{error.cause}; {error.remedy}")
        code = _BY_CODE.get(error.code) or _BY_STATUS.get(error.status, _INTERNAL_ERROR)
        data = {"code": error.code, "cause": error.cause, "remedy": error.remedy}
        problem = {"code": code, "message": f"{error.cause}; {error.remedy}", "data": data}
        self.peer.send(id=self.message["id"], error=problem)

    @contextmanager
    def failing(self) -> Iterator[None]:
        """An error in the block becomes the answer."""
        try:
            yield
        except AgentdError as error:
            self.fail(error)
        except Exception as error:  # or else the editor would wait for ever
            self.fail(AgentdError("internal", f"agentctl failed: {error!r}", "report this"))


class Peer:
    def __init__(self, sink: int) -> None:
        self._sink = sink
        self._writing = threading.Lock()
        self._numbers = itertools.count(1)
        self._waiting: dict[int, Callable[[object], None]] = {}

    def serve(self, lines: Iterable[bytes], handle: Callable[[Call], None]) -> None:
        """Until the editor closes its end. Neither `handle` nor a request's callback may block."""
        for line in filter(bytes.strip, lines):
            try:
                message = json.loads(line)
            except (ValueError, RecursionError):
                self._refuse("not_json", "a line is not JSON")
                continue
            match message:
                case {"method": str()} if isinstance(message.get("id"), str | int | None):
                    with (call := Call(self, message)).failing():
                        handle(call)
                case {"id": number} if "result" in message or "error" in message:
                    if type(number) is int and (then := self._waiting.pop(number, None)):
                        then(message.get("result"))
                case _:
                    self._refuse("not_a_request", "a line is neither a request nor a response")

    def _refuse(self, code: str, cause: str) -> None:
        Call(self, {"id": None}).fail(Invalid(code, cause, "send one JSON-RPC message to a line"))

    def request(self, method: str, params: Json, then: Callable[[object], None]) -> int:
        """`then` gets the result, or None after an error."""
        self._waiting[number := next(self._numbers)] = then
        self.send(id=number, method=method, params=params)
        return number

    def withdraw(self, number: int) -> None:
        if self._waiting.pop(number, None):
            self.send(method="$/cancel_request", params={"requestId": number})

    def send(self, **message: object) -> None:
        line = json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n"
        with self._writing, suppress(ConnectionError):  # its end of our input closes next
            relay.write_all(self._sink, line)
