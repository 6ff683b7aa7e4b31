"""The folder that a CLI's config variable points to while it borrows a login.

The variable relocates more than the credential, so this folder holds links to the other files.
Mounting the borrowed credential over the usual file would not work: when another session of the
same home renews the person's own login, it renames over that file and the kernel drops the mount.
"""

import os
import posixpath
from contextlib import suppress
from dataclasses import dataclass

from agentd.agents.profile import Login
from agentd.kernel.beneath import closing, make_folders, write_file


@dataclass(frozen=True)
class LoginDir:
    """Its paths are relative to the home."""

    agent: str
    login: Login

    @property
    def folder(self) -> str:
        return f".agentd/{self.agent}"

    @property
    def credential(self) -> str:
        return self._moved(self.login.credential)

    def create(self, home: int, owner: tuple[int, int]) -> None:
        """Make what is missing. If the CLI has replaced a link, its file is kept."""
        os.close(make_folders(home, posixpath.dirname(self.credential), owner))
        with suppress(FileExistsError):
            write_file(home, self.credential, b"", owner, replace=False)
        for usual in self.login.keeps:
            # A link or a file in the way is the person's own arrangement, and may well work.
            with suppress(OSError):
                os.close(make_folders(home, posixpath.dirname(usual), owner))
            folder, name = posixpath.split(self._moved(usual))
            with closing(make_folders(home, folder, owner)) as parent, suppress(FileExistsError):
                os.symlink(posixpath.relpath(f"/{usual}", f"/{folder}"), name, dir_fd=parent)
                os.chown(name, *owner, dir_fd=parent, follow_symlinks=False)

    def _moved(self, usual: str) -> str:
        inside = posixpath.relpath(f"/{usual}", f"/{self.login.config_folder}")
        # Claude keeps ~/.claude.json beside its folder, but in it when the variable is set.
        return f"{self.folder}/{posixpath.basename(inside) if inside.startswith('../') else inside}"
