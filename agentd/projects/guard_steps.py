"""Guard mounts, as steps of a plan."""

import os
import stat
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass

from agentd.confine.plan import Access, Bind, File, Guard, Link, Mask, Owner, Redirect, Step, Tmpfs
from agentd.errors import TooLarge
from agentd.kernel.beneath import closing, openat2
from agentd.projects import tree
from agentd.projects.folders import Opened
from agentd.projects.guard_mounts import GuardKind, GuardMount
from agentd.projects.held.stand_ins import blank, nothing_for
from agentd.projects.skills import Skills

MAX_IN_VIEW = 100
MAX_STAND_INS = 5000
MAX_PADDING = 8 << 20


def held_folder(target: str, copy: str, access: Access, why: str, until: ExitStack) -> Step:
    if not os.path.isdir(copy):  # in a dry run, before the person's first session
        return Tmpfs(target, access, why)
    return Bind(target, Opened.trusted(copy, until).source, access, why)


@dataclass
class Steps:
    """For the project at the open folder `root`, which the session sees at `target`."""

    root: int
    target: str
    mapped_from: Owner | None
    tracked: Mapping[str, int]
    """The sizes that git's index has, for the files beneath blanked paths."""
    skills: Skills | None
    access: Access
    """To the person's copies: of held folders, and of the files that a CLI saves."""
    until: ExitStack
    _padding_left: int = MAX_PADDING

    def __post_init__(self) -> None:
        if len(self.tracked) > MAX_STAND_INS:
            cause = f"what is hidden or held back has over {MAX_STAND_INS} files that git tracks"
            raise TooLarge("folder_too_large", cause, "hide less, or untrack them outside agentd")

    def of(self, mount: GuardMount, mounts: Sequence[GuardMount]) -> list[Step]:
        """Whether `mount` is a wall is part of each step's reason."""
        target, why = self._in_session(mount.path), mount.why
        is_folder = tree.is_folder(self.root, mount.path)
        if mount.kind in (GuardKind.GUARD, GuardKind.BLANK, GuardKind.VIEW) or tree.status(
            self.root, mount.path
        ):
            why += " (a wall)" if is_folder else " (one file: best effort)"
        match mount.kind:
            case GuardKind.PIN:
                return [Guard(target, mount.why, Access.WRITE)]
            case GuardKind.GUARD:
                return [Guard(target, why)]
            case GuardKind.OPEN:
                return [self._bind(mount.path, Access.WRITE, mount.why)]
            case GuardKind.SEALED:
                return [self._bind(mount.path, Access.READ, why)]
            case GuardKind.HELD:
                return [
                    held_folder(target, os.fsdecode(mount.content), self.access, why, self.until)
                ]
            case GuardKind.REDIRECT:
                return [Redirect(target, os.fsdecode(mount.content), why)]
            case GuardKind.VIEW:
                return [Tmpfs(target, Access.READ, why), *self._view(mount.path, mounts, why)]
            case GuardKind.KEPT:
                copy = Opened.trusted(os.fsdecode(mount.content), self.until).source
                return [Bind(target, copy, self.access, why)]
            case GuardKind.SKILL:
                assert self.skills
                try:
                    return [self.skills.bind(target, self.until)]
                except OSError:  # it has been withdrawn since the session started
                    return [Guard(target, why)]
            case GuardKind.COPY:
                return [Mask(target, why, mount.content, self._mode(mount.path))]
            case GuardKind.BLANK if is_folder:
                return [Tmpfs(target, Access.READ, why), *self._stand_ins(mount.path, why)]
            case GuardKind.BLANK:
                return [Mask(target, why, self._blank(mount.path), self._mode(mount.path))]

    def _view(self, folder: str, mounts: Sequence[GuardMount], why: str) -> Iterator[Step]:
        entries = dict(tree.children(self.root, folder))
        if len(entries) > MAX_IN_VIEW:
            cause = f"{folder} has over {MAX_IN_VIEW} entries, too many to compose a view of"
            raise TooLarge("folder_too_large", cause, "move some of them into a subfolder")
        replaced = {mount.path for mount in mounts if mount.alters_content}
        for path, is_dir in entries.items():
            if path in replaced and not is_dir:
                yield File(self._in_session(path), b"", why)
            elif (to := tree.read_link(self.root, path)) is not None:
                yield Link(self._in_session(path), to, why)
            elif (info := tree.status(self.root, path)) and (is_dir or stat.S_ISREG(info.st_mode)):
                yield self._bind(path, Access.READ, why)
        for path in sorted(replaced):
            beneath = [above for above in tree.ancestors(path) if above in entries]
            if tree.under(path, folder) and path not in entries and not beneath:
                yield File(self._in_session(path), b"", why)

    def _stand_ins(self, folder: str, why: str) -> Iterator[Step]:
        """Git would stage the removal of tracked files that it can't find."""
        for path in self.tracked:
            if tree.under(path, folder) and (info := tree.status(self.root, path)):
                if (to := tree.read_link(self.root, path)) is not None:
                    yield Link(self._in_session(path), to, why)
                elif stat.S_ISREG(info.st_mode):
                    yield File(self._in_session(path), self._blank(path), why, self._mode(path))

    def _blank(self, path: str) -> bytes:
        if path not in self.tracked or (info := tree.status(self.root, path)) is None:
            return nothing_for(path)
        size = self.tracked[path] or info.st_size
        if size > self._padding_left:
            return nothing_for(path)  # git lists it as modified, and still stages no change
        self._padding_left -= size
        return blank(path, size)

    def _mode(self, path: str) -> int:
        info = tree.status(self.root, path)
        return (
            0o555 if info and stat.S_ISREG(info.st_mode) and info.st_mode & stat.S_IXUSR else 0o444
        )

    def _bind(self, path: str, access: Access, why: str) -> Bind:
        handle = self.until.enter_context(closing(openat2(self.root, path, os.O_PATH)))
        return Bind(self._in_session(path), Opened.of(handle).source, access, why, self.mapped_from)

    def _in_session(self, path: str) -> str:
        return f"{self.target}/{path}"
