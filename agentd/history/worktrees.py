"""The git worktrees that we made: the list of them, and the commands that make and remove one."""

import hashlib
import os
import sqlite3
from collections.abc import Collection
from dataclasses import astuple, dataclass

from agentd.errors import Conflict, Invalid, Unavailable
from agentd.history.manifest import shown
from agentd.history.shell import Outcome, Shell, as_input, output_of, records
from agentd.protocol.text import as_name

FOLDER = ".agentd-worktrees"
IGNORE = b"# agentd removes this folder with the last worktree in it.\n*\n"

# Hooks are for people and their sessions. Relative paths would need an extension in the
# repository's config, which is read-only here, and would lock out every git before 2.48.
_GIT = (
    *("git", "-c", "core.hooksPath=/dev/null", "-c", "core.fsmonitor=false"),
    *("-c", "worktree.useRelativePaths=false"),
)
# Spelled out, so that no setting can make a change look clean.
_CHANGES = "status", "--porcelain", "--untracked-files=normal", "--ignore-submodules=none"
_GITLINK = b"160000 "
_IGNORED = "ls-files", "-z", "--others", "--ignored", "--directory", "--exclude-standard"


@dataclass(frozen=True)
class Worktree:
    project: int
    branch: str
    folder: str
    made_branch: bool
    set_up: bytes | None = None
    """The ignored paths that the set-up command left. None until it has succeeded."""


class Worktrees:
    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database

    def of(self, project: int) -> list[Worktree]:
        query = "SELECT * FROM worktrees WHERE project = ? ORDER BY branch"
        return [Worktree(*row) for row in self._database.execute(query, (project,))]

    def find(self, project: int, branch: str) -> Worktree | None:
        return next((each for each in self.of(project) if each.branch == branch), None)

    def save(self, worktree: Worktree) -> None:
        self._change("INSERT OR REPLACE INTO worktrees VALUES (?, ?, ?, ?, ?)", *astuple(worktree))

    def drop(self, worktree: Worktree) -> None:
        statement = "DELETE FROM worktrees WHERE project = ? AND branch = ?"
        self._change(statement, worktree.project, worktree.branch)

    def setup(self, project: int) -> str | None:
        query = "SELECT command FROM worktree_setups WHERE project = ?"
        return next((command for (command,) in self._database.execute(query, (project,))), None)

    def set_setup(self, project: int, command: str | None) -> None:
        if command:
            self._change("INSERT OR REPLACE INTO worktree_setups VALUES (?, ?)", project, command)
        else:
            self._change("DELETE FROM worktree_setups WHERE project = ?", project)

    def _change(self, statement: str, *values: object) -> None:
        with self._database:
            self._database.execute(statement, values)


def folder_for(branch: str) -> str:
    """`fix/a` and `fix-a` must not meet."""
    name = as_name(branch)
    suffix = "" if name == branch else "-" + hashlib.sha256(branch.encode()).hexdigest()[:6]
    return f"{FOLDER}/{name}{suffix}"


@dataclass(frozen=True)
class Repository:
    """The shell has the git folder and the worktree in view, and not the project's own files."""

    shell: Shell
    top: str
    git_dir: str

    async def check(self, branch: str) -> None:
        if (head := await self._git("rev-parse", "--verify", "HEAD")).status:
            cause = f"the project is not a git repository with a commit ({head.complaint})"
            raise Conflict("no_repository", cause, "run `git init` there, and commit something")
        well_formed = await self._holds("check-ref-format", f"refs/heads/{branch}")
        if not well_formed or branch.startswith("-") or branch in ("HEAD", "@"):
            cause = f"{branch[:80]!r} cannot be the name of a branch"
            raise Invalid("bad_branch", cause, "choose one like fix/login")

    async def has_branch(self, branch: str) -> bool:
        return await self._holds("show-ref", "--verify", f"refs/heads/{branch}")

    async def add(self, worktree: Worktree, commit: str | None) -> None:
        """A new branch starts at that commit, at origin's of that name, or else at HEAD.

        It is locked, or a session that cannot see it would have git prune it.
        """
        branch, theirs = worktree.branch, f"refs/remotes/origin/{worktree.branch}"
        where = [self._path(worktree), branch]
        if is_new := not await self.has_branch(branch):
            start = theirs if await self._holds("show-ref", "--verify", theirs) else "HEAD"
            where = ["--no-track", "-b", branch, self._path(worktree), commit or start]
        if (outcome := await self._git("worktree", "add", "--quiet", "--lock", *where)).status:
            if is_new:
                await self._git("update-ref", "-d", f"refs/heads/{branch}")
            cause = f"git made no worktree for {branch}: {outcome.complaint}"
            raise Conflict("cannot_add_worktree", cause, _remedy(outcome, branch))

    async def forget(self, worktree: Worktree) -> None:
        """Of one whose folder is gone. `git worktree prune` would take other people's too."""
        await self._git("worktree", "unlock", self._path(worktree))
        await self._git("worktree", "remove", self._path(worktree))

    async def ignored(self, worktree: Worktree) -> bytes:
        """The ignored paths in it and in its submodules, each ended by a NUL."""
        found = []
        for prefix in await self._checkouts(worktree):
            listed = await self._inside(worktree, prefix, *_IGNORED)
            found += [os.fsencode(prefix) + path for path in records(listed)]
        return as_input(found)

    async def committed(self, worktree: Worktree, path: str) -> tuple[bytes, int] | None:
        """The content and git's mode of a file in the worktree's HEAD. May raise Unavailable."""
        listed = await self._inside(worktree, "", "ls-tree", "HEAD", "--", f":(literal){path}")
        if not listed:
            return None
        content = await self._inside(worktree, "", "cat-file", "--filters", f"HEAD:{path}")
        return content, int(listed.split()[0], 8)

    async def was_committed(self, worktree: Worktree, path: str) -> bool:
        """Whether the file, as it is now, is in HEAD's history. May raise Unavailable."""
        name = (await self._inside(worktree, "", "hash-object", "--", path)).decode().strip()
        search = "log", "-1", "-m", "--format=%H", f"--find-object={name}"
        return bool(await self._inside(worktree, "", *search, "HEAD", "--", f":(literal){path}"))

    async def remove(
        self, worktree: Worktree, stale: Collection[str] = (), *, with_ignored: bool
    ) -> str | None:
        """Remove it if nothing in it would be lost. Otherwise, say why not.

        The `stale` files differ from HEAD only because a committed change to them is held.
        """
        try:
            if reason := await self._reason_to_keep(worktree, stale, with_ignored):
                return reason
        except Unavailable as error:
            return f"git could not check it ({error.cause})"
        # Once for our lock, and once because git refuses any worktree that has a submodule.
        outcome = await self._git("worktree", "remove", "--force", "--force", self._path(worktree))
        if outcome.status:
            return outcome.complaint
        if worktree.made_branch:
            await self._git("branch", "--delete", worktree.branch)
        return None

    async def _reason_to_keep(
        self, worktree: Worktree, stale: Collection[str], with_ignored: bool
    ) -> str | None:
        tips = [(await self._inside(worktree, "", "rev-parse", "HEAD")).decode().strip()]
        if await self.has_branch(worktree.branch):
            tips.append(f"refs/heads/{worktree.branch}")
        for tip in tips:
            if not await self._holds("merge-base", "--is-ancestor", tip, "HEAD"):
                return "it has commits that the project's own checkout has not merged"
        checkouts = await self._checkouts(worktree)
        for prefix in checkouts:
            excluded = [f":(exclude,literal){path}" for path in stale if not prefix]
            if await self._inside(worktree, prefix, *_CHANGES, "--", *excluded):
                return "it has changes that are not committed"
        for git_dir in await self._submodule_git_dirs(worktree, checkouts):
            if await self._has_unpushed_commits(git_dir):
                name = shown(os.fsencode(os.path.basename(git_dir.removesuffix("/.git"))))
                return f"its submodule {name} has commits that are not pushed"
        if not with_ignored:  # git would delete them unasked, and no checkpoint has them
            ignored = set(records(await self.ignored(worktree)))
            if new := ignored.difference(records(worktree.set_up or b"")):
                return f"its ignored files would be lost, such as {shown(min(new))}"
        return None

    async def _checkouts(self, worktree: Worktree) -> list[str]:
        """The prefix of the worktree's own paths, which is empty, and that of each submodule's."""
        prefixes = [""]
        for prefix in prefixes:
            for entry in records(await self._inside(worktree, prefix, "ls-files", "-z", "--stage")):
                if entry.startswith(_GITLINK):
                    inner = prefix + os.fsdecode(entry.partition(b"\t")[2]) + "/"
                    if await self._is_git_dir(f"{self._path(worktree)}/{inner}.git"):
                        prefixes.append(inner)
        return prefixes

    async def _submodule_git_dirs(self, worktree: Worktree, checkouts: list[str]) -> list[str]:
        """They go with the worktree, those of submodules that are no longer checked out too."""
        own, *checked_out = [
            os.fsdecode(await self._inside(worktree, prefix, "rev-parse", "--absolute-git-dir"))[
                :-1
            ]
            for prefix in checkouts
        ]
        heads = await self.shell.run("find", f"{own}/modules", "-name", "HEAD", "-print0")
        folders = [os.path.dirname(os.fsdecode(head)) for head in records(heads.output)]
        return sorted({*checked_out, *[each for each in folders if await self._is_git_dir(each)]})

    async def _has_unpushed_commits(self, git_dir: str) -> bool:
        """A fetched tag may be on no remote branch too, but nobody has worked on its commit."""
        rev_list = *_GIT, f"--git-dir={git_dir}", "--work-tree=/", "rev-list"
        unpushed = await output_of(self.shell, *rev_list, "--all", "--not", "--remotes")
        worked_on = await output_of(
            self.shell, *rev_list, "--no-walk", "--reflog", "--exclude=refs/tags/*", "--all"
        )
        return not set(unpushed.split()).isdisjoint(worked_on.split())

    async def _is_git_dir(self, path: str) -> bool:
        return await self._holds("rev-parse", "--resolve-git-dir", path)

    def _path(self, worktree: Worktree) -> str:
        return f"{self.top}/{worktree.folder}"

    async def _inside(self, worktree: Worktree, prefix: str, *arguments: str) -> bytes:
        folder = f"{self._path(worktree)}/{prefix}"
        return await output_of(self.shell, *_GIT, "-C", folder, *arguments)

    async def _holds(self, *arguments: str) -> bool:
        return (await self._git(*arguments)).status == 0

    async def _git(self, *arguments: str) -> Outcome:
        return await self.shell.run(*_GIT, f"--git-dir={self.git_dir}", *arguments)


def _remedy(failed_add: Outcome, branch: str) -> str:
    if b"is already " in failed_add.errors:
        return "choose a branch that is not checked out; `git worktree list` shows those"
    if b"smudge filter lfs failed" in failed_add.errors:
        return (
            f"the checkout has no network, so fetch the files of {branch} first with "
            "`git lfs fetch REMOTE BRANCH`"
        )
    return "try `git worktree add` in the project to see all that git says"
