"""Tokens, on the wire."""

from dataclasses import dataclass
from enum import StrEnum

from agentd.protocol.wire import Request


class TokenScope(StrEnum):
    """Each includes those before it."""

    READ = "read"
    CHAT = "chat"
    FULL = "full"

    def includes(self, other: "TokenScope") -> bool:
        order = list(TokenScope)
        return order.index(self) >= order.index(other)


class TokenKind(StrEnum):
    API = "api"
    BOT = "bot"
    """It speaks for listed people, in channel turns only."""
    BROWSER = "browser"
    LINK = "link"
    """It can only be exchanged, once, for a browser's."""


@dataclass(frozen=True)
class CreateToken(Request):
    name: str
    scope: TokenScope | None = None
    """By default `full`, and for a bot `chat`."""
    projects: tuple[str, ...] = ()
    """By default, all that the caller has."""
    expires: float | None = None
    """In so many seconds. By default 30 days, or what the token that makes it has left."""
    speaks_for: tuple[str, ...] = ()
    """Makes it a bot's, which may name these people in `Agentd-For`. For administrators."""


@dataclass(frozen=True)
class TokenInfo:
    id: str
    name: str
    person: str
    kind: TokenKind
    scope: TokenScope
    projects: tuple[str, ...] | None
    """Null for all that its person has a role in."""
    created_at: float
    expires_at: float
    current: bool = False
    """This request was made with it."""
    parent: str | None = None
    """The id of the token that made it, and whose revoking ends it too."""
    speaks_for: tuple[str, ...] = ()


@dataclass(frozen=True)
class NewToken:
    token: str
    """It is shown only this once."""
    info: TokenInfo
