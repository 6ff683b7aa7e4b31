"""Importing a person's own set-up into their sessions' home, on the wire."""

from dataclasses import dataclass, field
from typing import Literal

MAX_FILE = 32 << 20
MAX_BYTES = 128 << 20
MAX_FILES = 20_000
GIT_CONFIG = ".gitimported"
"""In the home. It holds the imported settings of git."""
REPLACED = ".agentd/replaced"
"""In the home. It holds the files that an import would otherwise have lost."""


@dataclass(frozen=True)
class AgentSetup:
    """Where a CLI keeps a person's set-up. Its profile's `[setup]` table describes the fields."""

    agent: str
    files: tuple[str, ...]
    settings: dict[str, tuple[str, ...]]
    commands: tuple[str, ...]
    sets: tuple[str, ...]
    left_out: dict[str, str]
    notes: dict[str, str]
    credential: str | None
    config_variable: str | None
    config_folder: str | None


@dataclass(frozen=True)
class ImportRules:
    person: str
    home: str
    """Where sessions see their home."""
    answered: bool
    """Whether the person has imported, or has declined to."""
    agents: tuple[AgentSetup, ...]
    git_keys: tuple[str, ...]
    """The settings, as globs, that each session gets from the login's own git config."""


@dataclass(frozen=True)
class ImportFile:
    path: str
    """Relative to the home."""
    part: str
    """The agent that it belongs to, or `git`, `ssh`, `tools` or `added`."""
    content: str = field(repr=False)
    """Base64. For a link, of its target."""
    kind: Literal["file", "settings", "lines", "link"] = "file"
    """Settings (JSON or TOML) are merged key by key, and lines are added to those that exist."""
    executable: bool = False
    sets: tuple[str, ...] = ()
    """The top-level keys of settings beneath which lists are merged item by item."""
    withheld: tuple[tuple[str, ...], ...] = ()
    """The keys that were taken out of settings. What an earlier import put there stays."""


@dataclass(frozen=True)
class HomeImport:
    """What the importing session reads, as JSON. The daemon never sees it."""

    files: tuple[ImportFile, ...] = ()
    source: str = ""
    parts: tuple[str, ...] = ()
    """What an earlier import brought for these from `source` is removed, unless it is sent."""
    spare: tuple[str, ...] = ()
    """Files and folders that are not removed."""
    overwrite: tuple[str, ...] = ()
    """Files and folders in which the import wins over a change that was made in a session."""
    dry_run: bool = False


@dataclass(frozen=True)
class ImportBegun:
    id: str


@dataclass(frozen=True)
class ImportedFile:
    path: str
    part: str
    state: Literal["added", "updated", "removed", "unchanged", "kept", "failed"]
    detail: str = ""
    """What was kept as sessions have it, or why it failed."""
    retained: tuple[tuple[str, ...], ...] = ()
    """The withheld keys that the file has all the same, as from an earlier import."""
