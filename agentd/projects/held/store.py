"""Where one person's held changes to one project are kept.

config/            the copies of git's config files, mounted at /agent/held/config
stand-ins/         what git needs to see through the stand-ins, at /agent/held/stand-ins
KEY/state.json     what the daemon knows of one guarded path; KEY is a hash of that path
KEY/changed        an empty file, for as long as the state has held files
KEY/files/         the copy of a folder, which is mounted over the project's
"""

import hashlib
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path

from agentd.kernel.beneath import AT_FDCWD, FOLDER, RESOLVE_NO_SYMLINKS, closing, openat2
from agentd.kernel.folders import converge
from agentd.projects import tree

MOUNT = "/agent/held"
CONFIG, STAND_INS = "config", "stand-ins"

_ANY_KEY = "?" * 32  # never one of those two, which sessions write


def key(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:32]


@contextmanager
def open_root(path: str) -> Iterator[int]:
    flags = os.O_PATH | os.O_DIRECTORY
    with closing(openat2(AT_FDCWD, path, flags, resolve=RESOLVE_NO_SYMLINKS)) as root:
        yield root


@dataclass(frozen=True)
class Guarded:
    """A guarded folder, or one of git's config files."""

    root: str
    """The checkout, or git's own folder, on the host."""
    path: str
    is_folder: bool

    @property
    def host_path(self) -> str:
        return f"{self.root}/{self.path}"

    @property
    def key(self) -> str:
        return key(self.host_path)

    def is_in_work_tree(self, checkout: str) -> bool:
        return self.root == checkout and not tree.under(self.path, ".git")


@dataclass
class HeldState:
    """Names are paths from the guarded folder, or keys of the config."""

    guarded: Guarded
    held: list[str] = field(default_factory=list)
    base: dict[str, str] = field(default_factory=dict)
    """The digest of the project's version that the copy last followed."""
    placed: dict[str, str] = field(default_factory=dict)
    """The digest of what the daemon last put in the copy."""
    deleted: list[str] = field(default_factory=list)
    """Deleted by a session, though a stand-in is there."""
    stale: list[str] = field(default_factory=list)
    """A colleague holds a change to them."""
    superseded: list[str] = field(default_factory=list)
    """Changed in the project too. Sessions see that version, and theirs is kept aside."""


@dataclass(frozen=True)
class HeldStore:
    path: Path
    owner: tuple[int, int]
    """The ids of the person's sessions."""

    def create(self) -> None:
        for folder in (self.path.parent.parent, self.path.parent, self.path):
            converge(folder, 0o700)
        for name in (CONFIG, STAND_INS):
            converge(self.path / name, 0o700, self.owner)

    @contextmanager
    def open(self, name: str) -> Iterator[int]:
        with closing(os.open(self.path / name, FOLDER)) as folder:
            yield folder

    def folder(self, guarded: Guarded) -> Path:
        return self.path / guarded.key

    def load(self, guarded: Guarded) -> HeldState:
        state = _load(self.folder(guarded) / "state.json") or HeldState(guarded)
        state.guarded = guarded
        return state

    def save(self, state: HeldState) -> None:
        file = converge(self.folder(state.guarded), 0o700) / "state.json"
        if _load(file) != state:
            file.with_suffix(".new").write_text(json.dumps(asdict(state)))
            file.with_suffix(".new").rename(file)
            if state.held:
                file.with_name("changed").touch()
            else:
                file.with_name("changed").unlink(missing_ok=True)

    def mark_config(self, guarded: Guarded, *, is_held: bool) -> None:
        """Only git can tell whether a config differs, so its last answer is kept."""
        flag = self.folder(guarded) / "changed-config"
        if is_held:
            flag.touch()
        else:
            flag.unlink(missing_ok=True)

    def has_changes(self) -> bool:
        return any(self.path.glob(f"{_ANY_KEY}/changed*"))

    def states(self) -> list[HeldState]:
        return list(filter(None, map(_load, sorted(self.path.glob(f"{_ANY_KEY}/state.json")))))


def changed_in(project: Path, checkout: str) -> list[tuple[Path, HeldState]]:
    """Each folder of that work tree in which anybody holds a change, with their store's path."""
    found = []
    for flag in project.glob(f"*/{_ANY_KEY}/changed"):
        state = _load(flag.with_name("state.json"))
        if state and state.guarded.is_in_work_tree(checkout):
            found.append((flag.parent.parent, state))
    return found


def _load(file: Path) -> HeldState | None:
    with suppress(FileNotFoundError, ValueError):  # a crash of the host may have left it empty
        fields = json.loads(file.read_text())
        return HeldState(**fields | {"guarded": Guarded(**fields["guarded"])})
    return None
