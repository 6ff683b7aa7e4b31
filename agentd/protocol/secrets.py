"""Secrets, on the wire. A value travels to the daemon, and never back."""

from dataclasses import dataclass, field
from enum import StrEnum

from agentd.protocol.wire import Request

MAX_BYTES = 64 * 1024


class Scope(StrEnum):
    PERSON = "person"
    PROJECT = "project"
    ACCOUNT = "account"


@dataclass(frozen=True)
class GitScope(Request):
    """What sessions' git may do with a code host's token."""

    repositories: tuple[str, ...]
    """Their https:// URLs. One that ends in `/*` stands for all beneath it."""
    branches: tuple[str, ...] = ()
    """Those that may be pushed to or deleted. `*` matches anything, slashes too."""
    tags: tuple[str, ...] = ()
    username: str = "x-access-token"
    """Sent with the token, which is the password."""


@dataclass(frozen=True)
class SetSecret(Request):
    value: str = field(repr=False)
    git: GitScope | None = None
    """Makes it a code host's token. Left out, a token that is replaced keeps its scope."""


@dataclass(frozen=True)
class SecretInfo:
    name: str
    scope: Scope
    holder: str
    brokered: bool
    """A provider's key or a code host's token: the gateway uses it, and no session is given it."""
    set_at: float
    git: GitScope | None = None


@dataclass(frozen=True)
class ProviderInfo:
    name: str
    """Also the name of the secret that is its key."""
    api: str
    """`anthropic`, `openai` or `gemini`."""
    url: str
    needs_key: bool
