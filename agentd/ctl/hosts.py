"""Other hosts: by address, or by a name from the client's own file."""

import re
import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from agentd.errors import Invalid, NotFound
from agentd.protocol import locations

_FORM = "write ssh://[LOGIN@]HOST[:PORT][/FOLDER]"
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


def config_file() -> Path:
    return Path(locations.private().config).with_name("client.toml")


def find(address_or_name: str) -> Host:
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


def _named() -> dict[str, Host]:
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


def _entry(name: str, entry: Any) -> Host:
    match entry:
        case {"url": str(url), **more} if not more:
            return _parse(url)
        case {"url": str(url), "agentctl": str(agentctl), **more} if not more:
            return _parse(url, agentctl)
    raise _broken(f"hosts.{name} takes the strings `url` and, optionally, `agentctl`")


def _broken(fault: str) -> Invalid:
    remedy = 'give each host a table, as in [hosts.build] with url = "ssh://build.example.org"'
    return Invalid("bad_client_settings", f"{config_file()} cannot be used: {fault}", remedy)
