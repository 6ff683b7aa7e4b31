"""Every setting. docs/settings.md is generated from the docstrings."""

from pathlib import Path
from typing import Annotated, Literal, Self
from urllib.parse import urlsplit

from pydantic import Field, IPvAnyAddress, model_validator
from pydantic_settings import BaseSettings, PydanticBaseSettingsSource, SettingsConfigDict

from agentd.protocol import locations
from agentd.protocol.console import parse_listen
from agentd.protocol.notifications import NotificationKind, WebhookFormat
from agentd.settings.cluster import ClusterSettings
from agentd.settings.providers import Providers
from agentd.settings.section import Section
from agentd.settings.values import (
    AbsolutePath,
    ConsoleUrl,
    Count,
    Duration,
    Host,
    Hosts,
    ListenAddress,
    Period,
    Port,
    ProviderUrl,
    ProxyUrlOrNothing,
    Size,
    Uid,
)

_DECADE = 10 * 365 * 86400


class Slots(Section):
    first_uid: Uid = 70001
    """The first uid to give to a person. Uids and gids that the host uses are skipped."""
    last_uid: Uid = 79999
    """The last uid to give to a person. A uid is never given out twice."""
    gateway_uid: Uid = 70000
    """The uid and gid of the gateway. Nothing else should run as it."""

    @model_validator(mode="after")
    def _in_order(self) -> Self:
        if self.first_uid > self.last_uid:
            raise ValueError("first_uid is greater than last_uid")
        if self.first_uid <= self.gateway_uid <= self.last_uid:
            raise ValueError("gateway_uid lies between first_uid and last_uid")
        return self


class Folders(Section):
    grantable: tuple[AbsolutePath, ...] = ()
    """Folders beneath which anyone may register and grant paths that they do not own."""
    etc: tuple[AbsolutePath, ...] = ()
    """Further files and folders of the host's /etc to show in every session, read-only."""


class SessionSettings(Section):
    shell: str = "/bin/bash"
    """The login shell inside sessions."""
    stop_grace: Duration = 3.0
    """How long a stopped session's processes have before they are killed."""
    keep: Duration = 30 * 86400.0
    """How long an ended session's record and output are kept."""
    tmp_size: Size = 4 * 2**30
    """The size of each session's /tmp and of its /dev/shm. Both are in memory."""


class TerminalSettings(Section):
    tmux: str = "tmux"
    """The tmux program, 3.3 or later."""
    detach_key: Annotated[str, Field(pattern=r"^(C-|M-)[!-~]$|^F\d\d?$")] = "C-]"
    """The key that ends `agentctl attach`, by tmux's name for it."""
    scrollback: Annotated[int, Field(ge=0, le=1_000_000)] = 10_000
    """The lines of history kept for each terminal."""
    clipboard: bool = True
    """Whether a program may write to the clipboard of whoever is attached. None can read it."""


class AgentSettings(Section):
    update_every: Duration = 86400.0
    """How often a managed copy that was installed by a tag is updated. 0 turns that off."""


class ConversationSettings(Section):
    idle: Duration = 600.0
    """How long a conversation's agent is kept running after its last turn."""
    keep: Period = 30 * 86400.0
    """How long a transcript's events are kept. A conversation goes with its last event."""
    max_size: Size = 2 * 2**30
    """When a person's transcripts take more room than this, turns stop and messages are refused."""


class JobSettings(Section):
    parallel: Annotated[int, Field(ge=1, le=10_000)] = 8
    """How many jobs may run at once on this host."""
    reserve: Annotated[int, Field(ge=0)] = 2
    """How many sessions jobs leave free, of the daemon's limit and of each person's."""
    backoff: Period = 10.0
    """The pause before a first retry. It doubles with each, up to an hour."""
    keep: Period = 30 * 86400.0
    """How long a job is kept after its end, with its output and its patch."""
    max_queued: Annotated[int, Field(ge=1)] = 200_000
    """How many jobs one person may have queued."""
    max_size: Size = 2 * 2**30
    """When a person's jobs take more room than this, further ones are refused."""


class BridgeSettings(Section):
    guest_depth: Annotated[int, Field(ge=0, le=8)] = 2
    """How long a chain of calls from Crew to Crew may be. 0 turns them off."""
    guest_timeout: Period = 300.0
    """How long a Crew has to answer another."""
    linger: Duration = 300.0
    """How long the bridge's process is kept after the last session that used it."""


class Notify(Section):
    command: tuple[str, ...] = ()
    """Run as the daemon for everybody's notifications, with each one on stdin, as JSON."""
    webhook: Annotated[str, Field(pattern=r"^https?://\S+$")] | None = None
    """An address to which the same notifications are posted."""
    format: WebhookFormat = WebhookFormat.JSON
    """What `webhook` takes: `json`, `slack`, `mattermost`, `discord` or `ntfy`."""
    kinds: tuple[NotificationKind, ...] = (NotificationKind.WAITING,)
    """The kinds of notification that `command` and `webhook` get."""
    allow: Hosts = ()
    """Hosts that people's own webhooks may be on, beside what sessions may reach."""
    retry: Period = 5.0
    """How long after a failed attempt the next one begins. It doubles each time, up to an hour."""
    delay: Duration = 30.0
    """How long an agent must have waited before the person's own webhook is told."""


class CheckpointSettings(Section):
    enabled: bool = True
    """Whether `run` and `ask` take checkpoints without being asked to."""
    max_files: Count = 1_000_000
    """A project with more files and folders than this, not counting ignored ones, gets none."""
    max_project_size: Size = 2**30
    """A project whose files add up to more than this gets no checkpoint."""
    max_file_size: Size = 64 * 2**20
    """A file larger than this is left out of checkpoints."""
    max_ignored_size: Size = 256 * 2**20
    """How much of a project's ignored files is recorded. The largest are left out first."""
    max_history_size: Size = 2 * 2**30
    """The same, for its git folders."""
    max_store_size: Size = 4 * 2**30
    """When a person's checkpoints of one project take more room, the oldest are dropped."""
    keep: Duration = 7 * 86400.0
    """How long the checkpoints of an ended session are kept."""
    timeout: Duration = 60.0
    """How long one checkpoint may hold up the start or the end of a session."""


class NetworkSettings(Section):
    default: Literal["none", "allowlist", "public"] = "allowlist"
    """What a session may reach when its request does not say."""
    allow: Hosts = ()
    """Hosts that every session may reach."""
    ceiling: Hosts = ("*:*",)
    """What a project's owner may allow. `*` is any name; addresses must be listed."""
    public: bool = False
    """Whether a project's owner may ask for `--network public`."""
    packages: bool | None = None
    """Allow the host's package indexes and mirrors. By default, on a private daemon only."""
    host_ports: tuple[Port, ...] = ()
    """Ports on the host's loopback that a project's owner and editors may forward to."""
    publish: bool = True
    """Whether people may publish their sessions' ports on the host's loopback."""
    hosts: dict[Host, IPvAnyAddress] = Field({}, max_length=100)
    """Names, and the addresses that the gateway uses for them instead of looking them up."""
    upstream: ProxyUrlOrNothing | None = Field(None, repr=False)
    """The gateway's own proxy, as http://[USER:PASSWORD@]HOST:PORT. "" ignores `https_proxy`."""
    upstream_bypass: Hosts = ()
    """Hosts that are reached without that proxy."""
    connections: Count = 256
    """How many connections one session may have to the proxy, and to each forward."""
    patience: Period = 30.0
    """How long the gateway waits for a request, or for a server to accept. Never for a reply."""


class ConsoleSettings(Section):
    listen: ListenAddress = "127.0.0.1:7380"
    """The address and port of the team's console. Browsers reach it at `console_url`."""
    tls_cert: AbsolutePath | None = None
    """Its certificate chain, as a PEM file."""
    tls_key: AbsolutePath | None = None
    """The certificate's key."""
    behind_proxy: bool = False
    """Whether a reverse proxy provides TLS instead."""
    ports: Annotated[tuple[Port, ...], Field(max_length=100)] = tuple(range(7381, 7390))
    """The ports for people's own `agentctl web`. Sessions are kept from those in use."""

    @property
    def all_ports(self) -> tuple[int, ...]:
        return parse_listen(self.listen)[1], *self.ports


Rate = Annotated[float, Field(ge=0, le=100_000)]
PricedModel = Annotated[str, Field(pattern=r"^[!-~]{1,200}$")]


class ModelPrice(Section):
    input: Rate
    output: Rate
    cached: Rate | None = None
    cache_write: Rate | None = None

    @model_validator(mode="before")
    @classmethod
    def _is_quoted(cls, given: object) -> object:
        if isinstance(given, dict) and any(isinstance(value, dict) for value in given.values()):
            raise ValueError('a name with a dot needs quotes, as in [prices."gpt-4.1"]')
        return given


class LimitValues(Section):
    memory: Size | None = None
    """A session's memory, /tmp included."""
    tasks: Count | None = None
    """A session's processes and threads."""
    cpu: Annotated[float, Field(ge=0.01, le=10_000)] | None = None
    """A session's share of the CPU, in cores."""
    timeout: Period | None = None
    """How long a session may run."""
    idle: Period | None = None
    """How long a session may be idle."""
    max_tokens: Count | None = None
    """The tokens that a session may use with brokered keys."""


class LimitCeiling(LimitValues):
    tmp_size: Size | None = None
    """The size of a session's /tmp. Its default is sessions.tmp_size."""


class OwnLimits(Section):
    """A person's or a group's. Each takes the place of the setting, and of its ceiling."""

    memory: Annotated[Size, Field(ge=8 * 2**20, le=2**50)] | None = None
    tasks: Annotated[Count, Field(le=4_000_000)] | None = None
    cpu: Annotated[float, Field(ge=0.01, le=10_000)] | None = None
    timeout: Annotated[Period, Field(le=_DECADE)] | None = None
    idle: Annotated[Period, Field(ge=1, le=_DECADE)] | None = None
    max_tokens: Annotated[Count, Field(le=2**50)] | None = None
    tmp_size: Annotated[Size, Field(ge=2**20, le=2**50)] | None = None
    disk: Annotated[Size, Field(ge=2**20, le=2**60)] | None = None
    ptys: Annotated[Count, Field(le=2**20)] | None = None
    sessions_per_person: Annotated[Count, Field(le=2**20)] | None = None
    daily_tokens: Annotated[Count, Field(le=2**50)] | None = None
    daily_time: Annotated[Period, Field(le=_DECADE)] | None = None


class LimitSettings(LimitValues):
    ceiling: LimitCeiling = LimitCeiling()
    """How far a project's owner may raise each limit. A limit with no ceiling cannot be raised."""
    total_memory: Annotated[Size, Field(ge=64 * 2**20)] | None = None
    """The memory of all sessions together. By default, four fifths of the host's."""
    total_tasks: Annotated[int, Field(ge=64, le=4_000_000)] | None = None
    """The processes and threads of all sessions together. By default, half of the host's limit."""
    disk: Annotated[Size, Field(ge=2**20)] | None = None
    """What one person may keep in the state folder. By default, nearly all the room there is."""
    ptys: Count = 768
    """The ptys that one person's sessions may have open together."""
    sessions: Count | None = None
    """How many sessions may run at once."""
    sessions_per_person: Count | None = 250
    """How many sessions one person may run at once."""
    daily_tokens: Count | None = None
    """The tokens that one person may use with brokered keys in a day (UTC)."""
    daily_time: Period | None = None
    """How long one person's sessions may run in a day (UTC), added together."""


class UsageSettings(Section):
    keep: Annotated[Period, Field(ge=32 * 86400)] = 1830 * 86400.0
    """How long the figures of `usage` are kept. Monthly budgets need 32 days."""


class AuditSettings(Section):
    keep: Period = 365 * 86400.0
    """How long audit records are kept."""
    size: Annotated[Size, Field(ge=2**20)] = 512 * 2**20
    """The audit log's largest size. Beyond it, the oldest records are deleted."""


class OidcSettings(Section):
    issuer: ProviderUrl | None = None
    """The OpenID Connect provider through which people sign in to the console."""
    client_id: Annotated[str, Field(pattern=r"^[ -~]{1,255}$")] | None = None
    """The client that is registered there, with the redirect URI CONSOLE_URL/sign-in/callback."""
    client_secret_file: AbsolutePath | None = None
    """A file that holds the client's secret, unless it is a public client."""
    lifetime: Annotated[Period, Field(ge=60, le=365 * 86400)] = 30 * 86400.0
    """How long a browser stays signed in before it has to ask the provider again."""

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        if bool(self.issuer) != bool(self.client_id):
            raise ValueError("give both issuer and client_id")
        url = urlsplit(self.issuer or "")
        if url.scheme == "http" and url.hostname not in ("localhost", "127.0.0.1", "::1"):
            raise ValueError("the issuer needs https, unless it is on loopback")
        return self


class Settings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix="AGENTD_",
        env_nested_delimiter="__",
        env_ignore_empty=True,
        extra="forbid",
        frozen=True,
        use_attribute_docstrings=True,
    )

    state_dir: AbsolutePath = Path(locations.SYSTEM.state_dir)
    """The folder for the database, homes and session records. Each daemon needs its own."""
    runtime_dir: AbsolutePath = Path(locations.SYSTEM.runtime_dir)
    """The folder for the control socket and the sessions' sockets."""
    cgroup: AbsolutePath | None = None
    """A delegated cgroup v2 folder to keep sessions in. By default, the daemon's own."""
    userdb_dir: AbsolutePath | None = None
    """Where to publish the slots' names for `ps` and `ls`. The service sets /run/userdb."""
    isolation: Literal["namespaces", "landlock"] = "namespaces"
    """`landlock` is for hosts that allow no namespaces, and protects less. See docs/security.md."""
    backend: Literal["trio", "asyncio"] = "trio"
    """The event loop."""
    log_level: Literal["debug", "info", "warning", "error"] = "info"
    """The lowest level that is logged."""
    log_format: Literal["text", "json"] = "text"
    """How log lines are written to standard error."""
    console_url: ConsoleUrl | None = None
    """The address at which people open the console. Notifications link to it."""
    prices: Annotated[dict[PricedModel, ModelPrice], Field(max_length=400)] = {}
    """A `[prices."MODEL"]` table for each model that you price yourself. See docs/prices.md."""
    agents: AgentSettings = AgentSettings()
    bridge: BridgeSettings = BridgeSettings()
    conversations: ConversationSettings = ConversationSettings()
    jobs: JobSettings = JobSettings()
    cluster: ClusterSettings = ClusterSettings()
    console: ConsoleSettings = ConsoleSettings()
    slots: Slots = Slots()
    folders: Folders = Folders()
    sessions: SessionSettings = SessionSettings()
    terminal: TerminalSettings = TerminalSettings()
    notify: Notify = Notify()
    checkpoints: CheckpointSettings = CheckpointSettings()
    network: NetworkSettings = NetworkSettings()
    providers: Providers = Field({}, validate_default=True)
    limits: LimitSettings = LimitSettings()
    usage: UsageSettings = UsageSettings()
    audit: AuditSettings = AuditSettings()
    oidc: OidcSettings = OidcSettings()

    @model_validator(mode="after")
    def _has_a_redirect_uri(self) -> Self:
        if self.oidc.issuer and not self.console_url:
            raise ValueError("[oidc] needs console_url, to which the provider sends people back")
        return self

    def default_limit(self, name: str) -> float | None:
        """What a session gets if it asks for nothing: the limit that is set, within its ceiling."""
        section = self.sessions if name == "tmp_size" else self.limits
        given = (getattr(section, name), getattr(self.limits.ceiling, name, None))
        return min(filter(None, given), default=None)

    @classmethod
    def settings_customise_sources(
        cls,
        settings_cls: type[BaseSettings],
        init_settings: PydanticBaseSettingsSource,
        env_settings: PydanticBaseSettingsSource,
        dotenv_settings: PydanticBaseSettingsSource,
        file_secret_settings: PydanticBaseSettingsSource,
    ) -> tuple[PydanticBaseSettingsSource, ...]:
        return (
            env_settings,
            init_settings,
        )  # the file arrives as arguments, and variables override it
