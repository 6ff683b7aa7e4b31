"""Checking the signature of a delivery. Its payload is only ever hashed here."""

import base64
import hmac
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass

from agentd.errors import Unauthorized
from agentd.protocol.schedules import SignatureHeader

MAX_SKEW = 300
ID_LIFE = 86400.0
"""A sender that tries again keeps the id, and signs a new time."""

_PREFIX = "whsec_"


@dataclass(frozen=True)
class Signed:
    digest: bytes
    """The same for each copy of one delivery."""
    expires_at: float | None
    """When it may be forgotten. Never, if the signature covers no time."""


def new_secret() -> str:
    return _PREFIX + base64.b64encode(os.urandom(33)).decode()


def verify(secret: str, headers: Mapping[str, str], payload: bytes, now: float) -> Signed:
    """The two schemes make different keys of the secret, so no signature passes for the other's."""
    if SignatureHeader.STANDARD in headers:
        return _standard(base64.b64decode(secret.removeprefix(_PREFIX)), headers, payload, now)
    digest = hmac.digest(secret.encode(), payload, "sha256")
    if not _equal(headers.get(SignatureHeader.GITHUB, ""), f"sha256={digest.hex()}"):
        raise bad_signature()
    return Signed(digest, None)


def bad_signature() -> Unauthorized:
    cause = "there is no such trigger, or the request is not signed with its secret"
    return Unauthorized("bad_signature", cause, "sign it as Standard Webhooks or GitHub do")


def _standard(key: bytes, headers: Mapping[str, str], payload: bytes, now: float) -> Signed:
    its_id, sent = headers.get(SignatureHeader.ID, ""), headers.get(SignatureHeader.TIMESTAMP, "")
    # With a dot in the id, the same signed bytes could be split into another id and payload.
    if not (re.fullmatch(r"[^.]{1,256}", its_id) and re.fullmatch(r"[0-9]{1,15}", sent)):
        raise bad_signature()
    digest = hmac.digest(key, f"{its_id}.{sent}.".encode() + payload, "sha256")
    expected = f"v1,{base64.b64encode(digest).decode()}"
    if not any(_equal(given, expected) for given in headers[SignatureHeader.STANDARD].split()):
        raise bad_signature()
    if abs(now - int(sent)) > MAX_SKEW:
        cause = f"the request's timestamp is over {MAX_SKEW} s from the daemon's time"
        raise Unauthorized("stale_signature", cause, "sign it anew, with the time in seconds")
    return Signed(hmac.digest(key, its_id.encode(), "sha256"), now + ID_LIFE)


def _equal(given: str, expected: str) -> bool:
    return hmac.compare_digest(given.encode(), expected.encode())
