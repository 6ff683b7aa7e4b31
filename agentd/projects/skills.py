"""A folder with one skill in each subfolder."""

import errno
import os
from contextlib import ExitStack
from dataclasses import dataclass

from agentd.confine.plan import Access, Bind
from agentd.kernel.beneath import AT_FDCWD, RESOLVE_NO_SYMLINKS, closing, openat2
from agentd.projects import tree
from agentd.projects.folders import Opened

WHY = "a skill of the project"

_HANDLE = os.O_PATH | os.O_DIRECTORY


@dataclass(frozen=True)
class Skills:
    """The folder was checked as a grant when it was set, and must still have the same owner."""

    path: str
    uid: int
    id_mapped: bool
    excluded: tuple[str, ...] = ()
    """Subfolders that are never treated as skills."""

    def names(self) -> list[str]:
        with closing(self._open()) as folder:
            names = (name for name, is_dir in tree.children(folder, "") if is_dir)
            plain = (name for name in names if name.isprintable() and not name.startswith("."))
            return [name for name in plain if name not in self.excluded]

    def bind(self, target: str, until: ExitStack) -> Bind:
        """Show the skill that has the last name of `target`."""
        with closing(self._open()) as folder:
            handle = openat2(folder, os.path.basename(target), _HANDLE)
        skill = Opened.of(until.enter_context(closing(handle)))
        is_owners = self.id_mapped and skill.info.st_uid == self.uid
        return Bind(target, skill.source, Access.READ, WHY, skill.owner if is_owners else None)

    def _open(self) -> int:
        folder = openat2(AT_FDCWD, self.path, _HANDLE, resolve=RESOLVE_NO_SYMLINKS)
        if os.fstat(folder).st_uid != self.uid:
            os.close(folder)
            raise PermissionError(errno.EPERM, "it has changed owner", self.path)
        return folder
