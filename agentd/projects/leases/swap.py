"""Replace a file that others may be editing, all at once and without losing their edit.

Reading, changing and renaming over the file would lose whatever was saved in between. So the new
file is *exchanged* with the old one, which can then be examined at leisure: it is thrown away only
if it still is what we read, and put back otherwise. Recovery after a crash asks the same question.
"""

import errno
import hashlib
import os
import stat
from contextlib import suppress
from dataclasses import replace

import structlog

from agentd.kernel import files
from agentd.kernel.beneath import closing, exists, openat2, read_file, read_handle
from agentd.projects.leases.journal import Journal, JournalEntry

MAX_FILE = 4 << 20
MAX_LINES = 50_000

log = structlog.get_logger()


class Busy(OSError):
    """Somebody is writing the file just now. It is as they left it."""

    def __init__(self, name: str) -> None:
        super().__init__(errno.EBUSY, "another program is writing it", name)


def read(parent: int, name: str) -> bytes | None:
    try:
        content = read_file(parent, name, MAX_FILE)
    except FileNotFoundError:
        return None
    if content.count(b"\n") > MAX_LINES:
        raise OSError(errno.EFBIG, f"it has more than {MAX_LINES} lines", name)
    return content


def swap(
    journal: Journal, entry: JournalEntry, parent: int, before: bytes | None, after: bytes | None
) -> None:
    """Journal `entry`, and turn its file from `before` into `after`. None stands for no file."""
    name = os.path.basename(entry.path)
    if before is not None and _being_written(parent, name):
        raise Busy(name)
    try:
        if after is not None:
            journal.write(replace(entry, disposable=()))
            _write_draft(parent, entry, before, after)
    except OSError:
        clear_draft(replace(entry, disposable=()), parent)
        raise
    digests = tuple(_digest(content) for content in (before, after) if content is not None)
    entry = replace(entry, disposable=digests)
    journal.write(entry)
    try:
        _move(parent, entry.draft, name, creating=before is None, removing=after is None)
        if before is not None and not _unchanged(parent, entry.draft, before):
            # If the new file has been edited too, either order leaves one of them to be rescued.
            _move(parent, entry.draft, name, creating=after is None, removing=False)
            raise Busy(name)
    except (FileExistsError, FileNotFoundError):
        raise Busy(name) from None
    finally:
        clear_draft(entry, parent)


def clear_draft(entry: JournalEntry, parent: int) -> None:
    """Remove the entry's draft, unless it has come to hold something of a person's."""
    if not exists(parent, entry.draft):
        return
    if not entry.disposable or _is_disposable(entry, parent):
        os.unlink(entry.draft, dir_fd=parent)
        return
    name = os.path.basename(entry.path)
    try:
        files.renameat2(parent, entry.draft, name, files.RENAME_NOREPLACE)
    except FileExistsError:
        rescued = f"{name}.rescued-{os.urandom(3).hex()}"
        files.renameat2(parent, entry.draft, rescued, files.RENAME_NOREPLACE)
        log.warning("lease.edit_rescued", project=entry.project, path=entry.path, copy=rescued)


def _move(parent: int, draft: str, name: str, *, creating: bool, removing: bool) -> None:
    if creating:
        files.renameat2(parent, draft, name, files.RENAME_NOREPLACE)
    elif removing:
        files.renameat2(parent, name, draft, files.RENAME_NOREPLACE)
    else:
        files.renameat2(parent, draft, name, files.RENAME_EXCHANGE)
    os.fsync(parent)


def _write_draft(parent: int, entry: JournalEntry, before: bytes | None, after: bytes) -> None:
    name = os.path.basename(entry.path)
    descriptor = openat2(parent, entry.draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
    with open(descriptor, "wb") as file:
        file.write(after)
        file.flush()
        if before is None:
            folder = os.fstat(parent)
            give_to_owner(descriptor, folder, folder.st_mode & 0o666)
        else:
            with closing(openat2(parent, name, os.O_PATH)) as original:
                # One file's text must never get the owner and mode of another, swapped in since.
                if read_handle(original, MAX_FILE) != before:
                    raise Busy(name)
                _copy_attributes(original, descriptor)
        os.fsync(descriptor)


def give_to_owner(descriptor: int, folder: os.stat_result, mode: int) -> None:
    """Make something new look as if the owner of its folder had made it."""
    if os.geteuid() == 0:
        os.fchown(descriptor, folder.st_uid, folder.st_gid)
    os.fchmod(descriptor, mode & ~stat.S_IWOTH)


def _copy_attributes(original: int, draft: int) -> None:
    status = os.fstat(original)
    os.fchown(draft, status.st_uid, status.st_gid)
    source = f"/proc/self/fd/{original}"
    wanted = _attribute_names(source)
    for name in _attribute_names(draft) - wanted:
        os.removexattr(draft, name)  # an ACL that the draft inherited from the folder
    for name in wanted:
        os.setxattr(draft, name, os.getxattr(source, name))
    os.fchmod(draft, status.st_mode & 0o777)


def _attribute_names(file: int | str) -> set[str]:
    """ACLs, a person's own attributes and the SELinux label; never file capabilities."""
    with suppress(OSError):
        copied = ("user.", "system.posix_acl_access", "security.selinux")
        return {name for name in os.listxattr(file) if name.startswith(copied)}
    return set()


def _unchanged(parent: int, name: str, content: bytes) -> bool:
    try:
        return not _being_written(parent, name) and read(parent, name) == content
    except OSError:
        return False


def _is_disposable(entry: JournalEntry, parent: int) -> bool:
    try:
        if _being_written(parent, entry.draft):
            return False
        return _digest(read_file(parent, entry.draft, MAX_FILE)) in entry.disposable
    except OSError:
        return False


def _being_written(parent: int, name: str) -> bool:
    with closing(openat2(parent, name, os.O_PATH)) as handle:
        if not stat.S_ISREG(os.fstat(handle).st_mode):
            return False
        with closing(os.open(f"/proc/self/fd/{handle}", os.O_RDONLY | os.O_NONBLOCK)) as file:
            return files.has_writers(file)


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
