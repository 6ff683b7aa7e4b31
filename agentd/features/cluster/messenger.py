"""Calls from daemon to daemon. The workers carry them, sealed."""

import base64
import os
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar, cast

import anyio
import structlog
from pydantic import ValidationError

from agentd.errors import Conflict, Invalid, Unavailable
from agentd.features.cluster.hosts import Hosts
from agentd.features.cluster.keys import MAX_SKEW, signature_of
from agentd.features.cluster.messages import A, Message, Model
from agentd.protocol.cluster import Delivery, Outgoing
from agentd.protocol.text import one_line

M = TypeVar("M", bound=Message[Any])
Parsed = TypeVar("Parsed", bound=Model)

_CALL, _ANSWER = b"call", b"answer"
_MAX_AT_ONCE = 20
_MAX_PROBLEM = 300

log = structlog.get_logger()


@dataclass
class _Call:
    outgoing: Outgoing
    answered: anyio.Event = field(default_factory=anyio.Event)
    delivery: Delivery | None = None


class Messenger:
    def __init__(self, hosts: Hosts) -> None:
        self._hosts = hosts
        self._handlers: dict[bytes, tuple[type[Model], Callable[[str, Any], Awaitable[Model]]]] = {}
        self._calls: dict[str, _Call] = {}
        self._unsent: dict[str, Outgoing] = {}
        self._added = anyio.Event()
        self._seen: dict[bytes, float] = {}
        """The signature of each message that could still be replayed, and until when."""
        self.silent: set[str] = set()
        """The hosts that we have not heard from since a call to them failed."""

    def handle(self, kind: type[M], handler: Callable[[str, M], Awaitable[Model]]) -> None:
        """The handler gets the sender's name, which is proven."""
        self._handlers[kind.__name__.encode()] = kind, handler

    async def call(self, host: str, message: Message[A], timeout: float | None = None) -> A:
        """A call to this host needs no worker."""
        kind = type(message).__name__.encode()
        if host == self._hosts.own_name:
            return cast(A, await self._handlers[kind][1](host, message))
        answer = await self.send(host, message, timeout or self._hosts.settings.timeout)
        self.silent.discard(host)
        return answer

    async def send(self, host: str, message: Message[A], timeout: float) -> A:
        """Through the queue, even to this host."""
        own_key, key = self._hosts.own_key, self._hosts.key_of(host)
        envelope = own_key.seal(f"{type(message).__name__}\n".encode() + dump(message), key, _CALL)
        call = _Call(Outgoing(its_id := os.urandom(16).hex(), host, as_text(envelope), timeout))
        self._calls[its_id], self._unsent[its_id] = call, call.outgoing
        self._added.set()
        try:
            with anyio.move_on_after(timeout):
                await call.answered.wait()
        finally:
            del self._calls[its_id]
            is_unsent = self._unsent.pop(its_id, None)
        if call.delivery is None or call.delivery.answer is None:
            self.silent.add(host)
            if is_unsent:
                cause = "this host's worker is not running, or cannot reach the server"
                raise Unavailable("no_worker", cause, "see `systemctl status agentd-worker`")
            problem = call.delivery and one_line(call.delivery.problem[:_MAX_PROBLEM])
            cause = f"{host} did not answer" + (f": {problem}" if problem else f" in {timeout:g} s")
            raise Unavailable("host_silent", cause, f"run `agentctl doctor` on {host}")
        context = _ANSWER + signature_of(envelope)
        content = own_key.unseal(from_text(call.delivery.answer), key, context)
        return cast(A, parse(message.answer, content))

    async def outgoing(self) -> list[Outgoing]:
        """Waits for some. Each is handed out once."""
        while not self._unsent:
            self._added = anyio.Event() if self._added.is_set() else self._added
            await self._added.wait()
        return [self._unsent.pop(its_id) for its_id in list(self._unsent)[:_MAX_AT_ONCE]]

    def delivered(self, delivery: Delivery) -> None:
        if call := self._calls.get(delivery.id):
            call.delivery = delivery
            call.answered.set()

    async def receive(self, text: str) -> str:
        """Returns the answer."""
        host = self._hosts.sender_of(envelope := from_text(text))
        own_key, key = self._hosts.own_key, self._hosts.key_of(host)
        kind, _, content = own_key.unseal(envelope, key, _CALL).partition(b"\n")
        self._refuse_replay(signature_of(envelope))
        self.silent.discard(host)
        if kind not in self._handlers:
            raise _not_understood()
        model, handler = self._handlers[kind]
        message = parse(model, content)
        try:
            answer = await handler(host, message)
        except Exception as error:  # not quoted, since the refusal passes through the queue
            log.warning("a message was not carried out", sender=host, cause=repr(error))
            cause = f"{self._hosts.own_name} has failed with {type(error).__name__}"
            raise Unavailable("message_failed", cause, "see the daemon's log there") from None
        return as_text(own_key.seal(dump(answer), key, _ANSWER + signature_of(envelope)))

    def _refuse_replay(self, signature: bytes) -> None:
        """A new daemon has forgotten these, but no message does harm by being repeated."""
        now = time.monotonic()
        while self._seen and self._seen[oldest := next(iter(self._seen))] < now:
            del self._seen[oldest]
        if signature in self._seen:
            raise Conflict("replayed", "that message has been delivered before", "send a new one")
        self._seen[signature] = now + 2 * MAX_SKEW


def dump(model: Model) -> bytes:
    return model.model_dump_json(exclude_defaults=True).encode()


def parse(kind: type[Parsed], content: bytes) -> Parsed:
    try:
        return kind.model_validate_json(content)
    except ValidationError:  # not quoted, since the refusal passes through the queue
        raise _not_understood() from None


def as_text(envelope: bytes) -> str:
    return base64.b64encode(envelope).decode()


def from_text(text: str) -> bytes:
    try:
        return base64.b64decode(text)
    except ValueError:
        raise _not_understood() from None


def _not_understood() -> Invalid:
    cause = "the message was not understood"
    return Invalid("bad_message", cause, "run the same version of agentd on all hosts")
