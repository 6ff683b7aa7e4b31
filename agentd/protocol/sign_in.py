"""Signing in through an OpenID Connect provider, on the wire."""

from dataclasses import dataclass

from agentd.protocol.wire import Request

CALLBACK_PATH = "/sign-in/callback"
"""The page of the console to which the provider sends a browser back."""


@dataclass(frozen=True)
class SignInMethods:
    issuer: str | None
    """Null if people sign in only by links."""


@dataclass(frozen=True)
class Authorization:
    """The browser goes to `url`, and keeps the rest to itself until it is back."""

    url: str
    state: str
    nonce: str
    code_verifier: str


@dataclass(frozen=True)
class FinishSignIn(Request):
    code: str
    """What the provider sent the browser back with."""
    nonce: str
    code_verifier: str
