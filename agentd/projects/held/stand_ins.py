"""Stand-ins: what an agent finds in place of a file that it may not load.

A mount cannot tell git from the agent, but git has filters. `filter`, the script beside this
module, turns a stand-in back into the held content when git reads it, and writes a stand-in when
git checks out a file that needs trust. It shares these files for each path with this module:

    NAME.shown       the stand-in. A file with other content is not one
    NAME.held        the content that it stands for. Without this, git's index is the answer
    NAME.accepted    the project's own version, if the person has accepted it
    NAME.written     what a session wrote over the stand-in, without seeing the held content
    NAME.kept        what the person last settled on with `git stand-in`; only the script uses it

Git must not record what was made from a stand-in, nor conflicts that one hides. The filter refuses
both until `git stand-in` has settled the content. Merging the write into the held content would be
a guess: a program may have meant to replace the whole file.

Sessions can write all of these, so they never decide what an agent may load.
"""

import os
from contextlib import suppress
from dataclasses import dataclass
from importlib import resources

from agentd.projects.held import entries, store
from agentd.projects.held.entries import Blob

# What a program that insists on reading the file takes for "nothing to do".
_MODULE = b"export default async()=>({})"
_NOTHING = {".json": b"{}", ".jsonc": b"{}", ".js": _MODULE, ".mjs": _MODULE, ".ts": _MODULE}


def nothing_for(path: str) -> bytes:
    return _NOTHING.get(os.path.splitext(path)[1], b"")


def blank(path: str, size: int) -> bytes:
    """Git calls a file of another size modified without asking a filter, so keep the size."""
    nothing = nothing_for(path)
    return (nothing if len(nothing) <= size else b"").ljust(size)


def is_blank(path: str, entry: Blob) -> bool:
    return entry.is_regular and _squeezed(entry.content) in (b"", _squeezed(nothing_for(path)))


def _squeezed(content: bytes) -> bytes:
    return content.translate(None, b" \t\r\n\v\f")


def script(checkout: str) -> bytes:
    """The filter, for sessions that work in that folder of the host."""
    text = resources.files(__package__).joinpath("filter").read_bytes()
    return text.replace(
        b"@PREFIX@", f"{store.MOUNT}/{store.STAND_INS}/{store.key(checkout)}".encode()
    )


@dataclass(frozen=True)
class StandIns:
    """Those of one checkout. Paths are relative to it."""

    folder: int
    checkout: str
    owner: tuple[int, int]

    def name(self, path: str, kind: str) -> str:
        return f"{store.key(self.checkout)}-{store.key(path)}.{kind}"

    def get(self, path: str, kind: str) -> Blob | None:
        return entries.read(self.folder, self.name(path, kind))

    def set(self, path: str, kind: str, entry: Blob | None) -> None:
        if entry is None:
            with suppress(FileNotFoundError):
                os.unlink(self.name(path, kind), dir_fd=self.folder)
        elif self.get(path, kind) != entry:
            entries.put(self.folder, self.name(path, kind), entry, self.owner)

    def is_one(self, path: str, entry: Blob | None) -> bool:
        """A blank is still the stand-in after a formatter has changed its white space."""
        if not (entry and (shown := self.get(path, "shown"))):
            return False
        if is_blank(path, shown) and entry.is_regular:
            return _squeezed(shown.content) == _squeezed(entry.content)
        return shown.content == entry.content

    def behind(self, path: str) -> Blob | None:
        """The sessions' last version of a file that has a stand-in."""
        return self.get(path, "written") or self.get(path, "held")

    def hold(self, path: str, mine: Blob | None) -> None:
        """Keep what a session has put in the file's place, before a stand-in goes there."""
        shown, held = self.get(path, "shown"), self.get(path, "held")
        is_seen = shown is None or any(
            held and one and held.content == one.content for one in (shown, mine)
        )
        if mine and mine.is_regular and not is_seen:
            self.set(path, "written", mine)
        else:
            self.set(path, "held", mine)
            self.set(path, "written", None)

    def release(self, path: str, shown: Blob | None) -> None:
        """Nothing is held any more, though a stand-in may remain."""
        self.set(path, "held", None)
        self.set(path, "written", None)
        self.set(path, "shown", shown)
