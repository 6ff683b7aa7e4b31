"""The agent CLIs, on the wire."""

from dataclasses import dataclass

from agentd.protocol.wire import Request


@dataclass(frozen=True)
class AdapterInfo:
    """The program through which a CLI holds conversations. Its fields are as in AgentInfo."""

    command: str
    managed: bool
    version: str | None
    path: str | None
    follows: str | None


@dataclass(frozen=True)
class AgentInfo:
    name: str
    description: str
    verified: bool
    """Whether the profile has been tested against the real CLI."""
    managed: bool
    version: str | None
    """The managed copy's version."""
    path: str | None
    """The copy that the caller's sessions would run. Null if there is none."""
    warnings: tuple[str, ...]
    follows: str | None = None
    """The tag or range by which the managed copy is kept current."""
    conversations: bool = False
    """Whether the profile can hold conversations."""
    adapter: AdapterInfo | None = None
    """Null if it needs none for that."""


@dataclass(frozen=True)
class CheckAgent(Request):
    search_path: tuple[str, ...] = ()


@dataclass(frozen=True)
class InstallAgent(Request):
    version: str = "latest"
    search_path: tuple[str, ...] = ()
    """Where to look for npm, if the system has none."""
    adapter: bool = False
    """Install only the CLI's adapter. `version` is then the adapter's."""


@dataclass(frozen=True)
class AgentFinding:
    check: str
    passed: bool | None
    """Null if it was not tried."""
    detail: str = ""


Finding = AgentFinding
"""Its name in version 0.1.0."""


@dataclass(frozen=True)
class Checked:
    agent: str
    version: str | None
    passed: bool
    findings: tuple[AgentFinding, ...]
    adapter_version: str | None = None
    """That of the managed adapter."""
