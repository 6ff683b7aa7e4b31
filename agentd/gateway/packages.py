"""The `packages` preset: let sessions reach the package indexes that this host itself uses."""

import configparser
import math
import os
import re
import time
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from agentd.errors import Invalid
from agentd.gateway import mirrors
from agentd.gateway.host_config import Host, Mirrors, destination_of, read, unreadable, web_urls
from agentd.protocol.hosts import Destination

# Runs one of the host's programs, and gives what it printed, or nothing if it is missing.
Ask = Callable[[Sequence[str]], Awaitable[str]]

_ASK_AGAIN_AFTER = 60.0

# pip's index sends its clients on to a second host, which no setting names. Where pip is not
# installed, Python still carries a wheel of it for new virtual environments.
_PIP_DEFAULTS = """
import glob, sys, sysconfig
sys.path += glob.glob(sysconfig.get_path("stdlib") + "/ensurepip/_bundled/pip-*.whl")
sys.path += glob.glob("/usr/share/python-wheels/pip-*.whl")
from pip._internal.models.index import PyPI
print(PyPI.simple_url, "https://" + PyPI.file_storage_domain)
"""


@dataclass(frozen=True)
class Indexes:
    destinations: frozenset[Destination]
    environment: dict[str, str]
    """What sends a session's tools to the same indexes. It holds no credentials."""
    files: dict[str, str]
    """Likewise, for the tools that take them from a file. By their paths in the session."""
    unanswered: tuple[str, ...]
    """The tools that are installed, and did not name their default index."""
    unreadable: tuple[str, ...]
    """For each tool whose mirrors are left out, the cause."""

    @property
    def loopback_ports(self) -> set[int]:
        """Of mirrors on this very host, for which clients go round the proxy."""
        here = ("localhost", "127.0.0.1")
        return {index.port for index in self.destinations if str(index.host) in here}


class Packages:
    def __init__(self, environment: Mapping[str, str], ask: Ask, etc: Path = Path("/etc")) -> None:
        self._host = Host(environment, Path(environment.get("HOME", "/nonexistent")), etc)
        self._ask = ask
        self._defaults: dict[str, list[str]] = {}
        self._asked_at: dict[str, float] = {}

    async def indexes(self) -> Indexes:
        """The configuration is read anew each time. A tool is asked only where there is none."""
        found, causes = [], []
        for find in (_pip, _npm, mirrors.conda, mirrors.go, mirrors.cargo, mirrors.maven):
            try:
                found.append(find(self._host))
            except Invalid as error:
                causes.append(error.cause)
        urls = [url for each in found for url in each.urls]
        unanswered = []
        for tool, *arguments in (each.question for each in found if each.question):
            urls += (defaults := await self._default_of(tool, *arguments))
            unanswered += [tool] if not defaults and self._host.which(tool) else []
        return Indexes(
            frozenset(map(destination_of, urls)),
            {name: value for each in found for name, value in each.environment.items()},
            {path: text for each in found for path, text in each.files.items()},
            tuple(unanswered),
            tuple(causes),
        )

    async def _default_of(self, tool: str, *arguments: str) -> list[str]:
        is_due = time.monotonic() > self._asked_at.get(tool, -math.inf) + _ASK_AGAIN_AFTER
        if is_due and not self._defaults.get(tool):
            self._defaults[tool] = web_urls(await self._ask([tool, *arguments]))
            self._asked_at[tool] = time.monotonic()
        return self._defaults[tool]


def _pip(host: Host) -> Mirrors:
    pip = _pip_settings(host)
    index, extras = web_urls(pip.get("index-url")), web_urls(pip.get("extra-index-url"))
    given = {
        "PIP_INDEX_URL": " ".join(index),
        "UV_DEFAULT_INDEX": " ".join(index),
        "PIP_EXTRA_INDEX_URL": " ".join(extras),
        "PIP_TRUSTED_HOST": " ".join(pip.get("trusted-host", "").split()),
    }
    environment = {name: value for name, value in given.items() if value}
    question = () if index else ("python3", "-I", "-c", _PIP_DEFAULTS)
    return Mirrors([*index, *extras], environment, question=question)


def _pip_settings(host: Host) -> dict[str, str]:
    files = [host.etc / "xdg/pip/pip.conf", host.etc / "pip.conf"]
    files += [host.home / ".pip/pip.conf", host.config_home / "pip/pip.conf"]
    parser = configparser.RawConfigParser(strict=False)
    for path in [*files, *host.named_by("PIP_CONFIG_FILE")]:
        try:
            parser.read_string(read(path))
        except configparser.Error:
            raise unreadable(path, "it is not in the INI format") from None
    sections = [parser[name] for name in ("global", "install") if name in parser]
    found = [pair for section in sections for pair in section.items()]
    found += _variables(host, "pip_")
    return {name.replace("_", "-"): value for name, value in found}


def _npm(host: Host) -> Mirrors:
    settings = _npm_settings(host)
    registries = {name: found[0] for name, text in settings.items() if (found := web_urls(text))}
    environment = {f"npm_config_{name}": url for name, url in registries.items()}
    question = () if "registry" in registries else ("npm", "config", "get", "registry")
    return Mirrors(list(registries.values()), environment, question=question)


def _npm_settings(host: Host) -> dict[str, str]:
    files = [host.etc / "npmrc", host.etc.parent / "usr/etc/npmrc"]
    files += [host.etc.parent / "usr/local/etc/npmrc"]
    own = host.named_by("NPM_CONFIG_USERCONFIG") or [host.home / ".npmrc"]
    personal = [*_npmrc(own), *_variables(host, "npm_config_")]
    found = [*_npmrc([*files, *_global_npmrc(host, dict(personal))]), *personal]
    return {name: url for name, url in found if re.fullmatch(r"(@[\w.-]+:)?registry", name)}


def _global_npmrc(host: Host, settings: Mapping[str, str]) -> list[Path]:
    """Where `npm config set -g` writes. By default the prefix is that of Node."""
    node = host.which("node")
    prefix = settings.get("prefix") or (node and Path(node).resolve().parent.parent)
    path = settings.get("globalconfig") or (prefix and os.path.join(prefix, "etc/npmrc"))
    return [host.home / path.removeprefix("~/")] if path else []


def _variables(host: Host, prefix: str) -> Iterator[tuple[str, str]]:
    for name, value in host.environment.items():
        if name.lower().startswith(prefix) and value:
            yield name.lower().removeprefix(prefix), value


def _npmrc(files: Sequence[Path]) -> list[tuple[str, str]]:
    lines = [line.partition("=") for path in files for line in read(path).splitlines()]
    return [(name.strip(), value.strip(" \t\"'")) for name, _, value in lines]
