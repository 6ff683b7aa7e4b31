"""Git, for what only git can say: ancestry, what an index holds, and a patch.

It never runs in the project's repository, whose settings can name commands. It gets an empty
repository of ours, and Landlock keeps it from the project and the store.
"""

import os
import stat
import subprocess
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from agentd.errors import Unavailable
from agentd.history.manifest import Entry
from agentd.history.store import Store
from agentd.kernel import landlock
from agentd.kernel.beneath import closing

TIMEOUT = 30.0
MAX_COMMITS = 50
MAX_PATCH = 8 * 2**20
MAX_COMPARED = 128 * 2**20

_SYSTEM = ("/usr", "/bin", "/lib", "/lib64", "/etc/ld.so.cache")
_READ = landlock.EXECUTE | landlock.READ_FILE | landlock.READ_DIR
_CONFIG = """\
[core]
	repositoryformatversion = 1
	compression = 0
	protectNTFS = false
	quotePath = false
[extensions]
	objectformat = %s
"""


class Git:
    def __init__(self, home: str, objects: int | None) -> None:
        self._home = home
        self._objects = objects

    @classmethod
    @contextmanager
    def empty(cls, objects: int | None = None, *, sha256: bool = False) -> Iterator["Git"]:
        """`objects` is the open object folder of a repository, to read commits from."""
        with tempfile.TemporaryDirectory() as home, ExitStack() as opened:
            for folder in ("objects", "refs"):
                Path(home, folder).mkdir()
            Path(home, "HEAD").write_text("ref: refs/heads/none\n")
            Path(home, "config").write_text(_CONFIG % ("sha256" if sha256 else "sha1"))
            own = None if objects is None else opened.enter_context(closing(os.dup(objects)))
            yield cls(home, own)

    def add(self, files: Iterable[tuple[str, bytes]]) -> None:
        """Put files into our own git folder. Objects there are read beside the repository's."""
        for name, content in files:
            Path(self._home, name).parent.mkdir(parents=True, exist_ok=True)
            Path(self._home, name).write_bytes(content)

    def is_ancestor(self, old: str, new: str) -> bool:
        return self._run("merge-base", "--is-ancestor", old, new) is not None

    def commits(self, new: str, known: list[str]) -> tuple[str, ...]:
        """The latest that lead to `new` and to none of `known`."""
        options = (
            f"--max-count={MAX_COMMITS + 1}",
            "--format=%h %<(100,trunc)%s",
            "--ignore-missing",
        )
        revisions = "".join(f"{line}\n" for line in (new, *(f"^{each}" for each in known)))
        output = self._run("log", *options, "--stdin", stdin=revisions.encode()) or b""
        lines = [line.decode(errors="replace").rstrip() for line in output.splitlines()]
        return (*lines[:MAX_COMMITS], "...") if len(lines) > MAX_COMMITS else tuple(lines)

    def staged(self, files: Mapping[str, bytes]) -> bytes | None:
        """What an index lists, without the stat data that `git status` keeps rewriting."""
        self.add(files.items())
        return self._run("ls-files", "--stage", "-z", "-v")

    def import_pair(self, store: Store, old: Mapping[str, Entry], new: Mapping[str, Entry]) -> None:
        """Make the two sides of `patch` and `line_counts`."""
        orders = []
        for side, entries in ((b"old", old), (b"new", new)):
            orders.append(b"commit refs/%s\ncommitter agentd <> 0 +0000\ndata 0\n" % side)
            for path, entry in entries.items():
                header = b"M %o inline %s\ndata %d\n" % (_mode(entry), _quoted(path), entry.size)
                orders += [header, *store.chunks(entry), b"\n"]
        if self._run("fast-import", "--quiet", stdin=b"".join(orders)) is None:
            remedy = "name fewer paths, or use --name-only"
            raise Unavailable("git_failed", "git could not read the changed files", remedy)

    def patch(self, *, binary: bool) -> bytes | None:
        """None if it is too long. Binary files are only named, if that makes it fit."""
        text = self._diff("--patch", "--find-renames", *["--binary"] * binary)
        if text is not None and len(text) <= MAX_PATCH:
            return text
        return self.patch(binary=False) if binary else None

    def line_counts(self) -> Iterator[tuple[str, int, int]]:
        """Each text file's path, insertions and deletions."""
        for line in (self._diff("--numstat", "-z") or b"").split(b"\0")[:-1]:
            plus, minus, path = os.fsdecode(line).split("\t", 2)
            if plus.isdigit():
                yield path, int(plus), int(minus)

    def _diff(self, *options: str) -> bytes | None:
        return self._run("diff-tree", "-r", *options, "refs/old", "refs/new")

    def _run(self, *argv: str, stdin: bytes = b"") -> bytes | None:
        """None if it failed."""
        environment = {
            "PATH": "/usr/local/bin:/usr/bin:/bin",
            "GIT_CONFIG_NOSYSTEM": "1",
            "GIT_ATTR_NOSYSTEM": "1",
            "GIT_DIR": self._home,
        }
        if self._objects is not None:
            environment["GIT_OBJECT_DIRECTORY"] = os.readlink(f"/proc/self/fd/{self._objects}")
            environment["GIT_ALTERNATE_OBJECT_DIRECTORIES"] = f"{self._home}/objects"
        try:
            done = subprocess.run(
                ["git", *argv],
                input=stdin,
                capture_output=True,
                env=environment,
                cwd=self._home,
                preexec_fn=self._confine,
                timeout=TIMEOUT,  # a FIFO among the objects would hold it for ever
            )
        except subprocess.TimeoutExpired:
            return None
        except FileNotFoundError:
            raise Unavailable("git_failed", "git is not installed", "install it") from None
        return None if done.returncode else done.stdout

    def _confine(self) -> None:
        rules = landlock.Ruleset()
        for path in _SYSTEM:
            with suppress(FileNotFoundError):
                rules.allow(os.open(path, os.O_PATH), _READ)
        for path in (self._home, os.devnull, "/dev/urandom"):
            rules.allow(os.open(path, os.O_PATH), landlock.EVERYTHING)
        if self._objects is not None:
            rules.allow(self._objects, _READ)
        rules.enforce()


def _mode(entry: Entry) -> int:
    """The nearest that a git tree can say."""
    if entry.is_link:
        return stat.S_IFLNK
    return stat.S_IFREG | (0o755 if entry.mode & stat.S_IXUSR else 0o644)


def _quoted(path: str) -> bytes:
    raw = os.fsencode(path)
    return b'"%s"' % raw.replace(b"\\", b"\\\\").replace(b'"', b'\\"').replace(b"\n", b"\\n")
