"""The relay's process: the supervisor's messages, and the loop over all its ptys.

Standard input is a listening socket. The supervisor sends two messages, and gets no answer:

- `open`, with the master of a program's pty, the pane's tty and the slave of the program's pty;
- `attach`, with the slave of a viewer's pty and the master of its tmux client's.

A relay outlives upgrades of agentd, so these must keep their meaning.
"""

import os
import select
import socket
import time

from agentd.kernel import channel
from agentd.terminal.relay.ends import End
from agentd.terminal.relay.terminal import Reader, Terminal
from agentd.terminal.relay.viewer import Options

_FIRST_CONNECTION_TIMEOUT = 60.0


def main() -> None:
    Relay(socket.socket(fileno=0)).run()


class Relay:
    def __init__(self, listener: socket.socket) -> None:
        self._listener = listener
        self._supervisors: dict[int, socket.socket] = {}
        self._terminals: dict[str, Terminal] = {}
        self._ends: dict[str, dict[int, int]] = {}
        """For each terminal, its descriptors and the events that each is polled for."""
        self._readers: dict[int, tuple[str, Reader]] = {}
        self._deadlines: dict[str, float] = {}
        self._poll = select.epoll()
        self._poll.register(listener, select.EPOLLIN)

    def run(self) -> None:
        """Until no terminal is left and no supervisor is connected."""
        self._listener.settimeout(_FIRST_CONNECTION_TIMEOUT)
        self._accept()
        while self._terminals or self._supervisors:
            soonest = min(self._deadlines.values(), default=None)
            timeout = None if soonest is None else max(0, soonest - time.monotonic())
            # One at a time: handling an event may close a descriptor that the next one names.
            for descriptor, events in self._poll.poll(timeout, 1):
                self._handle(descriptor, events)
            now = time.monotonic()
            for name in [name for name, deadline in self._deadlines.items() if deadline <= now]:
                self._advance(name)

    def _handle(self, descriptor: int, events: int) -> None:
        if descriptor == self._listener.fileno():
            self._accept()
        elif descriptor in self._supervisors:
            self._receive(descriptor)
        else:
            name, read = self._readers[descriptor]
            if events & ~select.EPOLLOUT:
                read(time.monotonic())
            self._advance(name)

    def _accept(self) -> None:
        supervisor, _ = self._listener.accept()
        self._supervisors[supervisor.fileno()] = supervisor
        self._poll.register(supervisor, select.EPOLLIN)

    def _receive(self, descriptor: int) -> None:
        try:
            message, fds = channel.receive(self._supervisors[descriptor])
        except (EOFError, ConnectionError):
            self._poll.unregister(descriptor)
            self._supervisors.pop(descriptor).close()
            return
        name, ends = message["terminal"], [End(descriptor) for descriptor in fds]
        if message["do"] == "open":
            self._terminals[name] = Terminal(*ends, viewer_expected=message["viewer_expected"])
            self._ends[name] = {}
        elif name in self._terminals:
            terminal, client = ends
            options = Options(*(message[option] for option in Options._fields))
            self._terminals[name].attach(terminal, client, options, time.monotonic())
        else:  # its session has just ended
            for end in ends:
                os.close(end.descriptor)
            return
        self._advance(name)

    def _advance(self, name: str) -> None:
        """Let a terminal write, then poll the ends that it still needs and close the others."""
        terminal, before = self._terminals[name], self._ends[name]
        self._deadlines.pop(name, None)
        if (deadline := terminal.advance(time.monotonic())) is not None:
            self._deadlines[name] = deadline
        polled = self._ends[name] = {}
        for end, read, has_room in terminal.ends():
            events = select.EPOLLIN * has_room | select.EPOLLOUT * bool(end.outgoing)
            if end.descriptor not in before:
                self._poll.register(end.descriptor, events)
            elif events != before[end.descriptor]:
                self._poll.modify(end.descriptor, events)
            polled[end.descriptor] = events
            self._readers[end.descriptor] = name, read
        for descriptor in before.keys() - polled.keys():
            self._poll.unregister(descriptor)
            del self._readers[descriptor]
            os.close(descriptor)
        if not polled:
            del self._terminals[name], self._ends[name]
            self._deadlines.pop(name, None)
