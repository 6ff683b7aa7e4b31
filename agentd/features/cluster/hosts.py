"""The hosts that the settings list, and for whom each may act. This host may for everybody."""

from dataclasses import dataclass
from functools import cached_property

from agentd.errors import Conflict, Forbidden, NotFound
from agentd.features.cluster.keys import PrivateKey, PublicKey, signer_of
from agentd.people.groups import Groups
from agentd.people.slots import People
from agentd.settings import Config
from agentd.settings.cluster import ClusterSettings


@dataclass(frozen=True)
class Hosts:
    config: Config
    people: People
    groups: Groups

    @property
    def settings(self) -> ClusterSettings:
        return self.config.settings.cluster

    @cached_property
    def own_name(self) -> str:
        return self.settings.name

    @cached_property
    def own_key(self) -> PrivateKey:
        return PrivateKey.of_host(self.config.settings.state_dir)

    def require_cluster(self) -> None:
        if not self.settings.server:
            remedy = "set cluster.server in the settings, as docs/cluster.md describes"
            raise Conflict("no_cluster", "this host is in no cluster", remedy)

    def others(self) -> list[str]:
        """So that all hosts can have the same list, it may include this one."""
        return [name for name in self.settings.hosts if name != self.own_name]

    def key_of(self, host: str) -> PublicKey:
        if host == self.own_name:
            return self.own_key.public
        if listed := self.settings.hosts.get(host):
            return PublicKey.parse(listed.key)
        cause = f"{self.own_name} does not list the host {host}"
        raise NotFound("no_such_host", cause, f"add [cluster.hosts.{host}] to its settings")

    def sender_of(self, envelope: bytes) -> str:
        """The host whose key has to verify it."""
        for host in (self.own_name, *self.others()):
            if self.key_of(host).signing == signer_of(envelope):
                return host
        cause = f"{self.own_name} does not list the sender's key"
        raise Forbidden("unknown_key", cause, "add it under [cluster.hosts] in the settings there")

    def may_submit(self, host: str, person: str) -> bool:
        listed = self.settings.hosts.get(host)
        return host == self.own_name or bool(listed and self._includes(listed.people, person))

    def may_run(self, host: str, person: str) -> bool:
        if host == self.own_name or not (listed := self.settings.hosts.get(host)):
            return host == self.own_name
        return self._includes(listed.people if listed.runs_for is None else listed.runs_for, person)

    def _includes(self, entries: tuple[str, ...], name: str) -> bool:
        if (person := self.people.find(name)) is None:
            return False
        groups = (f"@{group}" for group in self.groups.names_for(person.uid))
        return not {"*", name, *groups}.isdisjoint(entries)
