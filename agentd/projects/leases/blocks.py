"""The block lease: put the prompt into AGENTS.md, and take it out again.

No original is ever saved and restored. Release takes our lines out of whatever the file holds by
then, so it can't undo an edit or bring back another branch's text.
"""

import errno
import os
import secrets
import stat
from collections.abc import Callable
from dataclasses import replace

from agentd.kernel.beneath import (
    FOLDER,
    RESOLVE_BENEATH,
    closing,
    exists,
    openat2,
    path_of,
    read_file,
)
from agentd.projects.leases import swap
from agentd.projects.leases.journal import Journal, JournalEntry
from agentd.protocol import markers

NAME = "AGENTS.md"


def locate(root: int, may_write: Callable[[str], bool]) -> str:
    """The file that AGENTS.md stands for. OSError says why a block can't go there."""
    path = _follow(root) if exists(root, NAME) else NAME
    # A session can make the link and can ask for a new prompt: together that would be a way
    # to write into any file, a git hook for one.
    if not (path.isprintable() and path.lower().endswith(".md") and may_write(path)):
        raise OSError(errno.EPERM, "it is, or links to, a file that is not ours to write", NAME)
    return path


def _follow(root: int) -> str:
    try:
        handle = openat2(root, NAME, os.O_PATH, resolve=RESOLVE_BENEATH)
    except OSError as error:
        raise OSError(
            error.errno, "it is a link that leads out of the project or nowhere"
        ) from None
    with closing(handle):
        status = os.fstat(handle)
        if not stat.S_ISREG(status.st_mode):
            raise OSError(errno.EINVAL, "it is not a regular file", NAME)
        if status.st_nlink > 1:
            raise OSError(errno.EMLINK, "it has a second hard link, which would break", NAME)
        if status.st_mode & (stat.S_ISUID | stat.S_ISGID | stat.S_ISVTX):
            raise OSError(errno.EPERM, "it has a setuid, setgid or sticky bit", NAME)
        path = os.path.relpath(path_of(handle), path_of(root))
    if path != NAME and status.st_uid != os.fstat(root).st_uid:
        raise OSError(errno.EPERM, "it links to a file of another owner", NAME)
    return path


def with_prompt(entry: JournalEntry, prompt: str) -> JournalEntry:
    """`entry`, with a block for this prompt as its last."""
    if entry.blocks and markers.says(entry.blocks[-1].encode(), prompt):
        return entry
    block = markers.make(prompt, secrets.token_hex(4)).decode()
    return replace(entry, blocks=(*entry.blocks, block))


def put(journal: Journal, root: int, entry: JournalEntry) -> None:
    """See to it that the file holds the entry's last block, and no other."""
    *older, block = (text.encode() for text in entry.blocks)
    with closing(_open_parent(root, entry)) as parent:
        swap.clear_draft(entry, parent)
        before = swap.read(parent, os.path.basename(entry.path))
        content = before or b""
        if b"\0" in content:
            raise OSError(errno.EILSEQ, "it holds NUL bytes, as UTF-16 does", NAME)
        if markers.holds(content, block):
            return
        theirs = markers.remove_all(content, [*older, block])
        if theirs == content:
            entry = replace(entry, created=before is None)
        after = markers.insert(theirs, block)
        if len(after) > swap.MAX_FILE or after.count(b"\n") > swap.MAX_LINES:
            raise OSError(errno.EFBIG, "it would be too long", NAME)
        swap.swap(journal, entry, parent, before, after)
    if older:
        journal.write(replace(entry, blocks=entry.blocks[-1:], disposable=()))


def take_out(journal: Journal, root: int, entry: JournalEntry) -> None:
    try:
        parent = _open_parent(root, entry)
    except OSError as error:
        if error.errno not in _GONE:
            raise
        return
    with closing(parent):
        swap.clear_draft(entry, parent)
        try:
            before = swap.read(parent, os.path.basename(entry.path))
        except OSError as error:
            if error.errno not in _GONE:
                raise
            return
        if before is None:
            return
        theirs = markers.remove_all(before, (block.encode() for block in entry.blocks))
        if theirs != before:
            after = None if entry.created and not theirs else theirs
            swap.swap(journal, entry, parent, before, after)


def is_all_ours(root: int, entry: JournalEntry) -> bool:
    """Whether we made the file and nobody has added to it."""
    if not entry.created:
        return False
    try:
        content = read_file(root, entry.path, 2 * len("".join(entry.blocks).encode()))
    except FileNotFoundError:
        return True
    except OSError:
        return False
    return not markers.remove_all(content, map(str.encode, entry.blocks))


# The name has been given to a link, a folder or the like: the file that we wrote is not there.
_GONE = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.EINVAL)


def _open_parent(root: int, entry: JournalEntry) -> int:
    return openat2(root, os.path.dirname(entry.path) or ".", FOLDER)
