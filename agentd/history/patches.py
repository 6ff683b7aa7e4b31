"""All that was done in a checkout since some commit, as one patch."""

import os
from collections.abc import Collection, Mapping
from dataclasses import dataclass

from agentd.errors import Unavailable
from agentd.history.manifest import shown
from agentd.history.shell import output_of, records
from agentd.history.worktree_contents import Stage, nested_repositories
from agentd.history.worktrees import GIT, Repository, Worktree

MAX_SIZE = 64 * 2**20

_LINK = 0o120000
_DIFF = "--no-replace-objects", "diff-tree", "-r", "--find-renames", "--ignore-submodules=none"


@dataclass(frozen=True)
class Signature:
    """For the commit of what is not committed."""

    message: str
    name: str
    email: str


@dataclass(frozen=True)
class Patch:
    text: bytes
    files: int
    commit: str
    """It has the same changes. No ref leads to it."""
    ignored: list[str]
    """What is left out as git ignores it. Not caches, nor what the set-up made."""
    lacks: str | None
    """Other work that it does not hold."""


async def head(repository: Repository, worktree: Worktree) -> str | None:
    asked = "rev-parse", "--verify", "--quiet", "HEAD"
    found = await repository.shell.run(*GIT, "-C", repository.path(worktree), *asked)
    return found.output.decode().strip() or None


async def take(
    repository: Repository,
    worktree: Worktree,
    base: str,
    held: Mapping[str, tuple[bytes, int] | None],
    hidden: Collection[str],
    signature: Signature,
) -> Patch:
    """`held` has the content and mode that sessions see at those paths, or None for no file."""
    # Without its `.git`, git would go on to the project's, and take all files for deleted.
    if await repository.inside(worktree, "", "rev-parse", "--show-prefix") != b"\n":
        raise Unavailable("git_failed", "its .git has been removed", "")
    stage = await Stage.of(repository, worktree, [*held, *hidden])
    ignored = [shown(path) for path in await repository.ignored_work(worktree)]
    for path, file in held.items():
        if not await _stage(stage, path, file):
            ignored.append(shown(os.fsencode(path)))
    parent = await head(repository, worktree) or base
    commit = await stage.commit([parent], signature.message, signature.name, signature.email)
    diff = *GIT, "-C", stage.folder, *_DIFF, base, commit
    text = await output_of(stage.shell, *diff, "--patch", "--binary", most=MAX_SIZE)
    files = records(await output_of(stage.shell, *diff, "--name-only", "-z"))
    lacks = await _lacking(repository, worktree, hidden)
    if worktree.folder == ".":  # a clone, whose refs go with it
        others = "--exclude=refs/tags/*", "--all", "--not", base, commit, "--remotes"
        if await stage.git("rev-list", "-1", *others):
            lacks = lacks or "it has a stash, or commits on another branch that are not pushed"
    return Patch(text, len(files), commit, sorted(set(ignored)), lacks)


async def _stage(stage: Stage, path: str, file: tuple[bytes, int] | None) -> bool:
    """False if git ignores it."""
    if file is None:
        await stage.git("update-index", "--force-remove", "--", path)
        return True
    content, mode = file
    is_ignored = await stage.shell.run(*GIT, "-C", stage.folder, "check-ignore", "-q", f"./{path}")
    if not mode or is_ignored.status == 0:
        return False
    filters = "--no-filters" if mode == _LINK else f"--path={path}"
    blob = await stage.git("hash-object", "-w", "--stdin", filters, stdin=content)
    await stage.git("update-index", "--add", "--replace", "--cacheinfo", f"{mode:o}", blob, path)
    return True


async def _lacking(
    repository: Repository, worktree: Worktree, hidden: Collection[str]
) -> str | None:
    for nested in await nested_repositories(repository, worktree):
        return f"it holds another repository, {shown(os.fsencode(nested))}"
    for path in hidden:
        if await repository.has_changes_in(worktree, path):
            return f"{shown(os.fsencode(path))} has changed, and is hidden"
    return await repository.unsaved_in_submodules(worktree)
