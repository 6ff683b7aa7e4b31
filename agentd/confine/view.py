"""Apply a plan's steps to a mount namespace. Nothing is decided here.

It takes two passes, because the host's files and the session's root are never both in reach:
`detach_sources` copies what is wanted of the host, and `View.apply` attaches it.
"""

import errno
import os
import stat
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import NamedTuple

from agentd.confine import plan
from agentd.confine.plan import Access, Owner, Step
from agentd.errors import Conflict, TooLarge, Unavailable
from agentd.kernel import mounts
from agentd.kernel.beneath import AT_FDCWD, RESOLVE_NO_SYMLINKS, closing, openat2
from agentd.kernel.mounts import MOUNT_ATTR_NODEV, MOUNT_ATTR_NOSUID, MOUNT_ATTR_RDONLY

INERT = MOUNT_ATTR_NOSUID | MOUNT_ATTR_NODEV
MAX_NAMES = 20_000

# A folder that every host has, and that is of no more use once the sources are detached.
_STAGING_POINT = "/dev"

_SPECIAL_OPTIONS = {
    "proc": {"hidepid": "ptraceable"},
    "devpts": {"ptmxmode": "0666", "mode": "0620", "max": "256"},
}


def detach_sources(steps: Sequence[Step], id_maps: Mapping[Owner, int]) -> dict[Step, int]:
    """A detached mount for each step that needs one. Call it in a fresh mount namespace."""
    mounts.stop_propagation()
    trees: dict[Step, int] = {}
    for step in steps:
        with _about(step):
            if isinstance(step, plan.Bind) and step.layers:
                trees[step] = _copy_on_write(step.source, step.layers)
            elif isinstance(step, plan.Bind):
                trees[step] = _detach_bind(step, id_maps)
            elif isinstance(step, plan.Device):
                trees[step] = _clone(step.source, MOUNT_ATTR_NOSUID | MOUNT_ATTR_RDONLY)
            elif isinstance(step, plan.Tmpfs) and step.lower:
                trees[step] = _overlay(step.lower)
    if made := [step for step in steps if isinstance(step, plan.Mask | plan.Redirect)]:
        with closing(stage()) as scratch:
            for number, step in enumerate(made):
                with closing(_make_replacement(scratch, str(number), step)) as file:
                    trees[step] = mounts.clone_tree(file)
                mounts.restrict(trees[step], MOUNT_ATTR_RDONLY)
    return trees


def _make_replacement(folder: int, name: str, step: plan.Mask | plan.Redirect) -> int:
    if isinstance(step, plan.Mask):
        return _write(folder, name, step.content, step.mode)
    os.symlink(step.to, name, dir_fd=folder)
    return openat2(folder, name, os.O_PATH | os.O_NOFOLLOW)


def stage() -> int:
    """A new tmpfs, attached: older kernels will neither mount on nor clone a detached one."""
    tree = mounts.create("tmpfs", INERT, mode="0755")
    with closing(os.open(_STAGING_POINT, os.O_PATH)) as mount_point:
        mounts.attach(tree, mount_point)
    return tree


def _detach_bind(step: plan.Bind, id_maps: Mapping[Owner, int]) -> int:
    tree = _clone(step.source, INERT if step.access is Access.WRITE else INERT | MOUNT_ATTR_RDONLY)
    if step.mapped_from:
        try:
            mounts.restrict(tree, mounts.MOUNT_ATTR_IDMAP, user_namespace=id_maps[step.mapped_from])
        except OSError as error:
            raise Unavailable(
                "cannot_id_map",
                f"the file system at or beneath {step.source.path} cannot be id-mapped "
                f"({error.strerror}); NFS, FUSE and overlayfs are the usual ones",
                "keep the folder on a local file system such as ext4, XFS or Btrfs",
            ) from error
    return tree


def _copy_on_write(lower: plan.Source, layers: plan.Source) -> int:
    with closing(_reopen(lower)) as below, closing(_reopen(layers)) as above:
        try:
            # Unless it is volatile, its unmounting syncs the whole file system of the layers.
            return _create_overlay(below, above, "volatile")
        except OSError as error:
            raise Unavailable(
                "cannot_overlay",
                f"cannot mount an overlay on {lower.path}: {error.strerror}",
                "load the overlay module, and keep the state folder on ext4, XFS or Btrfs",
            ) from error


def _create_overlay(lower: int, layers: int, *flags: str) -> int:
    return mounts.create(
        "overlay",
        INERT,
        *flags,
        *(["userxattr"] if os.geteuid() else []),
        lowerdir=f"/proc/self/fd/{lower}",
        upperdir=f"/proc/self/fd/{layers}/upper",
        workdir=f"/proc/self/fd/{layers}/work",
        metacopy="off",  # so that a file in `upper` is whole
    )


def _overlay(lower: plan.Source) -> int:
    """A new tmpfs over that folder. Where the host has overlayfs turned off, a copy of it."""
    with closing(_reopen(lower)) as below, closing(stage()) as scratch:
        for name in ("upper", "work"):
            os.mkdir(name, 0o755, dir_fd=scratch)
        try:
            tree = _create_overlay(below, scratch)
        except OSError:
            _copy_tree(f"/proc/self/fd/{below}", f"/proc/self/fd/{scratch}/upper")
            with closing(openat2(scratch, "upper", os.O_PATH)) as upper:
                tree = mounts.clone_tree(upper)
    mounts.detach(_STAGING_POINT)
    return tree


def _copy_tree(source: str, target: str) -> None:
    # shutil would bring the compression libraries into every init.
    for entry in os.scandir(source):
        copy = f"{target}/{entry.name}"
        if entry.is_symlink():
            os.symlink(os.readlink(entry), copy)
        elif entry.is_dir():
            os.mkdir(copy, 0o755)
            _copy_tree(entry.path, copy)
        else:
            with open(entry, "rb") as original, open(copy, "wb") as file:
                file.write(original.read())
            os.chmod(copy, entry.stat().st_mode)


def _clone(source: plan.Source, attributes: int) -> int:
    with closing(_reopen(source)) as ours:
        tree = mounts.clone_tree(ours)
    mounts.restrict(tree, attributes)
    return tree


def _reopen(source: plan.Source) -> int:
    # The descriptor belongs to the supervisor's mount namespace, from which nothing can be cloned.
    # So open the path again in our namespace, and check that it is the same file.
    ours = openat2(AT_FDCWD, source.path, os.O_PATH, resolve=RESOLVE_NO_SYMLINKS)
    if not os.path.sameopenfile(ours, source.descriptor):
        raise Conflict(
            "folder_changed", f"{source.path} was replaced during the start", "try again"
        )
    return ours


def _write(folder: int, name: str, content: bytes, mode: int) -> int:
    descriptor = openat2(folder, name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode)
    with open(descriptor, "wb") as file:
        file.write(content)
    return openat2(folder, name, os.O_PATH)


@contextmanager
def _about(step: Step) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        cause = "it is or lies beneath a link" if error.errno == errno.ELOOP else error.strerror
        raise Unavailable(
            "cannot_mount",
            f"cannot set up {step.target} ({step.why}): {cause}",
            "check that path; `agentctl policy` shows the whole plan",
        ) from error


class Attachment(NamedTuple):
    target: str
    mount_point: int
    """What was at the target before."""
    tree: int


class View:
    """A session's root, under construction. Things are only ever made in our own tmpfs."""

    def __init__(self, root: int, user: Owner, ours: int) -> None:
        self._root = root
        self._user = user
        self._our_devices = {os.fstat(ours).st_dev}
        self._to_seal: list[int] = []
        self._attached: list[Attachment] = []

    def resume_after(self, steps: Sequence[Step]) -> None:
        """Continue after steps that another process has applied, and has not sealed."""
        for step in steps:
            if isinstance(step, plan.Tmpfs):
                self._own(step, self._open(step.target))

    def apply(self, steps: Sequence[Step], trees: Mapping[Step, int]) -> None:
        for step in steps:
            with _about(step):
                self._apply(step, trees)

    def seal(self) -> None:
        for tree in self._to_seal:
            mounts.restrict(tree, MOUNT_ATTR_RDONLY, recursive=False)

    def clone_outermost(self) -> list[Attachment]:
        """Detached copies of the outermost mounts that were made here, with all that is in them."""
        outermost: dict[str, Attachment] = {}
        for made in self._attached:
            if not any(made.target.startswith(f"{outer}/") for outer in outermost):
                outermost[made.target] = outermost.get(made.target, made)._replace(tree=made.tree)
        return [made._replace(tree=mounts.clone_tree(made.tree)) for made in outermost.values()]

    def attach_all(self, attachments: Sequence[Attachment]) -> None:
        for target, before, tree in attachments:
            mount_point = self._open(target, os.O_NOFOLLOW)
            if not os.path.sameopenfile(mount_point, before):
                raise Conflict("folder_changed", f"{target} was replaced meanwhile", "try again")
            mounts.attach(tree, mount_point)

    def _apply(self, step: Step, trees: Mapping[Step, int]) -> None:
        match step:
            case plan.Bind() | plan.Device():
                self._attach(trees[step], step.target)
            case plan.Tmpfs(lower=None):
                self._tmpfs(step)
            case plan.Tmpfs():
                self._attach(trees[step], step.target)
                self._own(step, trees[step])
            case plan.Cgroup():
                filesystem = "cgroup" if step.controllers else "cgroup2"
                tree = mounts.create(filesystem, INERT | MOUNT_ATTR_RDONLY, *step.controllers)
                self._attach(tree, step.target)
            case plan.Special():
                attributes = MOUNT_ATTR_NOSUID | mounts.MOUNT_ATTR_NOEXEC
                options = _SPECIAL_OPTIONS[step.filesystem]
                self._attach(mounts.create(step.filesystem, attributes, **options), step.target)
            case plan.File() | plan.Link():
                with self._parent(step.target) as (parent, name):
                    try:
                        self._create(step, parent, name)
                    except FileExistsError:  # in a lower layer
                        os.unlink(name, dir_fd=parent)
                        self._create(step, parent, name)
            case plan.Names():
                self._names(step)
            case plan.Mask() | plan.Redirect():
                self._mask(step.target, trees[step])
            case plan.Guard():
                self._guard(step)
            case plan.Unmount():
                with self._parent(step.target) as (parent, name):
                    os.fchdir(parent)
                    mounts.detach(name)
                    (os.rmdir if os.path.isdir(name) else os.unlink)(name)

    def _open(self, path: str, flags: int = 0) -> int:
        return openat2(self._root, path.lstrip("/") or ".", os.O_PATH | flags)

    def _find(self, path: str, flags: int = 0) -> int | None:
        try:
            return self._open(path, flags)
        except (FileNotFoundError, NotADirectoryError):
            return None

    def _mount_point(self, path: str, *, folder: bool) -> int:
        if (found := self._find(path)) is not None:
            return found
        with self._parent(path) as (parent, name):
            if folder:
                os.mkdir(name, 0o555, dir_fd=parent)
            else:
                os.mknod(name, stat.S_IFREG, dir_fd=parent)
            return openat2(parent, name, os.O_PATH)

    @contextmanager
    def _parent(self, path: str) -> Iterator[tuple[int, str]]:
        """The folder in which to make `path`, provided that it is ours."""
        parent_path, name = os.path.split(path)
        with closing(self._mount_point(parent_path, folder=True)) as parent:
            if os.fstat(parent).st_dev not in self._our_devices:
                raise OSError(errno.ENOENT, "it does not exist, and is not ours to make")
            yield parent, name

    def _create(self, step: plan.File | plan.Link, parent: int, name: str) -> None:
        if isinstance(step, plan.Link):
            os.symlink(step.to, name, dir_fd=parent)
            return
        os.close(_write(parent, name, step.content, step.mode))
        if not step.mode & stat.S_IROTH:
            os.chown(name, self._user.uid, self._user.gid, dir_fd=parent)

    def _attach(self, tree: int, target: str) -> None:
        folder = stat.S_ISDIR(os.fstat(tree).st_mode)
        self._attach_at(tree, target, self._mount_point(target, folder=folder))

    def _attach_at(self, tree: int, target: str, mount_point: int) -> None:
        mounts.attach(tree, mount_point)
        self._attached.append(Attachment(target, mount_point, tree))

    def _tmpfs(self, step: plan.Tmpfs) -> None:
        options: dict[str, str | int] = {"mode": f"{step.mode:o}"}
        if step.size:
            options["size"] = step.size
        if step.access is Access.WRITE:
            options |= {"uid": self._user.uid, "gid": self._user.gid}
        tree = mounts.create("tmpfs", INERT, **options)
        self._attach(tree, step.target)
        self._own(step, tree)

    def _own(self, step: plan.Tmpfs, tree: int) -> None:
        self._our_devices.add(os.fstat(tree).st_dev)
        if step.access is not Access.WRITE:
            self._to_seal.append(tree)

    def _mask(self, target: str, file: int) -> None:
        if (mount_point := self._find(target, os.O_NOFOLLOW)) is None:
            return
        if stat.S_ISDIR(os.fstat(mount_point).st_mode):
            self._tmpfs(plan.Tmpfs(target, Access.LIST, "a mask"))
        else:
            self._attach_at(file, target, mount_point)

    def _guard(self, step: plan.Guard) -> None:
        if (mount_point := self._find(step.target, os.O_NOFOLLOW)) is None:
            return
        tree = mounts.clone_tree(mount_point)
        if step.access is not Access.WRITE:
            mounts.restrict(tree, MOUNT_ATTR_RDONLY)
        self._attach_at(tree, step.target, mount_point)

    def _names(self, step: plan.Names) -> None:
        self._tmpfs(plan.Tmpfs(step.target, Access.LIST, step.why))
        owner = os.fstat(step.source.descriptor).st_uid
        count = 0
        for path, folders, files, handle in os.fwalk(".", dir_fd=step.source.descriptor):
            info = os.fstat(handle)
            if info.st_uid != owner and not info.st_mode & stat.S_IROTH:
                folders.clear()  # somebody else's, and closed to the person who asked
                continue
            count += len(folders) + len(files)
            if count > MAX_NAMES:
                raise TooLarge(
                    "too_many_names",
                    f"{step.target} has over {MAX_NAMES} names, too many to list from there",
                    "list a smaller folder, or one outside /tmp",
                )
            with suppress(FileNotFoundError), closing(self._open(f"{step.target}/{path}")) as copy:
                for name in folders:
                    os.mkdir(name, 0o555, dir_fd=copy)
                for name in files:
                    os.mknod(name, stat.S_IFREG, dir_fd=copy)
