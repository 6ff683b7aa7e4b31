"""The cluster, on the wire: its state, and what a daemon and its worker say to each other.

To the worker, a ticket and a message are bytes in base64 that it can neither read nor make.
"""

from dataclasses import dataclass

from agentd.protocol.wire import Request


@dataclass(frozen=True)
class HostKey:
    host: str
    key: str
    """Public. Other hosts list it under `[cluster.hosts.NAME]`."""


@dataclass(frozen=True)
class HostInfo:
    name: str
    problem: str | None = None
    """Why it did not answer. All that follows is then null."""
    draining: bool | None = None
    running: int | None = None
    """Its attempts that are under way, or whose results it has yet to deliver."""
    parallel: int | None = None
    version: str | None = None
    clock_offset: float | None = None
    """The seconds by which its clock is known to be ahead of this host's."""


@dataclass(frozen=True)
class SetDraining(Request):
    draining: bool


@dataclass(frozen=True)
class WorkerSetup:
    uid: int
    host: str
    server: str
    namespace: str
    tls: bool
    tls_ca: str | None
    tls_cert: str | None
    tls_key: str | None
    api_key_file: str | None
    timeout: float


@dataclass(frozen=True)
class Capacity(Request):
    queues: tuple[str, ...] = ()
    """Those whose jobs this host could run."""
    places: int = 0
    """How many tickets the worker may hold."""


@dataclass(frozen=True)
class Sealed(Request):
    content: str


@dataclass(frozen=True)
class QueueChange:
    ticket: str
    """Its id."""
    content: str | None = None
    """What to queue, unless it is there already. Null withdraws the ticket."""
    queue: str = ""
    person: str = ""


@dataclass(frozen=True)
class ChangesMade(Request):
    queued: tuple[str, ...] = ()
    withdrawn: tuple[str, ...] = ()


@dataclass(frozen=True)
class Outgoing:
    id: str
    host: str
    content: str
    timeout: float


@dataclass(frozen=True)
class Delivery(Request):
    id: str
    answer: str | None = None
    problem: str = ""


@dataclass(frozen=True)
class TicketState:
    pending: bool = False
    """Its job is at work here: ask again."""
    delivering: bool = False
    """Only its result is, which takes no place."""
    retry_in: float | None = None
    """Give it back, to be offered again after these seconds. Null if it is done with."""
    declined: bool = False
    """This host has not begun the job."""


TICKET_LIFETIME = 7 * 86400.0
"""The daemon queues a new one for a job that is still open."""
