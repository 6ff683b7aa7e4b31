"""Reading the host's configuration of its package managers, which may hold credentials."""

import shutil
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import urlsplit

from agentd.errors import Invalid
from agentd.protocol.hosts import Destination


@dataclass(frozen=True)
class Host:
    """Where the daemon's own user would find a tool's settings."""

    environment: Mapping[str, str]
    home: Path
    etc: Path

    def path(self, variable: str, default: str) -> Path:
        """The one that the variable names, or else the default, in the home."""
        return self.home / (self.environment.get(variable) or default)

    def named_by(self, *variables: str) -> list[Path]:
        return [Path(path) for name in variables if (path := self.environment.get(name))]

    def which(self, tool: str) -> str | None:
        return shutil.which(tool, path=self.environment.get("PATH", ""))

    @property
    def config_home(self) -> Path:
        return self.path("XDG_CONFIG_HOME", ".config")


@dataclass(frozen=True)
class Mirrors:
    """Those of one tool, and what sends the same tool in a session to them."""

    urls: list[str] = field(default_factory=list)
    environment: dict[str, str] = field(default_factory=dict)
    files: dict[str, str] = field(default_factory=dict)
    question: tuple[str, ...] = ()
    """A command that prints a further URL: the tool's default, if the host relies on that."""


def read(path: Path) -> str:
    try:
        return read_bytes(path).decode("utf-8-sig")
    except UnicodeError:
        raise unreadable(path, "it is not a UTF-8 text file") from None


def read_bytes(path: Path) -> bytes:
    """Nothing, if the file is missing or is not ours to read."""
    try:
        return path.read_bytes()
    except (FileNotFoundError, NotADirectoryError, PermissionError):
        return b""
    except OSError as error:
        raise unreadable(path, str(error.strerror).lower()) from None


def unreadable(path: Path, why: str) -> Invalid:
    return Invalid("bad_package_config", f"cannot use {path}: {why}", "correct that file")


def web_urls(text: str | None) -> list[str]:
    """The web addresses among these words, without their user names and passwords."""
    urls = []
    for word in (text or "").split():
        with suppress(ValueError, Invalid):
            parts = urlsplit(word)
            url = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"
            if parts.scheme in ("http", "https") and destination_of(url):
                urls.append(url)
    return urls


def destination_of(url: str) -> Destination:
    parts = urlsplit(url)
    return Destination.parse(parts.netloc, 443 if parts.scheme == "https" else 80)
