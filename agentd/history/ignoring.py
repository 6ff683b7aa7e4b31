"""Git's word on what is ignored. It takes a walk of its own, so it is kept while it holds."""

import stat
from dataclasses import dataclass

from agentd.history import worktrees
from agentd.history.listing import EXCLUDE, Line, Listing
from agentd.history.store import Store

OUR_WORKTREES = f"{worktrees.FOLDER}/".encode()


@dataclass(frozen=True)
class Ruling:
    ignored: frozenset[bytes]
    """A folder's path ends in a slash here."""
    grounds: frozenset[bytes] | None = None
    """The lines of the files that hold the rules. None if we could not tell a change to them."""


async def ask(store: Store, listing: Listing, most: int) -> frozenset[bytes]:
    inner = (Line.parse(text).path for text in listing.ending(b"/.git"))
    repositories = [path.removesuffix(b"/.git") for path in inner if path.endswith(b"/.git")]
    ignored = await store.ignored(repositories, most)
    return frozenset(path for path in ignored if not path.startswith(OUR_WORKTREES))


def grounds(listing: Listing, settled_before: float) -> frozenset[bytes] | None:
    candidates = listing.ending(b"/.gitignore") | listing.ending(EXCLUDE)
    lines = {text: Line.parse(text) for text in candidates}
    found = {text: line for text, line in lines.items() if holds_rules(line.path)}
    for line in found.values():
        if line.kind != stat.S_IFREG or line.changed_at > settled_before:
            return None
    return frozenset(found)


def holds_rules(path: bytes) -> bool:
    return path == EXCLUDE or path.rpartition(b"/")[2].lower() == b".gitignore"
