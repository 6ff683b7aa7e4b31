"""What a new worktree gets beyond the checkout, and what is kept of one that is discarded."""

import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from agentd.errors import Unavailable
from agentd.history.manifest import under_any
from agentd.history.shell import Shell, as_input, output_of, records
from agentd.history.worktrees import FOLDER, GIT, Repository, Worktree, excluding

INCLUDE = ".worktreeinclude"
DISCARDED = "refs/discarded"

_MAX_NESTING = 8


async def copy_included(
    repository: Repository, worktree: Worktree, hidden: Collection[str]
) -> None:
    """The ignored files that INCLUDE names. The shell must have the project's own files in view."""
    shell, top = repository.shell, repository.top
    git = *GIT, "-C", top, f"--git-dir={repository.git_dir}", f"--work-tree={top}"
    untracked = "ls-files", "-z", "--others", "--ignored", f"--exclude-from={INCLUDE}"
    named = records(await output_of(shell, *git, *untracked, "--", *excluding([FOLDER])))
    # A name that ends in a slash is another repository's.
    files = [
        b"./" + n for n in named if not (n.endswith(b"/") or under_any(os.fsdecode(n), hidden))
    ]
    ignored = await shell.run(*git, "check-ignore", "-z", "--stdin", stdin=as_input(files))
    if ignored.status > 1:
        raise Unavailable("git_failed", ignored.complaint, f"check {INCLUDE}")
    # What the branch has checked out stays.
    script = 'for f; do [ -e "$0/$f" ] || [ -L "$0/$f" ] || printf "%s\\0" "$f"; done'
    target, each = repository.path(worktree), ("env", "-C", top, "xargs", "-0r")
    new = await output_of(shell, *each, "sh", "-c", script, target, stdin=ignored.output)
    copy = "cp", "-P", "--preserve=mode,timestamps", "--parents", "-t", target
    await output_of(shell, *each, *copy, stdin=new)


async def clone_submodules(repository: Repository, worktree: Worktree) -> list[str]:
    """Those that the project's own checkout has, from its copies. Returns what went wrong."""
    problems, pending = [], [("", repository.git_dir, 0)]
    for prefix, git_dir, depth in pending:
        modules = f"{repository.path(worktree)}/{prefix}.gitmodules"
        for key, path in await _settings(repository, modules, r"^submodule\..*\.path$"):
            name = key.removeprefix("submodule.").removesuffix(".path")
            source = f"{git_dir}/modules/{name}"
            is_odd = ".." in (*name.split("/"), *path.split("/")) or depth > _MAX_NESTING
            if is_odd or not await repository.is_git_dir(source):
                continue
            try:
                if await _clone(repository, worktree, prefix, name, path, source):
                    pending.append((f"{prefix}{path}/", source, depth + 1))
            except Unavailable as error:
                problems.append(
                    f"the submodule {prefix}{path} is not checked out ({error.cause}):"
                    " run `git submodule update --init` in the session"
                )
    return problems


async def _clone(
    repository: Repository, worktree: Worktree, prefix: str, name: str, path: str, source: str
) -> bool:
    """Afterwards it looks like a clone of the source's own origin. False if git passed it over."""
    local = {"GIT_CONFIG_COUNT": "1", "GIT_CONFIG_KEY_0": f"submodule.{name}.url"}
    local |= {"GIT_CONFIG_VALUE_0": source, "GIT_ALLOW_PROTOCOL": "file"}
    parent, inner = f"{repository.path(worktree)}/{prefix}", f"{prefix}{path}/"
    update = "--literal-pathspecs", "submodule", "update", "--quiet", "--checkout", "--", path
    outcome = await repository.shell.run(*GIT, "-C", parent, *update, env=local)
    if is_cloned := await repository.is_git_dir(f"{parent}{path}/.git"):
        remotes = "+refs/remotes/origin/*:refs/remotes/origin/*"
        fetch = "fetch", "--quiet", "--prune", "--no-recurse-submodules", source, remotes
        await repository.inside(worktree, inner, *fetch)
        addresses = r"^(remote\.origin\.url|submodule\..*\.(url|active))$"
        for key, value in await _settings(repository, f"{source}/config", addresses):
            await repository.inside(worktree, inner, "config", "--", key, value)
    if outcome.status:
        raise Unavailable("git_failed", outcome.complaint, "")
    return is_cloned


async def _settings(repository: Repository, file: str, pattern: str) -> list[tuple[str, str]]:
    listed = await repository.git("config", "-z", "--file", file, "--get-regexp", pattern)
    entries = (os.fsdecode(entry).partition("\n") for entry in records(listed.output))
    return [(key, value) for key, _, value in entries]


async def nested_repositories(repository: Repository, worktree: Worktree) -> list[str]:
    """Those that are not submodules. A commit would hold only their names."""
    untracked = await repository.inside(worktree, "", "ls-files", "-zo", "--exclude-standard")
    return [os.fsdecode(name) for name in records(untracked) if name.endswith(b"/")]


@dataclass(frozen=True)
class Stage:
    """A copy of a worktree's index, to which all its changes have been added."""

    shell: Shell
    folder: str

    @classmethod
    async def of(
        cls, repository: Repository, worktree: Worktree, left_out: Collection[str]
    ) -> "Stage":
        stage = cls(repository.shell, repository.path(worktree))
        git_dir = await repository.inside(worktree, "", "rev-parse", "--absolute-git-dir")
        await output_of(
            stage.shell, "cp", "-p", "--", f"{os.fsdecode(git_dir[:-1])}/index", stage._index
        )
        nested = (name.rstrip("/") for name in await nested_repositories(repository, worktree))
        await stage.git("add", "--all", "--", *excluding([*left_out, *nested]))
        return stage

    @property
    def _index(self) -> str:
        return f"{self.shell.scratch}/index"

    async def git(self, *arguments: str, stdin: bytes = b"", env: Mapping[str, str] = {}) -> str:
        env = {"GIT_INDEX_FILE": self._index, **env}
        said = await output_of(
            self.shell, *GIT, "-C", self.folder, *arguments, stdin=stdin, env=env
        )
        return os.fsdecode(said).strip()

    async def commit(self, parents: Sequence[str], message: str, name: str, email: str) -> str:
        """No ref moves. If nothing differs from the only parent, that is the commit."""
        tree = await self.git("write-tree")
        if len(parents) == 1 and tree == await self.git("rev-parse", f"{parents[0]}^{{tree}}"):
            return parents[0]
        who = {
            f"GIT_{role}_{what}": value
            for role in ("AUTHOR", "COMMITTER")
            for what, value in (("NAME", name), ("EMAIL", email))
        }
        after = [argument for parent in parents for argument in ("-p", parent)]
        return await self.git("commit-tree", "--no-gpg-sign", *after, "-m", message, tree, env=who)


async def save(repository: Repository, worktree: Worktree, left_out: Collection[str]) -> str:
    """Give its commits and its uncommitted changes a ref, which is returned."""
    stage, tips = await Stage.of(repository, worktree, left_out), await repository.tips(worktree)
    commit = await stage.commit(tips, f"Uncommitted work of {worktree.branch}", "agentd", "")
    ref = f"{DISCARDED}/{commit[:12]}/{worktree.branch}"
    await stage.git("update-ref", ref, commit)
    return ref
