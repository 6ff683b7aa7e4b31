"""Which paths of a project a session may not change, and which it may not see."""

import errno
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice

from agentd.errors import Invalid, TooLarge
from agentd.kernel.beneath import path_of
from agentd.projects import git_config, tree
from agentd.protocol.text import one_line

MAX_PATHS = 100
MAX_GIT_FOLDERS = 500
MAX_SECRETS = 200
MAX_SEARCHED = 150_000

_INCLUDE = re.compile(r"include\.path|includeif\..+\.path")
_GITS_OWN = ("objects", "refs", "logs", "hooks", "lfs", "rr-cache", "worktrees")
_SECRETS = re.compile(r"\.env(\.(?!.*(example|sample|template|dist)$).+)?")
_NOT_SEARCHED = (".git", ".env", ".venv", "venv", "node_modules", "vendor", "__pycache__")
_SEARCH_DEPTH = 3
_COST_OF_A_FOLDER = 10


def checked(paths: Iterable[str]) -> tuple[str, ...]:
    """Paths as a person gave them, made normal. A final `/`, which means a folder, is kept."""
    normal = []
    for path in paths:
        clean = os.path.normpath(path)
        if not path.isprintable() or len(path) > 1000:
            cause = f"{path[:80]!r} is too long, or has a character that cannot be shown"
            raise Invalid("bad_path", cause, "name the folder that holds it")
        if os.path.isabs(clean) or clean == "." or ".." in path.split("/"):
            cause = f"{path!r} is not a path inside the project"
            raise Invalid("bad_path", cause, "write it from the project's top, as in docs/ or .env")
        normal.append(clean + "/" * path.endswith("/"))
    if len(normal) > MAX_PATHS:
        cause = f"{len(normal)} paths were named, and {MAX_PATHS} is the most"
        raise Invalid("bad_path", cause, "name the folders that hold them")
    return tuple(dict.fromkeys(normal))


def is_repository(root: int) -> bool:
    """An empty `.git` is none: it may be ours, and `git init` must be able to fill it."""
    info = tree.status(root, ".git")
    return info is not None and (
        not tree.is_folder(root, ".git") or bool(tree.children(root, ".git", most=1))
    )


def of_git(root: int, *, with_submodules: bool = True) -> Iterator[str]:
    """What git takes commands from. Whatever would have to be left out is a refusal."""
    real = tree.resolve(root, ".git").path
    if real is None or not tree.is_folder(root, real):
        yield ".git"  # a pointer to a repository elsewhere
        return
    for folder in (".git", *submodules(root, [f"{real}/modules"] * with_submodules)):
        yield from filter(str.isprintable, of_git_dir(folder))
    for worktree in filter(str.isprintable, git_folders(root, f"{real}/worktrees")):
        yield from (f"{worktree}/{name}" for name in ("config.worktree", "commondir", "gitdir"))
    for config in (f"{real}/config", f"{real}/config.worktree"):
        yield from named_by_config(root, config, _settings(root, config))


def named_by_config(root: int, config: str, settings: git_config.Settings) -> list[str]:
    """The hooks folders and included files in the project that those settings of `config` name."""
    top, found, pending = path_of(root), list[str](), [(config, settings)]
    for file, values in islice(pending, MAX_PATHS):
        for key, value in ((name, one) for name in values for one in values[name]):
            is_include = bool(_INCLUDE.fullmatch(key))
            if not (is_include or key == "core.hookspath") or value[:1] in ("", "~"):
                continue
            folder = os.path.dirname(file) if is_include else ""
            path = os.path.relpath(os.path.join(top, folder, value), top)
            with suppress(Invalid):  # it is not inside the project
                (path,) = checked([path if is_include else f"{path}/"])
                if path not in found:
                    found.append(path)
                    pending += [(path, _settings(root, path))] if is_include else []
    return found


def _settings(root: int, config: str) -> git_config.Settings:
    try:
        return git_config.read(root, tree.resolve(root, config).path or config)
    except OSError as error:
        if error.errno != errno.EFBIG:  # it is missing, or no session's git could read it either
            return {}
        cause = f"{config} is too large to find git's hooks through it: {error.strerror}"
        raise TooLarge("folder_too_large", cause, "shorten it outside agentd") from error


def of_git_dir(folder: str) -> list[str]:
    # commondir has no place in a main repository, but git would take hooks and config from there.
    return [f"{folder}/{name}" for name in ("hooks/", "config", "config.worktree", "commondir")]


def submodules(root: int, modules: Iterable[str]) -> list[str]:
    """The git folders beneath those folders, each of which is named `modules`.

    Sessions write here. So a git folder is known by what they cannot rename, its config or its
    hooks, and the search goes on beneath one, which may be a decoy above a real one.
    """
    found, folders = [], list(modules)
    for folder in folders:
        inner = git_folders(root, folder)
        if tree.status(root, f"{folder}/config") or f"{folder}/hooks" in inner:
            found.append(folder)
            inner = [
                path
                for path in inner
                if os.path.basename(path) not in _GITS_OWN or tree.status(root, f"{path}/config")
            ]
        folders += inner
        if len(found) > MAX_GIT_FOLDERS or len(folders) > 10 * MAX_GIT_FOLDERS:
            raise _too_many(folders[0])
    return found


def git_folders(root: int, folder: str) -> list[str]:
    """The folders in one of git's, all of them or a refusal."""
    entries = tree.children(root, folder, most=MAX_GIT_FOLDERS + 1)
    if len(entries) > MAX_GIT_FOLDERS:
        raise _too_many(folder)
    return [path for path, is_dir in entries if is_dir]


def _too_many(folder: str) -> TooLarge:
    cause = f"{one_line(folder)} has too many entries to guard git's config and hooks in them"
    remedy = "remove those that are unused; the owner can also use --unprotect .git/modules/"
    return TooLarge("folder_too_large", cause, remedy)


def is_secrets_file(path: str) -> bool:
    return _SECRETS.fullmatch(os.path.basename(path)) is not None


def secrets_files(root: int) -> list[str]:
    """`.env` and its kin, such as `.env.local` and `apps/web/.env`, down to three folders deep."""
    found, folders, room = set(), [""], MAX_SEARCHED
    for folder in folders:
        entries = tree.children(root, folder, most=room)
        if (room := room - len(entries) - _COST_OF_A_FOLDER) <= 0:
            cause = "the project's top folders hold too much to search them for .env files"
            raise TooLarge("too_many_secrets", cause, "have its owner share a smaller folder")
        for path, is_dir in entries:
            if not is_dir and is_secrets_file(path):
                found.add(path)
            elif is_dir and _is_worth_searching(path):
                folders.append(path)
    if len(found) > MAX_SECRETS:
        cause = f"the project has over {MAX_SECRETS} .env files, too many to hide from a reader"
        raise TooLarge("too_many_secrets", cause, "have its owner remove some")
    return sorted(found)


def _is_worth_searching(folder: str) -> bool:
    return os.path.basename(folder) not in _NOT_SEARCHED and folder.count("/") < _SEARCH_DEPTH
