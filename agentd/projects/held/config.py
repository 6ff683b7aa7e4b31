"""A person's copy of one of git's config files: which of its settings are held, and which are not.

Git itself, confined, parses and edits the text. This module has its answers, and the files.
"""

import errno
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass

from agentd.kernel.beneath import FOLDER, closing, openat2
from agentd.kernel.folders import converge
from agentd.projects import git_config, tree
from agentd.projects.held import entries
from agentd.projects.held.entries import Blob
from agentd.projects.held.store import CONFIG, MOUNT, Guarded, HeldState, HeldStore, open_root

MAX_BYTES = git_config.MAX_BYTES
MAX_WITH_TRACKING = MAX_BYTES // 2
"""Tracking that would make the real file larger than this is held."""

Settings = Mapping[str, tuple[str, ...]]
"""Each key's values. Among changes, a key without values is one that was removed."""

_TRACKING = re.compile(r"branch\.([^\0- \x7f:*^~?\[\\]{1,255})\.(?:remote|merge)")
_REF = re.compile(r"refs/[^\0- \x7f:*^~?\[\\]{1,255}")
# What `git clone` and `git sparse-checkout` write, and that names no command, address or path.
_INERT = re.compile(
    r"core\.(repositoryformatversion|filemode|bare|logallrefupdates|symlinks|ignorecase"
    r"|sparsecheckout|sparsecheckoutcone)|index\.sparse|extensions\.(objectformat|refstorage)"
    r"|submodule\..+\.active"
)
_FETCH = re.compile(r"\+refs/heads/[\w*./-]+:refs/remotes/origin/[\w*./-]+")


def from_listing(output: bytes) -> Settings:
    """Of `git config --list --null`."""
    settings: dict[str, list[str]] = {}
    for record in os.fsdecode(output).split("\0")[:-1]:
        name, has_value, value = record.partition("\n")
        settings.setdefault(name, []).append(value if has_value else "true")
    return {name: tuple(values) for name, values in settings.items()}


def changes(old: Settings, new: Settings) -> Settings:
    return {name: new.get(name, ()) for name in {**old, **new} if old.get(name) != new.get(name)}


def tracking(changed: Settings, real: Settings) -> Settings:
    """Those changes that only have a branch track a remote which `real` has, or track none."""
    passed: dict[str, tuple[str, ...]] = {}
    for branch in {found[1] for name in changed if (found := _TRACKING.fullmatch(name))}:
        names = f"branch.{branch}.remote", f"branch.{branch}.merge"
        remotes, refs = (changed.get(name, real.get(name, ())) for name in names)
        is_known = len(remotes) == 1 and f"remote.{remotes[0]}.url" in real
        if (is_known and all(map(_REF.fullmatch, refs))) or not (remotes or refs):
            passed |= {name: changed[name] for name in names if name in changed}
    return passed


def inert(settings: Settings, known_urls: set[str]) -> Settings:
    """What may stay in a config that a session has made, as for a new submodule."""
    kept = {name: values for name, values in settings.items() if _INERT.fullmatch(name)}
    urls, fetches = (settings.get(f"remote.origin.{name}", ()) for name in ("url", "fetch"))
    if urls and known_urls.issuperset(urls) and all(map(_FETCH.fullmatch, fetches)):
        kept |= {"remote.origin.url": urls, "remote.origin.fetch": fetches}
    return kept | dict(tracking(settings, kept))


def as_text(settings: Settings) -> str:
    """One line for each value, whatever it holds."""
    lines = (f"{name} = {value}" for name, values in settings.items() for value in values)
    return "".join(line.replace("\n", "\\n") + "\n" for line in lines)


@dataclass(frozen=True)
class Texts:
    real: bytes
    base: bytes
    """The real file, as it was when the copy last followed it."""
    copy: bytes


@dataclass(frozen=True)
class HeldConfig:
    """Whoever uses it holds the store's lock. Any method may raise OSError."""

    store: HeldStore
    guarded: Guarded

    @property
    def name(self) -> str:
        return self.guarded.key

    @property
    def seen_as(self) -> str:
        return f"{MOUNT}/{CONFIG}/{self.name}"

    def read(self) -> Texts:
        """A copy that sessions have not changed is brought up to date on the way."""
        with open_root(self.guarded.root) as root:
            real = tree.read(root, self.guarded.path, MAX_BYTES)
        with self.store.open(CONFIG) as copies:
            copy = entries.read(copies, self.name, MAX_BYTES)
        if copy and not copy.is_regular:
            raise OSError(errno.EINVAL, "a session has replaced it with something else")
        file = self.store.folder(self.guarded) / "base"
        base = file.read_bytes() if file.exists() else None
        if copy is None or base is None:
            self.reset(real)
        elif copy.content not in (base, real):
            return Texts(real, base, copy.content)
        elif base != real:
            self.write_copy(copy.content, real)
            self.write_base(real)
        return Texts(real, real, real)

    def reset(self, real: bytes) -> None:
        with self.store.open(CONFIG) as copies:
            entries.put(copies, self.name, Blob(real), self.store.owner)
            entries.remove(copies, f"{self.name}.lock")
        self.write_base(real)
        self.store.save(HeldState(self.guarded))
        self.store.mark_config(self.guarded, is_held=False)

    def discard(self) -> None:
        with open_root(self.guarded.root) as root:
            self.reset(tree.read(root, self.guarded.path, MAX_BYTES))

    def replace_real(self, text: bytes) -> None:
        """Without git's lock, which whoever made the file could have left taken."""
        with open_root(self.guarded.root) as root:
            info = os.fstat(root)
            self.write_base(text)
            entries.put(root, self.guarded.path, Blob(text), (info.st_uid, info.st_gid))

    def write_base(self, text: bytes) -> None:
        with closing(os.open(converge(self.store.folder(self.guarded), 0o700), FOLDER)) as own:
            entries.put(own, "base", Blob(text), (os.geteuid(), os.getegid()))

    def write_copy(self, old: bytes, new: bytes) -> None:
        if old != new:
            with self.store.open(CONFIG) as copies, _locked(copies, self.name, old):
                entries.put(copies, self.name, Blob(new), self.store.owner)

    def write_real(self, old: bytes, new: bytes) -> None:
        """In place: a rename would knock every session's guard off the file."""
        if old == new:
            return
        parent, name = os.path.split(self.guarded.path)
        with (
            open_root(self.guarded.root) as root,
            closing(openat2(root, parent or ".", FOLDER)) as folder,
            _locked(folder, name, old),
            closing(openat2(folder, name, os.O_WRONLY | os.O_NONBLOCK)) as file,
        ):
            info = os.fstat(file)
            if info.st_uid != os.fstat(root).st_uid or info.st_nlink != 1:
                raise PermissionError(errno.EACCES, "it is another user's, or has a second name")
            os.posix_fallocate(file, 0, max(len(new), 1))
            os.pwrite(file, new.ljust(len(old), b"\n"), 0)
            os.ftruncate(file, len(new))
            os.fsync(file)


@contextmanager
def _locked(folder: int, name: str, expected: bytes) -> Iterator[None]:
    """Take git's own lock on a file that must still hold `expected`."""
    try:
        os.close(openat2(folder, f"{name}.lock", os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o644))
    except FileExistsError:
        raise BlockingIOError(errno.EAGAIN, "git has locked it") from None
    try:
        if (found := entries.read(folder, name, MAX_BYTES)) is None or found.content != expected:
            raise BlockingIOError(errno.EAGAIN, "it has just changed")
        yield
    finally:
        entries.remove(folder, f"{name}.lock")
