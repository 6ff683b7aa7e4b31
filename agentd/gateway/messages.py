"""All that the supervisor and the gateway can say to each other.

Commands go down and declare a state, so saying one twice is harmless. Reports go up and carry
running totals, so hearing one twice is harmless too. That is the whole of recovery: whichever
end restarts, both say everything again.

The supervisor is root and the gateway reads hostile bytes, so a report is validated like any
other input, and none can make the supervisor do what it had not already decided to.
"""

from enum import StrEnum
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter

from agentd import __version__
from agentd.gateway.providers import Api
from agentd.protocol.secrets import GitScope, Scope

# A supervisor replaces a gateway of any other version. First it sends that one a `UsageQuery`,
# and takes its listeners and totals. So those messages may only gain fields with defaults.
VERSION = __version__

MAX_COMMAND = 2**20
MAX_QUOTED = 255
MAX_QUOTED_REFS = 20
MAX_MODEL_NAME = 128
WEBHOOK_TIMEOUT = 10
MAX_RETRY_AFTER = 3600
MODEL_CHARACTERS = "A-Za-z0-9_.:/@+-"

SessionId = Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]{1,64}$")]
Word = Annotated[str, Field(pattern=r"^[A-Za-z0-9_.+-]{1,64}$")]
HostPort = Annotated[str, Field(pattern=r"^[a-z0-9_.:\[\]-]{1,260}$")]
Quoted = Annotated[str, Field(max_length=MAX_QUOTED)]
Count = Annotated[int, Field(ge=0, lt=2**53)]
Dollars = Annotated[float, Field(ge=0, lt=2**53)]
ModelName = Annotated[str, Field(pattern=f"^[{MODEL_CHARACTERS}]*$", max_length=MAX_MODEL_NAME)]
Port = Annotated[int, Field(ge=0, le=65535)]


class Message(BaseModel):
    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        hide_input_in_errors=True,
        validate_by_name=True,
        serialize_by_alias=True,
    )


class ListenerKind(StrEnum):
    PROXY = "proxy"  # in the session: the proxy, the key broker and diverted connections
    DNS = "dns"  # in the session: the stub resolver, on UDP
    HOST_PORT = "host_port"  # in the session: leads to a port of the host
    SSH_AGENT = "ssh_agent"  # in the session: leads to the person's ssh-agent
    PUBLISHED = "published"  # on the host: leads to a port of the session


class Endpoint(Message):
    """A listening socket. Which one a connection came in on is all that identifies its session."""

    purpose: ListenerKind
    port: Port = 0
    leads_to: Port = 0


EndpointField = Annotated[Endpoint, Field(alias="door")]  # as released


class Key(Message):
    provider: Word
    api: Api
    url: str
    secret: str = Field(repr=False)
    held_by: Scope = Scope.PERSON
    """Whose key it is: the session's person's, its project's or its account's."""
    header: str | None = None
    """The header that takes the secret, if not the API's usual one. An empty secret is not sent."""
    query: dict[str, str] = {}
    add_version: bool = True
    """Otherwise `url` stands for the first segment of a call's path too."""


class GitToken(Message):
    name: Word
    scope: GitScope
    secret: str = Field(repr=False)


class Price(Message):
    """In US dollars for a million tokens."""

    input: Dollars
    output: Dollars
    cached: Dollars
    cache_write: Dollars


class Configure(Message):
    kind: Literal["configure"] = "configure"
    hosts: dict[str, str] = {}
    upstream: str | None = Field(None, repr=False)
    upstream_bypass: tuple[str, ...] = ()
    upstream_is_inherited: bool = False
    """It is the daemon's `https_proxy`, which nobody has chosen for all traffic."""
    console_ports: tuple[int, ...] = ()
    console: str | None = None
    """The HOST:PORT at which browsers reach the team's console."""
    connections: int = 256
    patience: float = 30
    prices: dict[str, Price] = {}
    """By MODEL, or PROVIDER/MODEL."""


class Ceiling(Message):
    """Model calls are refused once this gateway has counted so much for the session."""

    amount: float
    cause: str
    remedy: str


class Admit(Message):
    """What a session may do from now on. Open connections that it no longer covers are cut."""

    kind: Literal["admit"] = "admit"
    session: SessionId
    allowed: tuple[str, ...] = ()
    # Destinations from the host's own configuration, which may be on a private address.
    mirrors: tuple[str, ...] = ()
    public: bool = False
    token: str = Field("", repr=False)
    keys: tuple[Key, ...] = ()
    # Plain HTTP to these hosts is for the git broker, and never leaves as it is.
    git_hosts: tuple[str, ...] = ()
    git_tokens: tuple[GitToken, ...] = ()
    may_push: bool = False
    token_ceiling: Ceiling | None = None
    # In US dollars. Under one, a model whose price is unknown is refused.
    cost_ceiling: Ceiling | None = None


class AddListener(Message):
    """Comes with the listener."""

    kind: Literal["open_door"] = "open_door"
    session: SessionId
    endpoint: EndpointField


class RemoveListener(Message):
    kind: Literal["close_door"] = "close_door"
    session: SessionId
    endpoint: EndpointField


class WatchSession(Message):
    """Comes with a pidfd, so that listeners close with their session even with no supervisor."""

    kind: Literal["watch"] = "watch"
    session: SessionId


class NamesFile(Message):
    """Comes with the file in which gateways keep the names that the session has looked up."""

    kind: Literal["names"] = "names"
    session: SessionId


class Dismiss(Message):
    kind: Literal["dismiss"] = "dismiss"
    session: SessionId


class Prune(Message):
    """Dismiss every session that this supervisor has not admitted."""

    kind: Literal["prune"] = "prune"


class UsageQuery(Message):
    """Answered once every earlier command is carried out and every total is reported."""

    kind: Literal["ask"] = "ask"
    number: Count
    session: SessionId | None = None


class Dialled(Message):
    """Answers `Dial`. Comes with a socket, or with none if there is none to be had."""

    kind: Literal["dialled"] = "dialled"
    number: Count


class PostWebhook(Message):
    """The one command that is an action. It is never said again: the supervisor retries."""

    kind: Literal["post_webhook"] = "post_webhook"
    number: Count = 0
    url: str = Field(repr=False)
    headers: dict[str, str] = Field(repr=False)
    body: str
    allowed: tuple[str, ...] | None
    """The rules by which its host is judged. None for a URL that an administrator wrote."""
    network: Configure | None = None
    """Takes the place of the gateway's own settings."""


class WebhookAnswer(Message):
    """The server's status. With a `code` there was none, and `status` is that of our own error."""

    kind: Literal["webhook_answer"] = "webhook_answer"
    number: Count
    status: Annotated[int, Field(ge=200, le=999)]
    retry_after: Annotated[int, Field(ge=0, le=MAX_RETRY_AFTER)] = 0
    code: Word | None = None
    cause: Quoted = ""
    remedy: Quoted = ""


class Hello(Message):
    kind: Literal["hello"] = "hello"
    version: Word
    run: Word


class Listening(Message):
    """Comes with the listener, for a new supervisor to give to the next gateway."""

    kind: Literal["held"] = "held"
    session: SessionId
    endpoint: EndpointField


class UsageAnswer(Message):
    kind: Literal["answer"] = "answer"
    number: Count
    # For how many seconds that session has moved no byte, and no model has written for it.
    quiet: Annotated[float, Field(ge=0, allow_inf_nan=False)] | None = None


class Dial(Message):
    """Asks for a socket on the far side of an endpoint, which only the supervisor can make."""

    kind: Literal["dial"] = "dial"
    number: Count
    session: SessionId
    endpoint: EndpointField
    ipv6: bool = False


class Spent(Message):
    """A session's totals with one key and model on one day (UTC), since this gateway started."""

    kind: Literal["spent"] = "spent"
    session: SessionId
    provider: Word
    day: Annotated[str, Field(pattern=r"^[0-9]{4}-[0-9]{2}-[0-9]{2}$")]
    calls: Count = 0
    estimated: Count = 0
    input: Count = 0
    cached: Count = 0
    output: Count = 0
    model: ModelName = ""
    held_by: Scope | None = None
    cache_write: Count = 0
    reasoning: Count = 0
    priced: Count = 0
    """The calls whose price is known. `cost` is theirs."""
    cost: Dollars = 0

    @property
    def tokens(self) -> int:
        return self.input + self.cached + self.output


class Decision(StrEnum):
    UNLISTED = "unlisted"
    NOT_PUBLIC = "not_public"
    # These two are kept only for a session with the public network.
    LOOKED_UP = "looked_up"
    REACHED = "reached"

    @property
    def is_refusal(self) -> bool:
        return self in (Decision.UNLISTED, Decision.NOT_PUBLIC)


class Tried(Message):
    """How often a session has tried one destination, since this gateway started."""

    kind: Literal["tried"] = "tried"
    session: SessionId
    destination: HostPort
    verdict: Decision
    # The rule that would let it through.
    wanted: HostPort
    count: Count
    last: Annotated[float, Field(ge=0, lt=2**35)]


class Push(Message):
    """One push with a brokered token. A session's are numbered in the order of their reports."""

    kind: Literal["push"] = "push"
    session: SessionId
    number: Count
    secret: Word
    """The token's name."""
    repository: Quoted
    refs: Annotated[tuple[Quoted, ...], Field(max_length=MAX_QUOTED_REFS)]
    ref_count: Count
    reason: Word | None = None
    """The code with which it was refused, if it was."""


class OverBudget(Message):
    kind: Literal["over_budget"] = "over_budget"
    session: SessionId


Command = (
    Configure
    | Admit
    | AddListener
    | RemoveListener
    | WatchSession
    | NamesFile
    | Dismiss
    | Prune
    | UsageQuery
    | Dialled
    | PostWebhook
)
Total = Spent | Tried | Push | OverBudget
Report = Hello | Listening | UsageAnswer | WebhookAnswer | Dial | Total

COMMANDS: TypeAdapter[Command] = TypeAdapter(Annotated[Command, Field(discriminator="kind")])
REPORTS: TypeAdapter[Report] = TypeAdapter(Annotated[Report, Field(discriminator="kind")])
