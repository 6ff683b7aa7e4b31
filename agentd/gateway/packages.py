"""The `packages` preset: let sessions reach the package indexes that this host itself uses."""

import configparser
import math
import os
import re
import shutil
import time
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

from agentd.errors import Invalid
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
    """What sends a session's pip, uv and npm to the same indexes. It holds no credentials."""
    unanswered: tuple[str, ...] = ()
    """The tools that are installed, and did not name their default index."""

    @property
    def loopback_ports(self) -> set[int]:
        """Of mirrors on this very host, for which clients go round the proxy."""
        here = ("localhost", "127.0.0.1")
        return {index.port for index in self.destinations if str(index.host) in here}


class Packages:
    def __init__(self, environment: Mapping[str, str], ask: Ask, etc: Path = Path("/etc")) -> None:
        self._environment = environment
        self._home = Path(environment.get("HOME", "/nonexistent"))
        self._etc = etc
        self._ask = ask
        self._defaults: dict[str, list[str]] = {}
        self._asked_at: dict[str, float] = {}

    async def indexes(self) -> Indexes:
        """The configuration is read anew each time. A tool is asked only where there is none."""
        pip, npm = self._pip_settings(), self._npm_settings()
        index, extras = _urls(pip.get("index-url")), _urls(pip.get("extra-index-url"))
        registries = {name: found[0] for name, text in npm.items() if (found := _urls(text))}
        environment = {f"npm_config_{name}": url for name, url in registries.items()}
        given = {
            "PIP_INDEX_URL": " ".join(index),
            "UV_DEFAULT_INDEX": " ".join(index),
            "PIP_EXTRA_INDEX_URL": " ".join(extras),
            "PIP_TRUSTED_HOST": " ".join(pip.get("trusted-host", "").split()),
        }
        environment |= {name: value for name, value in given.items() if value}
        urls = [*index, *extras, *registries.values()]
        questions = [] if index else [("python3", "-I", "-c", _PIP_DEFAULTS)]
        questions += [] if "registry" in registries else [("npm", "config", "get", "registry")]
        for question in questions:
            urls += await self._default_of(*question)
        unanswered = [
            tool for tool, *_ in questions if not self._defaults.get(tool) and self._which(tool)
        ]
        return Indexes(frozenset(map(_destination, urls)), environment, tuple(unanswered))

    async def _default_of(self, tool: str, *arguments: str) -> list[str]:
        is_due = time.monotonic() > self._asked_at.get(tool, -math.inf) + _ASK_AGAIN_AFTER
        if is_due and not self._defaults.get(tool):
            self._defaults[tool] = _urls(await self._ask([tool, *arguments]))
            self._asked_at[tool] = time.monotonic()
        return self._defaults[tool]

    def _which(self, tool: str) -> str | None:
        return shutil.which(tool, path=self._environment.get("PATH", ""))

    def _pip_settings(self) -> dict[str, str]:
        config_home = Path(self._environment.get("XDG_CONFIG_HOME") or self._home / ".config")
        files = [self._etc / "xdg/pip/pip.conf", self._etc / "pip.conf"]
        files += [self._home / ".pip/pip.conf", config_home / "pip/pip.conf"]
        parser = configparser.RawConfigParser(strict=False)
        for path in [*files, *self._named_by("PIP_CONFIG_FILE")]:
            try:
                parser.read_string(_read(path))
            except configparser.Error:
                raise _unreadable(path, "it is not in the INI format") from None
        sections = [parser[name] for name in ("global", "install") if name in parser]
        found = [pair for section in sections for pair in section.items()]
        found += self._variables("pip_")
        return {name.replace("_", "-"): value for name, value in found}

    def _npm_settings(self) -> dict[str, str]:
        files = [self._etc / "npmrc", self._etc.parent / "usr/etc/npmrc"]
        files += [self._etc.parent / "usr/local/etc/npmrc"]
        own = self._named_by("NPM_CONFIG_USERCONFIG") or [self._home / ".npmrc"]
        personal = [*_npmrc(own), *self._variables("npm_config_")]
        found = [*_npmrc([*files, *self._global_npmrc(dict(personal))]), *personal]
        return {name: url for name, url in found if re.fullmatch(r"(@[\w.-]+:)?registry", name)}

    def _global_npmrc(self, settings: Mapping[str, str]) -> list[Path]:
        """Where `npm config set -g` writes. By default the prefix is that of Node."""
        node = self._which("node")
        prefix = settings.get("prefix") or (node and Path(node).resolve().parent.parent)
        path = settings.get("globalconfig") or (prefix and os.path.join(prefix, "etc/npmrc"))
        return [self._home / path.removeprefix("~/")] if path else []

    def _variables(self, prefix: str) -> Iterator[tuple[str, str]]:
        for name, value in self._environment.items():
            if name.lower().startswith(prefix) and value:
                yield name.lower().removeprefix(prefix), value

    def _named_by(self, variable: str) -> list[Path]:
        return [Path(path)] if (path := self._environment.get(variable)) else []


def _npmrc(files: Sequence[Path]) -> list[tuple[str, str]]:
    lines = [line.partition("=") for path in files for line in _read(path).splitlines()]
    return [(name.strip(), value.strip(" \t\"'")) for name, _, value in lines]


def _read(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except (FileNotFoundError, NotADirectoryError, PermissionError):
        return ""
    except (OSError, UnicodeError):
        raise _unreadable(path, "it is not a UTF-8 text file") from None


def _unreadable(path: Path, why: str) -> Invalid:
    return Invalid("bad_package_config", f"cannot use {path}: {why}", "correct that file")


def _urls(text: str | None) -> list[str]:
    """The web addresses among these words, without their user names and passwords."""
    urls = []
    for word in (text or "").split():
        with suppress(ValueError, Invalid):
            parts = urlsplit(word)
            url = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"
            if parts.scheme in ("http", "https") and _destination(url):
                urls.append(url)
    return urls


def _destination(url: str) -> Destination:
    parts = urlsplit(url)
    return Destination.parse(parts.netloc, 443 if parts.scheme == "https" else 80)
