"""Where the console is served, and where it finds the daemon."""

from dataclasses import dataclass
from urllib.parse import urlsplit

from starlette.requests import HTTPConnection

from agentd.client import Client


@dataclass(frozen=True)
class Site:
    url: str
    """The origin at which browsers reach the console."""
    socket: str
    """The daemon's token socket."""
    behind_proxy: bool = False

    @classmethod
    def of(cls, connection: HTTPConnection) -> "Site":
        site: Site = connection.app.state.site
        return site

    @property
    def is_secure(self) -> bool:
        return urlsplit(self.url).scheme == "https"

    def has_host(self, header: str) -> bool:
        """Whether a request's `Host` names us. Any other may be a name rebound to our address."""
        ours = urlsplit(self.url).netloc
        return header.lower() in (ours, f"{ours}:{443 if self.is_secure else 80}")

    def client(self, token: str) -> Client:
        return Client(self.socket, token=token)
