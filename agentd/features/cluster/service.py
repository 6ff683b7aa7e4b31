"""The cluster as people and the worker see it: its hosts, their health, and draining."""

import time

import anyio

from agentd import __version__
from agentd.errors import AgentdError
from agentd.features.cluster.intake import Intake
from agentd.features.cluster.keys import MAX_SKEW
from agentd.features.cluster.messages import Describe, Description
from agentd.features.cluster.messenger import Messenger
from agentd.features.cluster.survey import MAX_WAIT
from agentd.features.doctor.findings import fail, ok, warn
from agentd.protocol.cluster import Capacity, HostInfo, HostKey, WorkerSetup
from agentd.protocol.daemon import Event
from agentd.protocol.service import Finding
from agentd.sessions.events import Events

_SKEW_WARNING = 30.0


class Cluster:
    def __init__(self, intake: Intake, messenger: Messenger, events: Events) -> None:
        self.hosts = intake.hosts
        self._intake = intake
        self._messenger = messenger
        self._events = events
        self._changed = anyio.Event()
        events.observers.append(self._notice)

    def key(self) -> HostKey:
        return HostKey(self.hosts.own_name, self.hosts.own_key.public.text)

    def worker_setup(self) -> WorkerSetup:
        self.hosts.require_cluster()
        given = self.hosts.settings.model_dump(mode="json", exclude={"host", "hosts", "tls"})
        uid = self.hosts.people.worker_slot().uid
        return WorkerSetup(uid, self.hosts.own_name, tls=self.hosts.settings.uses_tls, **given)

    def is_worker(self, uid: int) -> bool:
        return bool(self.hosts.settings.server) and uid == self.hosts.people.worker_slot().uid

    async def capacity(self, known: Capacity) -> Capacity:
        """Waits until it differs from what is known."""
        while (capacity := self._intake.capacity()) == known:
            self._changed = anyio.Event() if self._changed.is_set() else self._changed
            await self._changed.wait()
        return capacity

    def set_draining(self, draining: bool) -> None:
        self.hosts.require_cluster()
        self._intake.set_draining(draining)
        self._changed.set()

    async def own_state(self) -> HostInfo:
        self.hosts.require_cluster()
        return _info(self.hosts.own_name, await self._intake.describe("", Describe()), 0)

    async def states(self) -> list[HostInfo]:
        """Each host is asked through the queue. This one is first."""
        self.hosts.require_cluster()
        found = dict.fromkeys([self.hosts.own_name, *self.hosts.others()], HostInfo(""))

        async def ask(host: str) -> None:
            asked_at, timeout = time.time(), min(self.hosts.settings.timeout, MAX_WAIT)
            try:
                answer = await self._messenger.send(host, Describe(), timeout)
            except AgentdError as error:
                found[host] = HostInfo(host, error.cause)
            else:
                offset = answer.time - min(max(answer.time, asked_at), time.time())
                found[host] = _info(host, answer, offset)

        async with anyio.create_task_group() as asking:
            for host in found:
                asking.start_soon(ask, host)
        return list(found.values())

    async def examine(self) -> list[Finding]:
        """For `doctor`."""
        if not (settings := self.hosts.settings).server:
            return []
        own, *others = await self.states()
        if own.problem:
            return [fail("cluster.worker", own.problem, "see `systemctl status agentd-worker`")]
        findings = [ok("cluster.worker", f"a message has come back by way of {settings.server}")]
        if not (settings.uses_tls or settings.is_on_loopback):
            detail = "names of people and projects go to the server in the clear"
            findings.append(warn("cluster.tls", detail, "set cluster.tls"))
        if (listed := settings.hosts.get(own.name)) and listed.key != self.key().key:
            detail = f"[cluster.hosts.{own.name}] has another key than this host's"
            findings.append(fail("cluster.key", detail, "list what `agentctl cluster key` prints"))
        return findings + [_finding(host) for host in (own, *others)]

    def _notice(self, event: Event) -> None:
        if not event.type.startswith(("session.", "job.", "turn.", "agent.")):
            self._changed.set()


def _info(host: str, it: Description, offset: float) -> HostInfo:
    return HostInfo(host, None, it.draining, it.running, it.parallel, it.version, round(offset, 1))


def _finding(host: HostInfo) -> Finding:
    check = f"cluster.hosts.{host.name}"
    if host.problem:
        return fail(check, host.problem, "run `agentctl doctor` there, or take it off the list")
    if abs(host.clock_offset or 0) > _SKEW_WARNING:
        detail = f"its clock is off by {host.clock_offset:+.0f} s; at {MAX_SKEW:.0f} it is cut off"
        return warn(check, detail, "keep the hosts' clocks in step with NTP")
    if host.version != __version__:
        return warn(check, f"it runs agentd {host.version}", "run the same version on all hosts")
    if host.draining:
        return warn(check, "it is drained, and takes no jobs", "`agentctl cluster resume` there")
    return ok(check, f"it answers, and runs {host.running} of {host.parallel} jobs")
