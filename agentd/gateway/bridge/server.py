"""MCP towards the sessions, typed calls towards the supervisor."""

import json
import socket
from contextlib import closing, suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import count
from typing import Any

import anyio
from anyio.abc import TaskGroup
from mcp import types
from mcp.server.context import ServerRequestContext
from mcp.server.lowlevel import Server
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from mcp.server.transport_security import TransportSecuritySettings
from pydantic import ValidationError

from agentd import __version__
from agentd.gateway.bridge import asgi, messages
from agentd.gateway.bridge.tools import FOR_WRITERS, TOOLS, Tool
from agentd.gateway.ipc import IpcChannel
from agentd.gateway.process.listener import Listener
from agentd.protocol.suggestions import READ_ONLY_HINT

MAX_CONNECTIONS = 16
MAX_CALL = 128 * 1024  # It goes to the supervisor in one message.

# A page in the session's own browser must not be able to call tools.
_OWN_ADDRESS = TransportSecuritySettings(allowed_hosts=["127.0.0.1:*", "localhost:*"])

Context = ServerRequestContext[Any]


@dataclass
class _Pending:
    pieces: list[str] = field(default_factory=list)
    failed: bool = False
    answered: anyio.Event = field(default_factory=anyio.Event)


class Bridge:
    """It keeps no MCP session, so a CLI does not notice when another bridge takes its place."""

    def __init__(self, connection: socket.socket) -> None:
        self._channel = IpcChannel(connection, messages.COMMANDS)
        self._listeners: dict[str, Listener] = {}
        self._pending: dict[int, _Pending] = {}
        self._numbers = count()
        server: Server[Any] = Server(
            "agentd", version=__version__, on_list_tools=_list_tools, on_call_tool=self._call_tool
        )
        self._sdk = StreamableHTTPSessionManager(
            server, json_response=True, stateless=True, security_settings=_OWN_ADDRESS
        )

    async def run(self) -> None:
        """Until the supervisor is gone, without which no tool could do anything."""
        with closing(self._channel):
            async with self._sdk.run(), anyio.create_task_group() as tasks:
                tasks.start_soon(self._channel.deliver)
                with suppress(EOFError, ConnectionError):
                    while True:
                        self._execute(tasks, *await self._channel.receive())
                tasks.cancel_scope.cancel()

    def _execute(self, tasks: TaskGroup, command: messages.Command, descriptor: int | None) -> None:
        match command:
            case messages.Open() if descriptor is not None:
                serve = partial(asgi.serve, self._sdk.handle_request, {"caller": command})
                listener = Listener(socket.socket(fileno=descriptor), serve, None)
                self._listeners[command.session] = listener
                tasks.start_soon(listener.run, MAX_CONNECTIONS)
            case messages.Close() if command.session in self._listeners:
                self._listeners.pop(command.session).close()
            case messages.Reply() if pending := self._pending.get(command.number):
                pending.pieces.append(command.text)
                pending.failed = command.failed
                if command.last:
                    pending.answered.set()

    async def _call_tool(
        self, context: Context, params: types.CallToolRequestParams
    ) -> types.CallToolResult:
        caller, kind = _caller(context), TOOLS.get(params.name)
        if kind is None:
            return _result(f"agentd has no such tool; it has {', '.join(_offered(caller))}")
        if params.name not in _offered(caller):
            return _result(READ_ONLY_HINT)
        given = (params.arguments or {}).items()
        try:
            # Models write null for an argument that they mean to leave out.
            tool = kind.model_validate({name: item for name, item in given if item is not None})
        except ValidationError as error:
            faults = (f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in error.errors())
            return _result("; ".join(faults))
        return await self._pass_up(caller.session, tool)

    async def _pass_up(self, session: str, tool: Tool) -> types.CallToolResult:
        call = messages.Call(number=next(self._numbers), session=session, tool=tool)
        if len(json.dumps(call.model_dump(mode="json"))) > MAX_CALL:
            return _result(f"that is over {MAX_CALL} bytes as JSON; send it in parts")
        pending = self._pending[call.number] = _Pending()
        self._channel.post(call)
        try:
            await pending.answered.wait()
        finally:
            del self._pending[call.number]
            if not pending.answered.is_set():
                self._channel.post(messages.Abandon(number=call.number))
        return _result("".join(pending.pieces), failed=pending.failed)


async def _list_tools(context: Context, _: object) -> types.ListToolsResult:
    return types.ListToolsResult(tools=[_describe(name) for name in _offered(_caller(context))])


def _caller(context: Context) -> messages.Open:
    """Who is calling: the listener that took the connection says so, and nothing in the request."""
    assert context.request
    caller: messages.Open = context.request.state.caller
    return caller


def _offered(caller: messages.Open) -> list[str]:
    return [name for name, kind in TOOLS.items() if not (caller.read_only and kind in FOR_WRITERS)]


def _describe(name: str) -> types.Tool:
    schema = TOOLS[name].model_json_schema()
    del schema["properties"]["tool"]
    return types.Tool(name=name, description=schema.pop("description"), input_schema=schema)


def _result(text: str, *, failed: bool = True) -> types.CallToolResult:
    return types.CallToolResult(content=[types.TextContent(text=text)], is_error=failed)
