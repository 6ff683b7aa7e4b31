"""A CLI's saved conversations, in a home that a session or a person can write."""

import os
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
    values = {"conversation": conversation, "conversation_prefix": conversation[:8]}
    pattern = filled(profile.conversations.file, values).split("/")
    return next(filter(None, islice(_walk(home, pattern, ""), MAX_ENTRIES)), None)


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
