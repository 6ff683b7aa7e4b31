"""A git folder as one snapshot has it: refs, stashes and objects, read as gitrepository-layout(5)
describes them."""

import re
import struct
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property

from agentd.history.manifest import Entry, Manifest
from agentd.history.store import Store

STASH = "refs/stash"
REFTABLE = "reftable/tables.list"

_OBJECT_ID = re.compile(r"[0-9a-f]{40}|[0-9a-f]{64}")
_PACKED_REF = re.compile(r"^([0-9a-f]{40,64}) (refs(?:/[^/.\s\0][^/\s\0]*)+)$", re.MULTILINE | re.A)
_LOOSE_OBJECT = re.compile(r"objects/([0-9a-f]{2})/([0-9a-f]{38}|[0-9a-f]{62})")
_PACK = re.compile(r"(objects/pack/[^/.]+)\.pack")
_PACK_INDEX = b"\xfftOc\0\0\0\2"
_FAN_OUT_END = len(_PACK_INDEX) + 256 * 4


def is_object_id(value: str | None) -> bool:
    return _OBJECT_ID.fullmatch(value or "") is not None


@dataclass
class GitFolder:
    store: Store
    files: Manifest = field(default_factory=dict)
    """By path within it, without those of its submodules and worktrees."""

    def content(self, name: str) -> bytes | None:
        entry = self.files.get(name)
        return self.store.read(entry) if entry and entry.digest and not entry.is_folder else None

    def text(self, name: str) -> str:
        return (self.content(name) or b"").decode(errors="surrogateescape")

    @cached_property
    def packed_refs(self) -> dict[str, str]:
        return {name: value for value, name in _PACKED_REF.findall(self.text("packed-refs"))}

    @cached_property
    def refs(self) -> dict[str, str]:
        """Each one's object id, or "ref: NAME". HEAD is among them."""
        refs = dict(self.packed_refs)
        for name, entry in self.files.items():
            is_ref = name == "HEAD" or (name.startswith("refs/") and not name.endswith(".lock"))
            if is_ref and not entry.is_folder and "/.agentd-" not in name:
                refs[name] = self.text(name).strip()
        return refs

    @cached_property
    def stashes(self) -> dict[str, str]:
        """Each stash's line of the reflog, by its commit, oldest first."""
        lines = (line.split(" ", 2) for line in self.text(f"logs/{STASH}").split("\n"))
        return {words[1]: " ".join(words) + "\n" for words in lines if len(words) == 3}

    @cached_property
    def containers(self) -> dict[str, tuple[Entry, ...]]:
        """Each loose object, and each pack that has its index, by the name of that index."""
        found: dict[str, tuple[Entry, ...]] = {}
        for name, entry in self.files.items():
            if _LOOSE_OBJECT.fullmatch(name):
                found[name] = (entry,)
            elif (match := _PACK.fullmatch(name)) and (index := self.files.get(f"{match[1]}.idx")):
                found[f"{match[1]}.idx"] = index, entry
        return found

    def objects_in(self, container: str, id_size: int) -> Iterator[bytes]:
        if loose := _LOOSE_OBJECT.fullmatch(container):
            yield bytes.fromhex(loose[1] + loose[2])
            return
        index = self.content(container) or b""
        if len(index) < _FAN_OUT_END or not index.startswith(_PACK_INDEX):
            yield container.encode(errors="surrogateescape")  # stands for whatever it holds
            return
        (count,) = struct.unpack_from(">I", index, _FAN_OUT_END - 4)
        end = min(len(index), _FAN_OUT_END + count * id_size)
        yield from (index[at : at + id_size] for at in range(_FAN_OUT_END, end, id_size))

    def has_object(self, name: str) -> bool:
        if f"objects/{name[:2]}/{name[2:]}" in self.containers:
            return True
        return is_object_id(name) and any(bytes.fromhex(name) in index for index in self._indexes)

    @cached_property
    def _indexes(self) -> list[bytes]:
        return [self.content(name) or b"" for name in self.containers if name.endswith(".idx")]


@dataclass
class Moments:
    """One git folder: a repository, a submodule's, or the part that a worktree has to itself."""

    path: str
    then: GitFolder
    end: GitFolder
    now: GitFolder

    @property
    def has_moved_head(self) -> bool:
        then, end = self.then.text("logs/HEAD"), self.end.text("logs/HEAD")
        return bool(then) and end != then and end.startswith(then)

    def __iter__(self) -> Iterator[GitFolder]:
        return iter((self.then, self.end, self.now))
