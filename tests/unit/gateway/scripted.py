"""A provider whose replies a test writes itself, and a session with a key for it."""

import json
from dataclasses import dataclass

from agentd.gateway.messages import Key, Spent
from tests.rig import web

TOKEN = "dummy-session-token"
EVENTS = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n\r\n"


@dataclass
class Request:
    line: str
    head: str
    body: bytes


def sse(*events):
    def lines(event):
        name = f"event: {event['type']}\n" if "type" in event else ""
        return f"{name}data: {json.dumps(event)}\n\n"

    return "".join(map(lines, events)).encode()


class Brokered:
    """`reply` is a dict for JSON, bytes for events, or a function of connection and request."""

    def __init__(self, gateway, serve, api):
        self.reply = {}
        self.requests = []
        self.key = Key(
            provider="p", api=api, url=f"http://127.0.0.1:{serve(self._answer).port}", secret="real"
        )
        self.session = gateway.session(token=TOKEN, keys=[self.key])
        self.url = f"http://127.0.0.1:{self.session.port}/p"

    def _answer(self, connection):
        head, body = web.read_request(connection)
        head, reply = head.decode(), self.reply
        request = Request(head.partition(" HTTP/")[0], head, body)
        self.requests.append(request)
        if callable(reply):
            reply(connection, request)
        elif isinstance(reply, dict):
            connection.sendall(web.json_reply(reply))
        else:
            connection.sendall(web.reply(reply, "200 OK", "Content-Type: text/event-stream\r\n"))

    def spent(self):
        """The latest total of each model."""
        gateway = self.session.supervisor
        gateway.settle()
        mine = (t for t in gateway.totals if type(t) is Spent and t.session == self.session.id)
        return {total.model: total for total in mine}
