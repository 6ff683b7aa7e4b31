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
class SetSecret(Request):
    value: str = field(repr=False)


@dataclass(frozen=True)
class SecretInfo:
    name: str
    scope: Scope
    holder: str
    brokered: bool
    """A provider's key, which the gateway uses and no session is ever given."""
    set_at: float
