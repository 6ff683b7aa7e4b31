"""A CLI's login file: when it expires, and what may be lent of it.

A refresh token works only once. A borrower who used it would sign everybody else out, without
writing to any file, so borrowers get a copy that lacks it.
"""

import base64
import json
import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from pydantic import JsonValue

from agentd.agents.profile import Login, Profile
from agentd.errors import Invalid
from agentd.kernel.beneath import FOLDER, closing, make_folders, read_file, write_file
from agentd.protocol.logins import MAX_FILE

_LATEST = 2**35


def login_of(profile: Profile) -> Login:
    if profile.login is None:
        cause = f"the profile {profile.name} has no subscription login"
        raise Invalid("no_login", cause, "give it a provider's key with `agentctl secret set`")
    return profile.login


@dataclass(frozen=True)
class Credential:
    content: bytes = field(repr=False)
    lendable: bytes = field(repr=False)
    expires_at: float | None

    @classmethod
    def parse(cls, login: Login, content: bytes) -> "Credential | None":
        """Returns None unless the content is a non-empty JSON object."""
        try:
            document = json.loads(content)
            if not (document and isinstance(document, dict)):
                return None
            lendable = json.dumps(_blanked(document, login.refresh_fields)).encode()
            found = _at(document, login.expiry.split(".")) if login.expiry else ()
            return cls(content, lendable, min(filter(None, map(_moment, found)), default=None))
        except (ValueError, RecursionError):
            return None

    @classmethod
    def in_home(cls, login: Login, home: Path) -> "Credential | None":
        try:
            with closing(os.open(home, FOLDER)) as folder:
                return cls.parse(login, read_file(folder, login.credential, MAX_FILE))
        except OSError:
            return None


def put_in_home(
    home: Path, owner: tuple[int, int], path: str, content: bytes, *, replace: bool = True
) -> None:
    with closing(os.open(home, FOLDER)) as folder:
        os.close(make_folders(folder, os.path.dirname(path), owner))
        write_file(folder, path, content, owner, replace=replace)


def _blanked(value: JsonValue, fields: tuple[str, ...]) -> JsonValue:
    # Emptied and not removed: Codex refuses a file that lacks the field.
    if isinstance(value, dict):
        return {key: "" if key in fields else _blanked(item, fields) for key, item in value.items()}
    if isinstance(value, list):
        return [_blanked(item, fields) for item in value]
    return value


def _at(value: JsonValue, path: list[str]) -> Iterator[JsonValue]:
    if not path:
        yield value
    elif isinstance(value, dict):
        for key, item in value.items():
            if path[0] in (key, "*"):
                yield from _at(item, path[1:])


def _moment(value: JsonValue) -> float | None:
    if isinstance(value, int | float) and 0 < value < _LATEST * 1000:
        return value / 1000
    if isinstance(value, str):
        try:
            claims = json.loads(base64.urlsafe_b64decode(value.split(".")[1] + "=="))
            return float(claims["exp"]) if 0 < claims["exp"] < _LATEST else None
        except (ValueError, LookupError, TypeError):
            return None
    return None
