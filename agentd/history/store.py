"""Snapshots in a bare git repository of our own.

Each is a tree, known by its hash, that holds:

    files/   the files and links
    facts    what git's trees cannot say: folders, exact modes, and what was left out
"""

import os
import stat
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path

import anyio

from agentd.history.manifest import Entry, Manifest, differing
from agentd.history.shell import Overflow, Shell, as_input, output_of, records
from agentd.protocol.history import Omission

MOUNT = "/agent/checkpoints"
ENVIRONMENT = {"GIT_DIR": MOUNT, "GIT_WORK_TREE": ".", "GIT_LITERAL_PATHSPECS": "1"}

_CONFIG = """\
[core]
	repositoryformatversion = 0
	compression = 1
	excludesFile = .git/info/exclude
	protectNTFS = false
	quotePath = false
[gc]
	auto = 0
[pack]
	threads = 1
	windowMemory = 64m
"""
# These outrank the project's own .gitattributes, so bytes go in and come out as they are.
_ATTRIBUTES = "* -text -crlf -eol -filter -ident -working-tree-encoding !diff\n"
# HEAD comes last: with it, the store is complete.
SKELETON = {"config": _CONFIG, "info/attributes": _ATTRIBUTES, "HEAD": "ref: refs/heads/none\n"}
FOLDERS = ("objects", "refs", "info")

_EMPTY_BLOB = b"e69de29bb2d1d6434b8b29ae775ad8c2e48c5391"
_SAID_BY_GIT = {stat.S_IFREG | 0o644, stat.S_IFREG | 0o755, stat.S_IFLNK}
_ATTEMPTS = 3


class Store:
    def __init__(self, shell: Shell) -> None:
        self._shell = shell

    async def index_of(self, entries: Mapping[bytes, Entry]) -> dict[str, str]:
        """The environment for a new, throw-away index that holds just these."""
        env = {"GIT_INDEX_FILE": f"{self._shell.scratch}/index-{os.urandom(6).hex()}"}
        if entries:
            lines = [b"%o %s\t%s" % (e.git_mode, e.blob, path) for path, e in entries.items()]
            await self._git("update-index", "-z", "--index-info", stdin=as_input(lines), env=env)
        return env

    async def ignored(self, repositories: Collection[bytes], most: int) -> list[bytes]:
        """The ignored files and folders, the latter with a final slash."""
        # Git stays out of an inner repository, unless the index has a file in it.
        stand_in = Entry(stat.S_IFREG, _EMPTY_BLOB)
        env = await self.index_of(
            {folder + b"/.agentd-stand-in": stand_in for folder in repositories}
        )
        options = "-z", "--others", "--ignored", "--directory", "--exclude-standard"
        paths = sorted(records(await self._git("ls-files", *options, env=env, most=most)))
        # It also names a folder that merely holds nothing else, and then goes on to its contents.
        return [
            path
            for path, following in zip(paths, [*paths[1:], b""], strict=False)
            if not (path.endswith(b"/") and following.startswith(path))
        ]

    async def add(self, paths: Sequence[bytes]) -> dict[bytes, bytes]:
        """Store what these files and links hold now. One that has vanished is passed over."""
        if not paths:
            return {}
        env, names = await self.index_of({}), as_input(list(paths))
        argv = "update-index", "-z", "--add", "--remove", "--stdin"
        # Git gives up if a file changes while it is read, as a running build's may.
        for _ in range(_ATTEMPTS - 1):
            if (await self._shell.run("git", *argv, stdin=names, env=env)).status == 0:
                break
        else:
            await self._git(*argv, stdin=names, env=env)
        listed = (
            line.split(b"\t", 1) for line in records(await self._git("ls-files", "-sz", env=env))
        )
        return {path: facts.split()[1] for facts, path in listed}

    async def read(self, blob: bytes) -> bytes:
        return await self._git("cat-file", "blob", blob.decode())

    async def write(self, content: bytes) -> bytes:
        return (await self._git("hash-object", "-w", "--stdin", stdin=content)).strip()

    async def save(self, manifest: Manifest, base: tuple[str, Manifest] | None) -> str:
        """Record a manifest. Given an earlier tree, only what differs from it is written."""
        orders = await anyio.to_thread.run_sync(lambda: b"".join(_orders(manifest, base)))
        answer = await self._git("fast-import", "--quiet", "--force", stdin=orders)
        return answer.split()[2].decode()

    async def load(self, tree: str) -> Manifest:
        listing = await self._git("ls-tree", "-rz", "--full-tree", tree, "files")
        facts = await self._git("cat-file", "blob", f"{tree}:facts")
        return await anyio.to_thread.run_sync(_parse, listing, facts)

    async def patch(self, old: str, new: str, most: int) -> bytes | None:
        """None if it is longer than `most` bytes."""
        options = "--patch", "--find-renames", "--relative=files/", "--no-textconv", "--no-ext-diff"
        try:
            return await self._git("diff-tree", *options, old, new, most=most)
        except Overflow:
            return None

    async def keep_only(self, trees: Collection[str]) -> None:
        """Drop every other snapshot, and pack these. Nothing else ever removes an object."""
        stale = (await self._git("for-each-ref", "--format=%(refname)")).decode().split()
        wanted = {f"refs/checkpoints/{tree}": tree for tree in trees}
        orders = [f"delete {ref}\n" for ref in stale if ref not in wanted]
        orders += [f"update {ref} {tree}\n" for ref, tree in wanted.items()]
        await self._git("update-ref", "--stdin", stdin="".join(orders).encode())
        await self._git("gc", "--quiet", "--force", "--prune=now")

    async def _git(
        self, *argv: str, stdin: bytes = b"", env: Mapping[str, str] = {}, most: int | None = None
    ) -> bytes:
        return await output_of(self._shell, "git", *argv, stdin=stdin, env=env, most=most)


def size_of(folder: Path) -> int:
    """The room that a store takes. Nothing may be running in it."""
    return sum(path.lstat().st_blocks * 512 for path in folder.rglob("*"))


def _orders(manifest: Manifest, base: tuple[str, Manifest] | None) -> Iterator[bytes]:
    """For fast-import, which rewrites only the trees that it has to."""
    tree, before = base or (None, Manifest())
    yield b"commit refs/latest\nmark :1\ncommitter agentd <> 0 +0000\ndata 0\n"
    if tree:
        yield b'M 040000 %s ""\n' % tree.encode()
    paths = differing(before, manifest)
    for path in paths:
        if (entry := before.entries.get(path)) and not entry.is_folder:
            yield b"D %s\n" % _quoted(path)
    for path in paths:
        if (entry := manifest.entries.get(path)) and not entry.is_folder:
            yield b"M %o %s %s\n" % (entry.git_mode, entry.blob, _quoted(path))
    facts = b"".join(_facts(manifest))
    yield b"M 100644 inline facts\ndata %d\n%s\n\n" % (len(facts), facts)
    yield b'ls :1 ""\n'


def _quoted(path: bytes) -> bytes:
    escaped = path.replace(b"\\", b"\\\\").replace(b'"', b'\\"').replace(b"\n", b"\\n")
    return b'"files/%s"' % escaped


def _facts(manifest: Manifest) -> Iterator[bytes]:
    for path, (mode, _) in manifest.entries.items():
        if mode not in _SAID_BY_GIT:
            yield b"%o %s\0" % (mode, path)
    for path, why in manifest.omitted.items():
        yield b"%s %s\0" % (why.encode(), path)


def _parse(listing: bytes, facts: bytes) -> Manifest:
    entries, omitted = {}, {}
    for line in records(listing):
        about, path = line.split(b"\t", 1)
        mode, _, blob = about.split()
        entries[path.removeprefix(b"files/")] = Entry(int(mode, 8), blob)
    for line in records(facts):
        fact, path = line.split(b" ", 1)
        if fact.isdigit():
            entries[path] = Entry(int(fact, 8), entries[path].blob if path in entries else b"")
        else:
            omitted[path] = Omission(fact.decode())
    return Manifest(entries, omitted)
