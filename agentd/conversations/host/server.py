"""The main loop: serve the supervisor while there is one, and carry on while there is none."""

import os
import socket
from collections import defaultdict
from contextlib import closing, suppress

import anyio
from anyio.abc import TaskGroup

from agentd.conversations import messages
from agentd.conversations.host.agents import AcpAgent, HeadlessAgent, HostedAgent, Pipes
from agentd.conversations.host.outbox import Outbox
from agentd.conversations.messages import Command
from agentd.gateway.ipc import IpcChannel, SupervisorListener


class Host:
    def __init__(self) -> None:
        self._agents: dict[str, HostedAgent] = {}
        self._pipes: defaultdict[str, dict[str, int]] = defaultdict(dict)
        self._channel: IpcChannel[Command] | None = None

    async def run(self, first: socket.socket, supervisors: SupervisorListener) -> None:
        async with anyio.create_task_group() as agents:
            await self._serve(first, agents)
            while self._agents:
                await self._serve(await supervisors.accept(), agents)

    async def _serve(self, connection: socket.socket, agents: TaskGroup) -> None:
        with closing(IpcChannel(connection, messages.COMMANDS, messages.MAX_SIZE)) as channel:
            held = tuple(self._agents)
            channel.post(messages.Hello(version=messages.VERSION, sessions=held, confirms=True))
            self._channel = channel
            for agent in self._agents.values():
                agent.outbox.send_again()
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(channel.deliver)
                with suppress(EOFError, ConnectionError):
                    while True:
                        self._execute(agents, *await channel.receive())
                tasks.cancel_scope.cancel()
            self._channel = None
        while self._pipes:  # the supervisor died halfway through a start
            for pipe in self._pipes.popitem()[1].values():
                os.close(pipe)

    def _execute(self, agents: TaskGroup, command: Command, descriptor: int | None) -> None:
        session = command.session
        match command, self._agents.get(session):
            case messages.Pipe(name=name), _ if descriptor is not None:
                os.set_blocking(descriptor, False)
                self._pipes[session][name] = descriptor
            case messages.OpenAcp() as opening, None:
                self._start(agents, AcpAgent(*self._parts(session), opening))
            case messages.OpenHeadless(stdin=stdin), None:
                self._start(agents, HeadlessAgent(*self._parts(session), stdin))
            case messages.Acknowledge(count=count), HostedAgent(outbox=outbox):
                outbox.acknowledge(count)
            case messages.Peek(), HeadlessAgent() as headless:
                self._post(messages.Written(session=session, output=headless.written()))
            case messages.Forget(), HostedAgent():
                self._agents.pop(session).forget()
            case _, AcpAgent() as agent:
                agent.execute(command)

    def _parts(self, session: str) -> tuple[Pipes, Outbox]:
        return Pipes(**self._pipes.pop(session)), Outbox(session, self._post)

    def _start(self, agents: TaskGroup, agent: HostedAgent) -> None:
        self._agents[agent.outbox.session] = agent
        agents.start_soon(agent.run)
        self._post(messages.Opened(session=agent.outbox.session))

    def _post(self, report: messages.Report) -> None:
        if self._channel:
            self._channel.post(report)
