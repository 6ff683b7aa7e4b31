"""Each person's folders: their homes in the state folder, and one for sockets in the runtime's."""

import os
from contextlib import suppress
from importlib import resources
from pathlib import Path

from agentd.confine.plan import Owner
from agentd.kernel.beneath import FOLDER, closing, make_folders, write_file
from agentd.kernel.folders import converge, remove_tree
from agentd.people.slots import Person

ARCHIVE = "archive"
"""The folder, in the state folder, with the homes of removed people."""
CODE = "code"
OVERLAYS = "read-only"
"""The folder, beside a person's homes, with what their read-only sessions have written."""
_SKELETON = {".bashrc": "bashrc", ".profile": "profile"}


class Homes:
    """Only the daemon can enter the folders above a home. A session reaches it through a mount."""

    def __init__(self, state_dir: Path, runtime_dir: Path, parent_dir_mode: int = 0o700) -> None:
        self._parent_dir_mode = parent_dir_mode
        self.top = state_dir / "homes"
        self._archive = state_dir / ARCHIVE
        self._sockets = runtime_dir / "people"

    def path(self, person: Person, home: str = CODE) -> Path:
        # The uid is part of the path, so that a later person of the same name gets a new home.
        return self.top / f"{person.name}-{person.uid}" / home

    def prepare(self, person: Person, home: str = CODE) -> Path:
        """Create the home or reset its owner and mode, and add any missing dotfile."""
        path = self.path(person, home)
        owner = person.uid, person.gid
        converge(self.top, self._parent_dir_mode)
        converge(path.parent, self._parent_dir_mode)
        with closing(os.open(converge(path, 0o700, owner), FOLDER)) as folder:
            for name in (*_SKELETON, ".gitconfig", ".local"):
                if not os.access(name, os.F_OK, dir_fd=folder, follow_symlinks=False):
                    # A missing dotfile is no reason to fail, whether the disk is full or not.
                    with suppress(OSError):
                        _seed(folder, name, person)
        return path

    def socket_folder(self, user: Owner) -> Path:
        converge(self._sockets, 0o700)
        return converge(self._sockets / str(user.uid), 0o700, (user.uid, user.gid))

    def write_git_identity(self, person: Person) -> None:
        """Rewrite the file that the seeded ~/.gitconfig includes. The person's own lines win."""
        with closing(os.open(self.prepare(person), FOLDER)) as folder:
            _write_identity(folder, person)

    def archive(self, person: Person) -> Path | None:
        """Move all of a person's homes aside. A rename loses nothing, and needs no free space."""
        remove_tree(self._sockets / str(person.uid))
        homes = self.path(person).parent
        if not homes.exists():
            return None
        return homes.rename(converge(self._archive, 0o700) / homes.name)


def _seed(folder: int, name: str, person: Person) -> None:
    owner = person.uid, person.gid
    if name == ".local":
        os.close(make_folders(folder, ".local/bin", owner))
        return
    if name == ".gitconfig":
        _write_identity(folder, person)
        content = b"[include]\n\tpath = .gitidentity\n"
    else:
        content = resources.files(__package__).joinpath("skeleton", _SKELETON[name]).read_bytes()
    write_file(folder, name, content, owner, 0o644, replace=False)


def _write_identity(folder: int, person: Person) -> None:
    text = (
        "# Written by `agentctl person set`. Your own settings go in ~/.gitconfig.\n"
        f"[user]\n\tname = {_quoted(person.git_name)}\n\temail = {_quoted(person.git_email)}\n"
    )
    write_file(folder, ".gitidentity", text.encode(), (person.uid, person.gid), 0o644)


def _quoted(value: str) -> str:
    return '"' + value.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n") + '"'
