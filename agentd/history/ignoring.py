"""Git's word on what is ignored. It takes a walk of its own, so it is kept while it holds."""

import stat
from dataclasses import dataclass

from agentd.history import worktrees
from agentd.history.listing import EXCLUDE, Line, Listing
from agentd.history.manifest import Manifest, lineage
from agentd.history.store import Store
from agentd.protocol.history import Omission

OUR_WORKTREES = f"{worktrees.FOLDER}/".encode()

_GIT = b"/.git"


@dataclass(frozen=True)
class IgnoreSet:
    ignored: frozenset[bytes]
    """A folder's path ends in a slash here."""
    grounds: frozenset[bytes] | None = None
    """The lines of the files that hold the rules. None if we could not tell a change to them."""


async def ask(store: Store, listing: Listing, earlier: Manifest, most: int) -> frozenset[bytes]:
    """Git has to be led into inner repositories, but then no longer ignores a folder above one.

    So it is led into a new one only once it has said that the way there is not ignored.
    """
    paths = (Line.parse(text).path for text in listing.ending(_GIT))
    inner = {path.removesuffix(_GIT) for path in paths if path.endswith(_GIT)}
    entered = {path for path in inner if earlier.omitted.get(path + _GIT) is Omission.GIT}
    while True:
        ignored = set(await store.ignored(entered, most))
        pending = {p for p in inner - entered if ignored.isdisjoint(f + b"/" for f in lineage(p))}
        if not pending:
            return frozenset(path for path in ignored if not path.startswith(OUR_WORKTREES))
        entered |= {path for path in pending if len(pending.intersection(lineage(path))) == 1}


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
