"""Where the paths in git's settings lead: `core.hooksPath`, includes and `core.worktree`."""

import os
import pwd
import re
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace

from agentd.kernel import paths
from agentd.kernel.beneath import path_of
from agentd.projects import git_config, tree
from agentd.projects.folders import within
from agentd.projects.git_config import Configs, Settings

MAX_NAMED = 100
MAX_LENGTH = 1000
HOOKS, WORK_TREE = "core.hookspath", "core.worktree"

_INCLUDE = re.compile(r"include\.path|includeif\..+\.path")


@dataclass(frozen=True)
class NamedPath:
    value: str
    """As the setting has it."""
    name: str | None = None
    """From the project's top, with a final `/` for hooks. None if it lies outside."""
    problem: str | None = None
    """Why it cannot be guarded, though it may lie inside."""
    is_plain: bool = False
    """Whether it means that name and no other, to every git and for every user."""


def named_by(
    configs: Configs, config: str, settings: Settings, work_tree: str | None
) -> Iterator[NamedPath]:
    """The hooks folders and includes of those settings of `config`, and of what they include."""
    top, seen = path_of(configs.root), set[NamedPath]()
    pending = [(config, settings)]
    for file, values in pending:
        for key, value in ((name, one) for name in values for one in dict.fromkeys(values[name])):
            if value in ("", "/dev/null") or not (key == HOOKS or _INCLUDE.fullmatch(key)):
                continue
            base = work_tree if key == HOOKS else os.path.dirname(os.path.join(top, file))
            configs.room_for_paths -= len(base or top) + len(value)
            if configs.room_for_paths < 0:
                yield NamedPath(value, problem="too many paths are named")
                return
            found = locate(configs.root, base, value)
            if found.name and key == HOOKS:
                found = replace(found, name=f"{found.name}/")
            if found in seen:
                continue
            seen.add(found)
            if len(seen) > MAX_NAMED:
                yield NamedPath(value, problem=f"over {MAX_NAMED} paths are named")
                return
            yield found
            if found.name and key != HOOKS:
                pending.append((found.name, configs.read(found.name)))


def work_tree(configs: Configs, config: str, settings: Settings) -> str | None:
    """On the host: where git runs that config's hooks. None for a submodule without a checkout."""
    top = path_of(configs.root)
    git_dir = os.path.dirname(config)
    if values := settings.get(WORK_TREE) or configs.read(f"{git_dir}/config").get(WORK_TREE):
        return os.path.join(top, git_dir, values[-1])
    if os.path.basename(os.path.dirname(git_dir)) == "worktrees":
        with suppress(OSError):
            back = os.fsdecode(tree.read(configs.root, f"{git_dir}/gitdir", git_config.MAX_BYTES))
            return os.path.dirname(os.path.join(top, git_dir, back.rstrip("\r\n")))
        return None
    return None if "/modules/" in git_dir else top


def locate(root: int, base: str | None, value: str) -> NamedPath:
    """Follow the path as the kernel does, as far as the first name that a session could replace."""
    top, path = path_of(root), _expanded(root, value)
    start = "/" if os.path.isabs(path) else base
    if start is None:
        return NamedPath(value)
    if not (start + path).isprintable() or len(start + path) > len(top) + MAX_LENGTH:
        return NamedPath(value, problem="that is too long, or has a character that cannot be shown")
    real, rest = paths.real(start), deque(part for part in path.split("/") if part not in ("", "."))
    while rest and (not within(real, top) or rest[0] in ("..", ".git")):
        real = paths.real(os.path.join(real, rest.popleft()))
    if not within(real, top):
        return NamedPath(value)
    if ".." in rest:
        return NamedPath(value, problem="a session could change where its `..` leads")
    written = os.path.join(real, *rest)
    name = os.path.relpath(written, top)
    where = tree.resolve(root, name)
    if not name.isprintable() or (where.path is None and within(paths.real(written), top)):
        return NamedPath(value, problem="that is the whole project, or lies behind an odd link")
    is_literal = path == value.strip() and written == os.path.normpath(os.path.join(start, path))
    return NamedPath(value, name, is_plain=is_literal and not where.links)


def _expanded(root: int, value: str) -> str:
    """`~` is the home of the folder's owner. Git's own prefix lies in no project."""
    path = value.removeprefix(":(optional)")
    if path.startswith("%(prefix)/"):
        return "/dev/null"
    if not path.startswith("~"):
        return path
    user, _, rest = path[1:].partition("/")
    with suppress(KeyError, ValueError):
        account = pwd.getpwnam(user) if user else pwd.getpwuid(os.fstat(root).st_uid)
        return f"{account.pw_dir}/{rest}"
    return "/dev/null"
