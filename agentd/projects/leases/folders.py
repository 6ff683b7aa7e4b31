"""The folder lease: an empty folder to mount something on, there for as long as it is needed."""

import errno
import os
from dataclasses import replace

from agentd.kernel import files
from agentd.kernel.beneath import FOLDER, closing, openat2
from agentd.projects.leases.journal import Journal, JournalEntry
from agentd.projects.leases.swap import give_to_owner

_NOT_OURS = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.ENOTEMPTY, errno.EEXIST)


def is_ours(root: int, entry: JournalEntry) -> bool:
    """Whether the folder at the entry's path is the very one that we made."""
    try:
        with closing(openat2(root, entry.path, os.O_PATH | os.O_DIRECTORY)) as folder:
            return files.identity(folder) == entry.identity
    except OSError as error:
        if error.errno in _NOT_OURS:
            return False
        raise


def make(journal: Journal, root: int, entry: JournalEntry) -> None:
    """Make the folder under another name, and move it into place once the journal knows it.

    Made in place, a crash before the journal's next line would leave a folder that recovery
    couldn't tell from one that a person made afterwards.
    """
    parent_path, name = os.path.split(entry.path)
    with closing(openat2(root, parent_path or ".", FOLDER)) as parent:
        journal.write(entry)
        _remove_if_empty(parent, entry.draft)
        os.mkdir(entry.draft, 0o700, dir_fd=parent)
        with closing(openat2(parent, entry.draft, FOLDER)) as folder:
            if os.fstat(folder).st_uid != os.geteuid() or os.listdir(folder):
                raise OSError(errno.EBUSY, "a new folder was swapped for another", entry.path)
            around = os.fstat(parent)
            give_to_owner(folder, around, around.st_mode & 0o2777)
            journal.write(replace(entry, identity=files.identity(folder)))
        try:
            _move_into_place(parent, entry.draft, name)
        except FileExistsError:
            _remove_if_empty(parent, entry.draft)  # somebody was quicker, and it is theirs


def remove(root: int, entry: JournalEntry) -> None:
    """Remove the folder if it is ours and empty. rmdir is the only check that can't be raced."""
    parent_path, name = os.path.split(entry.path)
    try:
        parent = openat2(root, parent_path or ".", FOLDER)
    except OSError as error:
        if error.errno in _NOT_OURS:
            return
        raise
    with closing(parent):
        _remove_if_empty(parent, entry.draft)
        if is_ours(root, entry):
            _remove_if_empty(parent, name)


def _move_into_place(parent: int, draft: str, name: str) -> None:
    try:
        files.renameat2(parent, draft, name, files.RENAME_NOREPLACE)
    except OSError as error:
        if error.errno != errno.EINVAL:
            raise
        # NFS knows no flags. The most that a plain rename can replace is an empty folder.
        os.rename(draft, name, src_dir_fd=parent, dst_dir_fd=parent)


def _remove_if_empty(parent: int, name: str) -> None:
    try:
        os.rmdir(name, dir_fd=parent)
    except OSError as error:
        if error.errno not in _NOT_OURS:
            raise
