"""Repository files that run commands or steer an agent, and who has accepted which content."""

import errno
import hashlib
import json
import os
import re
import sqlite3
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from itertools import islice

from agentd.projects import prompt_files, tree
from agentd.protocol import diffs

MAX_BYTES = 1 << 20
MAX_FILES = 500

IsHidden = Callable[[str], bool]

# Wider than any one loader's syntax: a line that only looks like an assignment costs a question.
_ASSIGNED = re.compile(r"(?<![\w.-])([A-Za-z_][\w.-]*+)['\"]?\s*+[=:]", re.ASCII)


@dataclass(frozen=True)
class Item:
    """A file, or a folder taken as a whole."""

    name: str
    """As the agent looks for it."""
    path: str
    """Where that leads: what has to be masked."""
    files: Mapping[str, bytes] = field(default_factory=dict, repr=False)
    is_folder: bool = False
    problem: str | None = None
    """Why it cannot be reviewed, and so cannot be accepted."""

    @property
    def digest(self) -> str:
        parts = [(path, hashlib.sha256(data).hexdigest()) for path, data in self.files.items()]
        return hashlib.sha256(
            json.dumps([self.path, self.problem, sorted(parts)]).encode()
        ).hexdigest()

    @property
    def text(self) -> str:
        """What a person is shown, and what is kept to show them the next change."""
        texts = {
            path: data.decode("utf-8-sig", "backslashreplace") for path, data in self.files.items()
        }
        if not self.is_folder:
            return "".join(texts.values())
        return "".join(f"==> {path!r} <==\n{text}\n" for path, text in texts.items())


def find(root: int, names: Iterable[str], is_hidden: IsHidden = lambda _: False) -> list[Item]:
    """Those of these paths that exist and hold something. What is hidden is never read."""
    distinct = dict.fromkeys(name.rstrip("/") for name in prompt_files.expand(root, names))
    items = (_inspect(root, name, is_hidden) for name in distinct)
    return [item for item in items if item and (item.files or item.problem)]


def dotenv(root: int, name: str, variables: Iterable[str], is_hidden: IsHidden) -> Item | None:
    """The `.env` at `name`, if it sets one of the variables, which are globs."""
    item = _inspect(root, name, is_hidden)
    if item is None or item.is_folder:  # a folder of that name is somebody's virtualenv
        return None
    lines = (line for line in re.split("[\r\n]", item.text) if not line.lstrip().startswith("#"))
    assigned = {found for line in lines for found in _ASSIGNED.findall(line)}
    steers = any(fnmatchcase(found, glob) for glob in variables for found in assigned)
    return item if steers or item.problem else None


def _inspect(root: int, name: str, is_hidden: IsHidden) -> Item | None:
    where = tree.resolve(root, name)
    if where.path is None:
        problem = "a link on the way to it leaves the project"
        return None if is_hidden(where.links[0]) else Item(name, where.links[0], problem=problem)
    if tree.status(root, where.path) is None or is_hidden(where.path):
        return None
    is_folder = tree.is_folder(root, where.path)
    try:
        if not is_folder:
            return Item(name, where.path, {where.path: tree.read(root, where.path, MAX_BYTES)})
        return Item(name, where.path, _read_folder(root, where.path, is_hidden), is_folder=True)
    except OSError as error:
        return Item(name, where.path, is_folder=is_folder, problem=str(error.strerror))


def _read_folder(root: int, folder: str, is_hidden: IsHidden) -> dict[str, bytes]:
    entries = list(islice(tree.walk(root, folder), MAX_FILES + 1))
    if len(entries) > MAX_FILES:
        raise OSError(errno.EFBIG, f"it holds more than {MAX_FILES} files")
    files: dict[str, bytes] = {}
    room = MAX_BYTES
    for path in (path for path, is_dir in entries if not (is_dir or is_hidden(path))):
        if tree.read_link(root, path) is None:
            files[path] = tree.read(root, path, MAX_BYTES)
        else:
            files[path] = _describe_link(root, path, is_hidden)
        if (room := room - len(files[path])) < 0:
            raise OSError(errno.EFBIG, f"it holds more than {MAX_BYTES} bytes")
    return files


def _describe_link(root: int, path: str, is_hidden: IsHidden) -> bytes:
    """Even the digest of a hidden file would let its content be guessed."""
    if not tree.is_open(root, os.path.dirname(path)):
        raise PermissionError(errno.EACCES, "it belongs to another user")
    target = tree.resolve(root, path).path
    if target is None:
        raise OSError(errno.EXDEV, "a link in it leaves the project")
    if is_hidden(target):
        raise PermissionError(errno.EACCES, "a link in it leads to a hidden path")
    digest = hashlib.sha256(tree.read(root, target, MAX_BYTES // 16)).hexdigest()
    return os.fsencode(f"a link to {target}, whose SHA-256 is {digest}")


def difference(item: Item, accepted_text: str | None) -> str:
    old_label = "/dev/null" if accepted_text is None else f"{item.name} (accepted)"
    return diffs.unified(accepted_text or "", item.text, old_label, item.name)


class Acceptances:
    """One person's, in one project. Only the latest content of each name counts."""

    def __init__(self, database: sqlite3.Connection, project: int, person: int) -> None:
        self._database = database
        self._key = project, person

    def includes(self, item: Item) -> bool:
        return self._column("digest", item) == item.digest

    def last_text(self, item: Item) -> str | None:
        return self._column("text", item)

    def accept(self, items: Iterable[Item]) -> None:
        with self._database:
            self._database.executemany(
                "INSERT OR REPLACE INTO trust VALUES (?, ?, ?, ?, ?)",
                [(*self._key, item.name, item.digest, item.text) for item in items],
            )

    def revoke(self, names: Iterable[str]) -> None:
        with self._database:
            self._database.executemany(
                "DELETE FROM trust WHERE project = ? AND person = ? AND name = ?",
                [(*self._key, name) for name in names],
            )

    def _column(self, column: str, item: Item) -> str | None:
        query = f"SELECT {column} FROM trust WHERE project = ? AND person = ? AND name = ?"
        row = self._database.execute(query, (*self._key, item.name)).fetchone()
        return str(row[0]) if row else None
