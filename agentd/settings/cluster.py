"""The `[cluster]` table: the Temporal server, and the hosts that this one trusts."""

import socket
from typing import Annotated, Self

from pydantic import Field, model_validator

from agentd.settings.section import Section
from agentd.settings.values import AbsolutePath, Period

HostName = Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_-]{0,63}$")]
PeopleList = tuple[Annotated[str, Field(pattern=r"^(\*|@?[\w.-]+)$")], ...]


class ClusterHost(Section):
    key: Annotated[str, Field(pattern=r"^[A-Za-z0-9+/]{85}[AQgw]==$")]
    people: PeopleList = ()
    runs_for: PeopleList | None = None


class ClusterSettings(Section):
    server: Annotated[str, Field(pattern=r"^([\w.-]+|\[[\w:]+\]):\d{1,5}$")] | None = None
    """The Temporal server, as HOST:PORT. With it, jobs run on any host of the cluster."""
    namespace: Annotated[str, Field(pattern=r"^[!-~]{1,255}$")] = "default"
    """Its namespace. Each cluster needs its own."""
    host: HostName | None = None
    """This host's name in the cluster. By default, the first part of its host name."""
    tls: bool | None = None
    """Whether to connect with TLS. By default, if one of the next four is set."""
    tls_ca: AbsolutePath | None = None
    """The authority of the server's certificate, as a PEM file, if it is not a public one."""
    tls_cert: AbsolutePath | None = None
    """The worker's own certificate chain, if the server asks for one."""
    tls_key: AbsolutePath | None = None
    """That certificate's key."""
    api_key_file: AbsolutePath | None = None
    """A file that holds the worker's API key."""
    timeout: Annotated[Period, Field(ge=2, le=120)] = 30.0
    """How long a host may be silent. After about twice that, its jobs run elsewhere."""
    hosts: dict[HostName, ClusterHost] = Field({}, max_length=1000)
    """A `[cluster.hosts.NAME]` table for each other host. See docs/cluster.md."""

    @property
    def name(self) -> str:
        return self.host or socket.gethostname().partition(".")[0]

    @property
    def uses_tls(self) -> bool:
        implied = self.tls_ca or self.tls_cert or self.api_key_file
        return bool(implied) if self.tls is None else self.tls

    @property
    def is_on_loopback(self) -> bool:
        return (self.server or "").rpartition(":")[0] in ("localhost", "127.0.0.1", "[::1]")

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        if bool(self.tls_cert) != bool(self.tls_key):
            raise ValueError("give both tls_cert and tls_key")
        if not self.uses_tls and (self.tls_ca or self.tls_cert):
            raise ValueError("tls is off, and so its files would be ignored")
        if self.api_key_file and not (self.uses_tls or self.is_on_loopback):
            raise ValueError("an API key needs tls, unless the server is on loopback")
        if len({host.key for host in self.hosts.values()}) < len(self.hosts):
            raise ValueError("two hosts have the same key")
        return self
