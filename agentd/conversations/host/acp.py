"""Our side of the Agent Client Protocol with one agent: lines in, lines and reports out.

It does no I/O. We offer the agent no files and no terminals: it has its own, inside its walls.
"""

import base64
import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import count
from urllib.parse import quote

from agentd import __version__
from agentd.agents.hooks import CONVERSATION
from agentd.conversations import messages
from agentd.conversations.host.masking import Mask, Room
from agentd.conversations.host.updates import Json, Updates
from agentd.conversations.messages import AgentEvent, Finished, Item, Ready
from agentd.protocol.conversations import Attachment
from agentd.protocol.transcript import AgentText, EndReason, PermissionRequest

# From one prompt to the next.
MAX_MESSAGES = 200_000
MAX_BYTES = 256 * 2**20
"""What the agent writes, and the events that come of it."""

MAX_BRACKETS = 250_000
"""In one line. Millions of arrays take seconds to parse, during which every other agent waits."""
MAX_OPEN_CALLS = 256
MAX_OPEN_REQUESTS = 16

_PROTOCOL_VERSION = 1
_METHOD_NOT_FOUND = -32601
_MAX_QUOTED = 1000
_REASONS: dict[str, EndReason] = {
    "end_turn": "completed",
    "cancelled": "cancelled",
    "refusal": "refused",
    "max_tokens": "limit",
    "max_turn_requests": "limit",
}


class Fault(Exception):
    """The agent has broken the protocol or a limit. The text says how."""


@dataclass(frozen=True)
class _Response:
    result: Json
    error: str | None


@dataclass(frozen=True)
class _OpenRequest:
    rpc_id: object
    tool_call: str | None = None
    """None for a question."""
    allow: str | None = None
    reject: str | None = None
    is_edit: bool = False


class AcpClient:
    def __init__(
        self,
        opening: messages.OpenAcp,
        mask: Mask,
        write: Callable[[bytes], None],
        report: Callable[[Item], int],
    ) -> None:
        """`report` returns the size of what it was given."""
        self.is_ready = False
        self._opening = opening
        self._mask = mask
        self._write = write
        self._report = report
        self._updates = Updates(mask, opening.cost)
        self._ids = count(1)
        self._awaited: dict[int, Callable[[_Response], None]] = {}
        self._requests: dict[str, _OpenRequest] = {}
        self._conversation = ""
        self._takes: Json = {}
        self._unsent: messages.Prompt | None = None
        self._latest_turn = 0
        self._turn = 0
        """That which the agent is working on."""
        self._has_prompted = False
        self._is_cancelled = self._has_failed = False
        self._cut_short: set[str] = set()
        """The tool calls that were open at the turn's cancellation, or at any time since."""
        self._unapproved: set[str | None] = set()
        self._last_text = ""
        self._may_edit = False
        """An edit has been allowed in this turn."""
        self._messages = self._bytes = 0
        capabilities = {"elicitation": {"form": {}}, "_meta": {"terminal_output": True}}
        self._call(
            "initialize",
            self._initialized,
            protocolVersion=_PROTOCOL_VERSION,
            clientCapabilities=capabilities,
            clientInfo={"name": "agentd", "version": __version__},
        )

    def feed(self, line: bytes) -> None:
        """Take one line of the agent's, or raise a Fault."""
        self._messages += 1
        self._bytes += len(line)
        if self._messages > MAX_MESSAGES or self._bytes > MAX_BYTES:
            raise Fault(f"it sent over {MAX_MESSAGES} messages or {MAX_BYTES >> 20} MiB in a turn")
        if not line.strip():
            return
        if line.count(b"[") + line.count(b"{") > MAX_BRACKETS:
            raise Fault(f"it wrote a line with over {MAX_BRACKETS} brackets")
        try:
            message = json.loads(line)
        except (ValueError, RecursionError):
            message = None
        match message:
            case {"method": str(method), "id": int(rpc_id) | str(rpc_id)}:
                self._requested(rpc_id, method, message.get("params"))
            case {"method": "session/update", "params": {"update": dict(update)}}:
                if self._has_prompted:  # until then it is replaying what we have already
                    self._emit(self._updates.events(update))
                    if failure := self._opening.failure:
                        self._has_failed |= _holds(update.get("_meta"), failure)
            case {"method": str()}:
                pass
            case {"id": int(rpc_id)} if rpc_id in self._awaited:
                self._awaited.pop(rpc_id)(self._response(message))
            case _:
                quoted = self._quoted(line[: 2 * _MAX_QUOTED].decode(errors="replace"), 100)
                raise Fault(f"it wrote what is no JSON-RPC message for us: {quoted!r}")
        if len(self._updates.unfinished) > MAX_OPEN_CALLS:
            raise Fault(f"it has over {MAX_OPEN_CALLS} tool calls open at once")
        if self._is_cancelled:  # it may have begun one before it read our message
            self._cut_short |= self._updates.unfinished

    def prompt(self, prompt: messages.Prompt) -> None:
        if prompt.turn > self._latest_turn:
            self._latest_turn, self._unsent = prompt.turn, prompt
            self._send_prompt()

    def cancel(self, turn: int) -> None:
        if self._unsent and self._unsent.turn == turn:
            self._unsent = None
            self._report(Finished(turn=turn, reason="cancelled"))
        elif self._turn == turn and not self._is_cancelled:
            self._is_cancelled, self._cut_short = True, set(self._updates.unfinished)
            self._send(method="session/cancel", params={"sessionId": self._conversation})
            self._withdraw_requests()

    def respond(self, answer: messages.Respond) -> None:
        if not (request := self._requests.pop(answer.id, None)):
            return
        result: Json = {"action": "decline"}
        if request.tool_call is not None:
            result = _outcome(request.allow if answer.accept else request.reject)
            self._may_edit |= answer.accept and request.is_edit
        elif answer.accept:
            result = {"action": "accept", "content": answer.values or {}}
        self._send(id=request.rpc_id, result=result)

    def flush(self) -> None:
        """The agent has gone."""
        self._emit(self._updates.end_turn({}))

    # The start.

    def _initialized(self, response: _Response) -> None:
        if response.error:
            raise Fault(f"it could not start: {response.error}")
        if response.result.get("protocolVersion") != _PROTOCOL_VERSION:
            raise Fault("it does not speak version 1 of the protocol")
        match response.result:
            case {"agentCapabilities": {"promptCapabilities": dict(takes)}}:
                self._takes = takes
        if load := self._opening.load:
            self._call("session/load", self._loaded, sessionId=load, **self._place())
        else:
            self._call("session/new", self._created, **self._place())

    def _loaded(self, response: _Response) -> None:
        if not response.error:
            self._opened(self._opening.load or "")
        elif self._opening.must_load:
            raise Fault(f"it could not load the conversation: {response.error}")
        else:
            self._call("session/new", self._created, **self._place())

    def _created(self, response: _Response) -> None:
        match response.result:
            case {"sessionId": str(conversation)} if CONVERSATION.fullmatch(conversation):
                return self._opened(conversation)
        raise Fault(f"it could not begin a conversation: {response.error or 'no valid id'}")

    def _opened(self, conversation: str) -> None:
        self._conversation = conversation
        if mode := self._opening.mode:
            self._call("session/set_mode", self._in_mode, sessionId=conversation, modeId=mode)
        else:
            self._in_mode(_Response({}, None))

    def _in_mode(self, response: _Response) -> None:
        if response.error:
            raise Fault(f"it refused the mode {self._opening.mode}: {response.error}")
        self.is_ready = True
        self._report(Ready(conversation=self._conversation))
        self._send_prompt()

    def _place(self) -> Json:
        return {"cwd": self._opening.cwd, "mcpServers": []}

    # A turn.

    def _send_prompt(self) -> None:
        if not (self.is_ready and (prompt := self._unsent)):
            return
        self._unsent = None
        if any(map(_is_image, prompt.attachments)) and not self._takes.get("image"):
            self._report(Finished(turn=prompt.turn, reason="failed", cause="it takes no images"))
            return
        self._turn, self._has_prompted, self._messages, self._bytes = prompt.turn, True, 0, 0
        self._has_failed, self._last_text, self._may_edit = False, "", False
        blocks = [{"type": "text", "text": prompt.text}, *self._blocks(prompt.attachments)]
        self._call("session/prompt", self._answered, sessionId=self._conversation, prompt=blocks)

    def _blocks(self, attachments: Sequence[Attachment]) -> Iterator[Json]:
        # Gemini drops the images of a prompt that has an embedded resource.
        embeds = self._takes.get("embeddedContext") and not any(map(_is_image, attachments))
        for each in attachments:
            if _is_image(each):
                yield {"type": "image", "mimeType": each.media_type, "data": each.data}
                continue
            text = base64.b64decode(each.data).decode()
            if embeds:
                resource = {"uri": f"attachment:{quote(each.name)}", "mimeType": each.media_type}
                yield {"type": "resource", "resource": resource | {"text": text}}
            else:
                yield {"type": "text", "text": f"\n\nAttached, {quote(each.name)}:\n{text}"}

    def _answered(self, response: _Response) -> None:
        self._withdraw_requests()
        self._emit(self._updates.end_turn(response.result))
        said = self._quoted(response.result.get("stopReason"))
        reason, cause = _REASONS.get(said, "failed"), response.error
        if self._is_cancelled:
            reason, cause = "cancelled", None
        elif reason == "cancelled":
            cause = "it ended the turn itself, as some agents do after a denial"
        elif reason == "completed" and self._has_failed:
            reason, cause = "failed", self._last_text.strip() or "it gave no reason"
        elif reason != "completed":
            cause = cause or f"it stopped with the reason {said!r}"
        left = bool(self._cut_short - self._unapproved)
        self._report(Finished(turn=self._turn, reason=reason, cause=cause, left_running=left))
        self._turn, self._is_cancelled, self._cut_short, self._unapproved = 0, False, set(), set()

    def _requested(self, rpc_id: int | str, method: str, params: object) -> None:
        # opencode 1 makes an allowed edit itself, and also sends it for an editor to show.
        is_preview = self._may_edit and method == "fs/write_text_file"
        if method.startswith(("fs/", "terminal/")) and not is_preview:
            raise Fault(f"it called {self._quoted(method, 50)}, which agentd does not offer")
        if len(self._requests) >= MAX_OPEN_REQUESTS:
            raise Fault(f"it has over {MAX_OPEN_REQUESTS} requests open at once")
        request_id = f"{self._opening.session}-{next(self._ids)}"
        match method, params:
            case "session/request_permission", {"toolCall": dict(call), "options": list(options)}:
                *events, asked = self._updates.permission(request_id, call)
                assert isinstance(asked, PermissionRequest)
                # Never "always" if there is a choice: the agent would save that beyond our reach.
                allow = _option(options, "allow_once") or _option(options, "allow_always")
                reject = _option(options, "reject_once")
                request = _OpenRequest(rpc_id, asked.tool_call, allow, reject, asked.kind == "edit")
            case "elicitation/create", {"message": text, "requestedSchema": dict(schema)}:
                *events, asked = self._updates.question(request_id, text, schema)
                request = _OpenRequest(rpc_id)
            case _:
                error = {"code": _METHOD_NOT_FOUND, "message": "Method not found"}
                return self._send(id=rpc_id, error=error)
        self._requests[request_id] = request
        if self._is_cancelled:
            self._withdraw_requests()
        self._emit(events if self._is_cancelled else [*events, asked])

    def _withdraw_requests(self) -> None:
        while self._requests:
            _, request = self._requests.popitem()
            self._unapproved.add(request.tool_call)
            result = {"action": "cancel"} if request.tool_call is None else _outcome(None)
            self._send(id=request.rpc_id, result=result)

    def _emit(self, events: Iterable[AgentEvent]) -> None:
        for event in events:
            if isinstance(event, AgentText):
                self._last_text = (self._last_text + event.text[-_MAX_QUOTED:])[-_MAX_QUOTED:]
            self._bytes += self._report(replace(event, turn=self._turn))

    # JSON-RPC.

    def _call(self, method: str, then: Callable[[_Response], None], **params: object) -> None:
        self._awaited[rpc_id := next(self._ids)] = then
        self._send(id=rpc_id, method=method, params=params)

    def _send(self, **message: object) -> None:
        self._write(f"{json.dumps({'jsonrpc': '2.0', **message})}\n".encode())

    def _response(self, message: Json) -> _Response:
        match message:
            case {"error": dict(error)}:
                data = Room(self._mask, _MAX_QUOTED).value(error.get("data"))
                details = f" {json.dumps(data, ensure_ascii=False)}" if data else ""
                return _Response({}, (self._quoted(error.get("message")) or "an error") + details)
            case {"result": dict(result)}:
                return _Response(result, None)
        return _Response({}, None)

    def _quoted(self, text: object, most: int = _MAX_QUOTED) -> str:
        return Room(self._mask).text(text, most)


def _is_image(attachment: Attachment) -> bool:
    return attachment.media_type.startswith("image/")


def _holds(value: object, wanted: object) -> bool:
    if not isinstance(wanted, dict):
        return value == wanted
    return isinstance(value, dict) and all(_holds(value.get(key), wanted[key]) for key in wanted)


def _option(options: list[object], kind: str) -> str | None:
    """Chosen by kind, as the ids differ from agent to agent."""
    for option in options:
        match option:
            case {"kind": str(its_kind), "optionId": str(chosen)} if its_kind == kind:
                return chosen
    return None


def _outcome(option: str | None) -> Json:
    chosen = {"outcome": "selected", "optionId": option} if option else {"outcome": "cancelled"}
    return {"outcome": chosen}
