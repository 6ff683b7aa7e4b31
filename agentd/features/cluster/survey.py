"""Asking the other hosts in which projects they would run a person's jobs."""

import time
from collections.abc import Collection
from dataclasses import dataclass, field

import anyio

from agentd.errors import AgentdError
from agentd.features.cluster.hosts import Hosts
from agentd.features.cluster.messages import Describe
from agentd.features.cluster.messenger import Messenger

MAX_WAIT = 10.0
"""For a host's answer, while a person waits."""


@dataclass
class Findings:
    projects: set[str] = field(default_factory=set)
    failures: list[AgentdError] = field(default_factory=list)
    """Of the hosts that could not be asked."""


@dataclass(frozen=True)
class Survey:
    hosts: Hosts
    messenger: Messenger
    _hoped_until: dict[tuple[str, str], float] = field(default_factory=dict)

    async def find(self, person: str, projects: Collection[str]) -> Findings:
        """It returns as soon as each project has a host."""
        findings, question = Findings(), Describe(person=person, projects=tuple(projects))
        timeout = min(self.hosts.settings.timeout, MAX_WAIT)

        async def ask(host: str) -> None:
            try:
                answer = await self.messenger.call(host, question, timeout)
            except AgentdError as error:
                return findings.failures.append(error)
            findings.projects |= set(answer.projects).intersection(projects)
            if findings.projects.issuperset(projects):
                asking.cancel_scope.cancel()

        async with anyio.create_task_group() as asking:
            for host in self.hosts.others():
                if self.hosts.may_run(host, person):
                    asking.start_soon(ask, host)
        return findings

    async def might_run(self, person: str, project: str) -> bool:
        """False only if every other host has said no. A yes serves a whole batch."""
        if self._hoped_until.get((person, project), 0) > time.monotonic():
            return True
        findings = await self.find(person, [project])
        if might := bool(findings.projects or findings.failures):
            self._hoped_until[person, project] = time.monotonic() + self.hosts.settings.timeout
        return might
