"""A CLI's saved conversations, in a home that a session or a person can write."""

import os
import stat
from collections.abc import Iterator, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from itertools import islice

from agentd.agents.documents import filled
from agentd.agents.hooks import CONVERSATION
from agentd.agents.profile import Profile
from agentd.errors import Conflict, Invalid, NotFound
from agentd.kernel.beneath import FOLDER, closing, make_folders, openat2, read_handle, write_file

MAX_CONVERSATION = 256 << 20
MAX_ENTRIES = 50_000
MAX_MOVED = 100
_CHUNK = 1 << 20


def require(profile: Profile, home: int, conversation: str) -> None:
    """Raise unless the conversation is saved. Some CLIs would silently start an empty one."""
    if _find(profile, home, conversation) is None:
        raise NotFound(
            "no_conversation",
            f"{profile.name} has no saved conversation {conversation} in this home",
            "nothing is saved before the first message; start one with `agentctl run` or `ask`",
        )


def adopt(
    profile: Profile, conversation: str, source: int, home: int, owner: tuple[int, int]
) -> None:
    """Copy one conversation's file from the home `source`, and nothing else."""
    if not profile.conversations.portable:
        raise Invalid(
            "cannot_adopt",
            f"{profile.name} does not keep each conversation in a file of its own",
            "move it with that CLI's own export and import commands",
        )
    if _find(profile, home, conversation):
        return  # adopted before, and perhaps continued since
    path = _find(profile, source, conversation)
    if path is None:
        raise NotFound(
            "no_conversation",
            f"{profile.name} has no conversation {conversation} in your real home",
            "give its full id, as that CLI's own resume list shows it",
        )
    try:
        with closing(openat2(source, path, os.O_PATH)) as handle:
            if os.fstat(handle).st_uid != os.fstat(source).st_uid:
                raise PermissionError(0, "it is somebody else's")
            content = read_handle(handle, MAX_CONVERSATION)
        os.close(make_folders(home, os.path.dirname(path), owner))
        write_file(home, path, content, owner, replace=False)
    except OSError as error:
        raise Conflict(
            "cannot_adopt", f"cannot copy ~/{path}: {error.strerror}", "check that file"
        ) from error


def files_of(profile: Profile, home: int, conversation: str) -> list[str]:
    """The regular files that hold this conversation, or any if it is `*`."""
    found = islice(_matches(profile, home, conversation), MAX_MOVED)
    return [path for path in found if _is_regular(home, path)]


def move_new(
    profile: Profile, own: str | None, source: int, home: int, owner: tuple[int, int]
) -> None:
    """Move into `home` the conversations that it lacks, and `own` if that has only grown."""
    if not profile.conversations.portable:
        return
    continued = files_of(profile, source, own) if own else []
    for path in {*continued, *files_of(profile, source, "*")}:
        with suppress(OSError):  # it stays where it is
            is_new = not _is_regular(home, path)
            if is_new or (path in continued and _has_grown(path, home, source)):
                move(path, source, home, owner)


def move(path: str, source: int, target: int, owner: tuple[int, int]) -> None:
    folder, name = os.path.split(path)
    with (
        closing(openat2(source, folder or ".", FOLDER)) as old,
        closing(make_folders(target, folder, owner)) as new,
    ):
        os.rename(name, name, src_dir_fd=old, dst_dir_fd=new)


def _is_regular(folder: int, path: str) -> bool:
    with suppress(OSError), closing(openat2(folder, path, os.O_PATH)) as handle:
        return stat.S_ISREG(os.fstat(handle).st_mode)
    return False


def _has_grown(path: str, before: int, after: int) -> bool:
    """Whether the file beneath `after` begins with all of the one beneath `before`."""
    flags = os.O_RDONLY | os.O_NONBLOCK
    with closing(openat2(before, path, flags)) as old, closing(openat2(after, path, flags)) as new:
        for _ in range(MAX_CONVERSATION // _CHUNK):
            if not (chunk := os.read(old, _CHUNK)):
                return True
            if chunk != os.read(new, len(chunk)):
                break
    return False


def arguments_again(profile: Profile, argv: Sequence[str], opening: str | None) -> tuple[str, ...]:
    """A session's arguments, without those that chose a conversation or were its first message."""
    kept, previous = [], None
    once = profile.conversations.first_start_args
    for argument in argv:
        is_its_value = previous in once and not argument.startswith("-")
        if not (is_its_value or argument == opening or argument.partition("=")[0] in once):
            kept.append(argument)
        previous = argument
    return tuple(kept)


def _find(profile: Profile, home: int, conversation: str) -> str | None:
    if not CONVERSATION.fullmatch(conversation):
        raise Invalid(
            "bad_conversation",
            f"{conversation!r} is not a conversation's id",
            "an id has only letters, digits, dashes and underscores",
        )
    if profile.conversations.file is None:
        raise Invalid(
            "cannot_resume",
            f"the profile {profile.name} has no way to resume a conversation",
            "start a new conversation with `agentctl run` or `ask`",
        )
    return next(_matches(profile, home, conversation), None)


def _matches(profile: Profile, home: int, conversation: str) -> Iterator[str]:
    if profile.conversations.file:
        values = {"conversation": conversation, "conversation_prefix": conversation[:8]}
        pattern = filled(profile.conversations.file, values).split("/")
        yield from filter(None, islice(_walk(home, pattern, ""), MAX_ENTRIES))


def _walk(home: int, pattern: list[str], path: str) -> Iterator[str | None]:
    """A glob that follows no link. It yields None for each miss, so that it can be bounded."""
    with (
        suppress(OSError),
        closing(openat2(home, path or ".", FOLDER)) as folder,
        os.scandir(folder) as entries,
    ):
        for entry in entries:
            found = os.path.join(path, entry.name)
            if entry.is_symlink() or not fnmatchcase(entry.name, pattern[0]):
                yield None
            elif len(pattern) == 1:
                yield found
            else:
                yield None
                yield from _walk(home, pattern[1:], found)
