"""Other hosts: by address, or by a name from the client's own file."""

import os
import re
import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from agentd.client import Client
from agentd.errors import Invalid, NotFound, Unauthorized
from agentd.protocol import locations

_FORM = "write ssh://[LOGIN@]HOST[:PORT][/FOLDER], or https://HOST[:PORT]"
_WEB = ("https://", "http://")
_MAX_TOKEN_FILE = 4096
_WORD = re.compile(r"\w[\w.:%@-]*")


@dataclass(frozen=True)
class Host:
    name: str
    """As ssh takes it, so an alias from ~/.ssh/config will do."""
    login: str | None
    port: int | None
    folder: str
    """Where commands run, which decides the project when none is named."""
    agentctl: str


@dataclass(frozen=True)
class Console:
    """A host that is reached by token."""

    url: str
    token_file: str | None = None
    ca_file: str | None = None

    def client(self, token_file: str | None, act_as: str | None) -> Client:
        path = token_file or self.token_file
        token = _read_token(path) if path else os.environ.get("AGENTD_TOKEN", "").strip()
        if not token:
            remedy = "put one from `agentctl token create` in AGENTD_TOKEN, or give --token-file"
            raise Unauthorized("no_token", "that host needs a token", remedy)
        return Client(self.url, act_as=act_as, token=token, ca_file=self.ca_file)


def _read_token(path: str) -> str:
    """The path is not repeated, as somebody may have given the token in its place."""
    try:
        with open(path, encoding="utf-8-sig", errors="replace") as file:
            words = file.read(_MAX_TOKEN_FILE).split()
    except OSError as error:
        cause = f"cannot read the token file: {error.strerror}"
    else:
        if len(words) == 1:
            return words[0]
        cause = "the token file does not hold one token"
    raise Invalid("bad_token_file", cause, "name a file with what `agentctl token create` printed")


def config_file() -> Path:
    return Path(locations.private().config).with_name("client.toml")


def find(address_or_name: str) -> Host | Console:
    if address_or_name.lower().startswith(_WEB):
        return Console(address_or_name)
    if "://" in address_or_name:
        return _parse(address_or_name)
    hosts = _named()
    if address_or_name not in hosts:
        known = f"use one of {', '.join(sorted(hosts))}, or " if hosts else ""
        cause = f"{config_file()} names no host {address_or_name!r}"
        raise NotFound("no_such_host", cause, known + _FORM)
    return hosts[address_or_name]


def _parse(url: str, agentctl: str = "agentctl") -> Host:
    refusal = Invalid("bad_host", f"{url!r} is not the address of a host", _FORM)
    try:
        parts = urlsplit(url)
        port = parts.port
    except ValueError:
        raise refusal from None
    if parts.password is not None:
        raise Invalid("bad_host", "a host's address cannot hold a password", "use an ssh key")
    # Not `hostname`, which is put in lower case: ssh matches its aliases as they are typed.
    name = re.sub(r":\d*$", "", parts.netloc.rpartition("@")[2]).strip("[]")
    plain = all(_WORD.fullmatch(word.lstrip(":")) for word in (name, parts.username or "login"))
    if parts.scheme != "ssh" or parts.query or parts.fragment or not plain:
        raise refusal
    folder = unquote(parts.path).removeprefix("/~/") or "."
    return Host(name, parts.username, port, folder, agentctl)


def _named() -> dict[str, Host | Console]:
    try:
        document = tomllib.loads(config_file().read_text(encoding="utf-8-sig"))
    except FileNotFoundError:
        return {}
    except (OSError, ValueError) as error:
        raise _broken(str(error)) from None
    hosts = document.pop("hosts", {})
    if document or not isinstance(hosts, dict):
        raise _broken(f"unknown setting {next(iter(document), 'hosts')}")
    return {name: _entry(name, entry) for name, entry in hosts.items()}


def _entry(name: str, entry: Any) -> Host | Console:
    match entry:
        case {"url": str(url), **files} if url.lower().startswith(_WEB):
            known = files.keys() <= {"token_file", "ca_file"}
            if not (known and all(isinstance(path, str) for path in files.values())):
                raise _broken(f"hosts.{name} takes the strings `url`, `token_file` and `ca_file`")
            return Console(url, **{str(key): _beside_us(str(path)) for key, path in files.items()})
        case {"url": str(url), **more} if not more:
            return _parse(url)
        case {"url": str(url), "agentctl": str(agentctl), **more} if not more:
            return _parse(url, agentctl)
    raise _broken(f"hosts.{name} takes the strings `url` and, optionally, `agentctl`")


def _beside_us(path: str) -> str:
    return os.path.join(config_file().parent, os.path.expanduser(path))


def _broken(fault: str) -> Invalid:
    remedy = 'give each host a table, as in [hosts.build] with url = "ssh://build.example.org"'
    return Invalid("bad_client_settings", f"{config_file()} cannot be used: {fault}", remedy)
