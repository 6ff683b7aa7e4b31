"""A project's snapshots: one SQLite table of objects, each named by its SHA-256.

An object is a folder's entries, a small file, a chunk of a large file, or a large file's list of
chunks. A snapshot is named by the object of its top folder. Every object is a copy that we made
and hashed, so nothing that a session rewrites can change one. A transaction makes a snapshot whole
or not at all, whenever its process is killed.
"""

import sqlite3
import struct
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from hashlib import sha256

from agentd.history.manifest import Entry, Manifest

FILE = "objects.db"
CHUNK = 2**20

_DIGEST_SIZE = 32
_ENTRY = struct.Struct("<I33pqQqqIBB")
_COUNT = struct.Struct("<I")
_make_entry = partial(tuple.__new__, Entry)  # as Entry._make, in a third of the time
_SETUP = """
    PRAGMA page_size = 16384;
    PRAGMA auto_vacuum = FULL;
    CREATE TABLE objects (digest BLOB NOT NULL UNIQUE, content BLOB NOT NULL);
"""


class Missing(Exception):
    """The store lacks an object, as after a restore from a backup that caught it mid-write."""


class Store:
    def __init__(self, folder: str) -> None:
        self.folder = folder
        self._database = sqlite3.connect(f"{folder}/{FILE}")
        self._database.executescript("PRAGMA secure_delete = OFF; PRAGMA cache_size = -32768")
        if not self._database.execute("SELECT 1 FROM sqlite_master").fetchone():
            self._database.executescript(_SETUP)
        self._database.execute("BEGIN")  # or each read would lock the file anew

    def commit(self) -> None:
        self._database.commit()

    def close(self) -> None:
        """Drops whatever was not committed."""
        self._database.close()

    def add_file(self, chunks: Iterable[bytes]) -> tuple[bytes, int]:
        """Returns the digest and the size. Only the last chunk may be shorter than CHUNK."""
        digests, size = [], 0
        for chunk in chunks:
            digests.append(self._add(chunk))
            size += len(chunk)
        return digests[0] if len(digests) == 1 else self._add(b"".join(digests)), size

    def add_bytes(self, content: bytes) -> tuple[bytes, int]:
        return self.add_file(content[at : at + CHUNK] for at in range(0, len(content), CHUNK))

    def chunks(self, entry: Entry) -> Iterator[bytes]:
        return map(self._get, self._chunk_digests(entry))

    def read(self, entry: Entry) -> bytes:
        return b"".join(self.chunks(entry))

    def add_folder(self, entries: Mapping[str, Entry]) -> bytes:
        names = sorted(entries)
        table = b"".join([_ENTRY.pack(*entries[name]) for name in names])
        text = "\0".join(names).encode(errors="surrogateescape")
        return self._add(_COUNT.pack(len(names)) + table + text)

    def folder_entries(self, digest: bytes) -> dict[str, Entry]:
        content = self._get(digest)
        end = _COUNT.size + _COUNT.unpack_from(content)[0] * _ENTRY.size
        names = content[end:].decode(errors="surrogateescape").split("\0")
        rows = _ENTRY.iter_unpack(content[_COUNT.size : end])
        return dict(zip(names, map(_make_entry, rows), strict=False))

    def load(self, tree: str) -> Manifest:
        manifest: Manifest = {}
        folders = [("", bytes.fromhex(tree))]
        for prefix, digest in folders:
            for name, entry in self.folder_entries(digest).items():
                manifest[prefix + name] = entry
                if entry.is_folder and entry.digest:
                    folders.append((f"{prefix}{name}/", entry.digest))
        return manifest

    def load_unshared(self, one: str, other: str) -> tuple[Manifest, Manifest]:
        """Two snapshots, without the contents of the folders that are the same in both."""
        manifests: tuple[Manifest, Manifest] = {}, {}
        folders = [("", [bytes.fromhex(one), bytes.fromhex(other)])]
        for prefix, digests in folders:
            inner: defaultdict[str, list[bytes]] = defaultdict(lambda: [b"", b""])
            for side, digest in enumerate(digests):
                for name, entry in self.folder_entries(digest).items() if digest else ():
                    manifests[side][prefix + name] = entry
                    if entry.is_folder:
                        inner[f"{prefix}{name}/"][side] = entry.digest
            folders += (each for each in inner.items() if each[1][0] != each[1][1])
        return manifests

    def save(self, manifest: Manifest) -> str:
        folders: defaultdict[str, dict[str, Entry]] = defaultdict(dict)
        for path, entry in sorted(manifest.items(), reverse=True):  # contents before their folder
            folder, _, name = path.rpartition("/")
            if entry.is_folder and not entry.omitted:
                folders[folder][name] = entry._replace(digest=self.add_folder(folders[path]))
            else:
                folders[folder][name] = entry
        return self.add_folder(folders[""]).hex()

    def reachable(self, trees: Iterable[str]) -> dict[bytes, int]:
        """The objects that these snapshots need, each with its size."""
        sizes: dict[bytes, int] = {}
        folders = list({bytes.fromhex(tree) for tree in trees})
        seen: set[object] = set(folders)
        for digest in folders:
            try:
                entries = self.folder_entries(digest).values()
            except Missing:
                continue
            sizes[digest] = len(entries) * _ENTRY.size
            for entry in entries:
                key = entry.digest if entry.is_folder else (entry.digest, entry.size)
                if not entry.digest or key in seen:
                    continue
                seen.add(key)
                if entry.is_folder:
                    folders.append(entry.digest)
                    continue
                sizes.setdefault(entry.digest, 0)
                for number, chunk in enumerate(self._chunk_digests(entry)):
                    sizes[chunk] = min(CHUNK, entry.size - number * CHUNK)
        return sizes

    def keep_only(self, digests: set[bytes]) -> None:
        """Nothing else ever removes an object."""
        rows = self._database.execute("SELECT digest FROM objects")
        going = [(digest,) for (digest,) in rows if digest not in digests]
        self._database.executemany("DELETE FROM objects WHERE digest = ?", going)

    def _chunk_digests(self, entry: Entry) -> list[bytes]:
        if entry.size <= CHUNK:
            return [entry.digest]
        listed = self._get(entry.digest)
        return [listed[at : at + _DIGEST_SIZE] for at in range(0, len(listed), _DIGEST_SIZE)]

    def _add(self, content: bytes) -> bytes:
        digest = sha256(content).digest()
        self._database.execute("INSERT OR IGNORE INTO objects VALUES (?, ?)", (digest, content))
        return digest

    def _get(self, digest: bytes) -> bytes:
        query = "SELECT content FROM objects WHERE digest = ?"
        if (row := self._database.execute(query, (digest,)).fetchone()) is None:
            raise Missing(digest.hex())
        content: bytes = row[0]
        return content
