"""The copies of CLIs that agentd has installed: one folder each, and a file that names the current.

An upgrade never changes a folder, so a running session keeps the copy that it started with.
"""

import json
import os
import tempfile
from collections.abc import Collection
from dataclasses import asdict, dataclass
from pathlib import Path

from agentd.agents import adapters
from agentd.kernel.beneath import FOLDER, closing, write_file
from agentd.kernel.folders import converge, remove_tree


def mount_point(name: str) -> str:
    """Where a session sees its copy."""
    return "/agent/adapter" if adapters.is_adapter(name) else "/agent/program"


@dataclass(frozen=True)
class ManagedInstall:
    folder: str
    """The name of the copy's folder."""
    version: str
    argv: tuple[str, ...]
    """The command, with paths as a session sees them."""
    follows: str | None = None
    """The tag or range that it was installed by. A copy of an exact version is never updated."""

    @property
    def name(self) -> str:
        """That of the profile which it was installed by."""
        return _name_in(self.folder)


class ManagedInstalls:
    def __init__(self, state_dir: Path, mode: int = 0o700) -> None:
        self._root = converge(state_dir / "agents", mode)

    def path(self, folder: str) -> Path:
        return self._root / folder

    def current(self, agent: str) -> ManagedInstall | None:
        try:
            saved = json.loads(self.path(f"{agent}.json").read_bytes())
        except FileNotFoundError:
            return None
        argv, follows = tuple(saved["argv"]), saved.get("follows")
        return ManagedInstall(saved["folder"], saved["version"], argv, follows)

    def is_current(self, folder: str) -> bool:
        current = self.current(_name_in(folder))
        return current is not None and current.folder == folder

    def looked_at(self, agent: str) -> float:
        """When its current copy was installed, or a newer one was last looked for."""
        return self.path(f"{agent}.json").stat().st_mtime

    def note_look(self, agent: str) -> None:
        os.utime(self.path(f"{agent}.json"))

    def new_folder(self, agent: str) -> str:
        return converge(Path(tempfile.mkdtemp(prefix=f"{agent}.", dir=self._root)), 0o755).name

    def switch_to(self, agent: str, copy: ManagedInstall) -> None:
        with closing(os.open(self._root, FOLDER)) as root:
            content = json.dumps(asdict(copy)).encode()
            write_file(root, f"{agent}.json", content, (os.geteuid(), os.getegid()))

    def forget(self, agent: str) -> None:
        self.path(f"{agent}.json").unlink()

    def unused(self, in_use: Collection[str]) -> list[str]:
        """The folders that are neither current nor `in_use`."""
        currents = [self.current(manifest.stem) for manifest in self._root.glob("*.json")]
        wanted = {*in_use, *(copy.folder for copy in currents if copy)}
        folders = [path.name for path in self._root.iterdir() if path.is_dir()]
        return [folder for folder in folders if folder not in wanted]

    def remove(self, folder: str) -> None:
        remove_tree(self.path(folder))


def _name_in(folder: str) -> str:
    return folder.partition(".")[0]
