"""The git worktrees that we made: the list of them, and the commands that make and remove one."""

import hashlib
import sqlite3
from dataclasses import astuple, dataclass

from agentd.errors import Conflict, Invalid
from agentd.history.manifest import shown
from agentd.history.shell import Outcome, Shell, records
from agentd.protocol.text import as_name

FOLDER = ".agentd-worktrees"
IGNORE = b"# agentd removes this folder with the last worktree in it.\n*\n"

# Hooks are for people and their sessions. And no setting may make an untracked file look clean.
_GIT = (
    *("git", "-c", "core.hooksPath=/dev/null", "-c", "core.fsmonitor=false"),
    *("-c", "status.showUntrackedFiles=normal"),
)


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

    async def add(self, worktree: Worktree) -> None:
        """A new branch starts at origin's of that name, or else at the project's HEAD.

        It is locked, or a session that cannot see it would have git prune it.
        """
        branch, theirs = worktree.branch, f"refs/remotes/origin/{worktree.branch}"
        where = [self._path(worktree), branch]
        if not await self.has_branch(branch):
            start = theirs if await self._holds("show-ref", "--verify", theirs) else "HEAD"
            where = ["--no-track", "-b", branch, self._path(worktree), start]
        if (outcome := await self._git("worktree", "add", "--quiet", "--lock", *where)).status:
            cause = f"git made no worktree for {branch}: {outcome.complaint}"
            remedy = "choose a branch that is not checked out; `git worktree list` shows those"
            raise Conflict("cannot_add_worktree", cause, remedy)

    async def forget(self, worktree: Worktree) -> None:
        """Of one whose folder is gone. `git worktree prune` would take other people's too."""
        await self._git("worktree", "unlock", self._path(worktree))
        await self._git("worktree", "remove", self._path(worktree))

    async def ignored(self, worktree: Worktree) -> bytes:
        options = "-z", "--others", "--ignored", "--directory", "--exclude-standard"
        return (await self._inside(worktree, "ls-files", *options)).output

    async def remove(self, worktree: Worktree, *, with_ignored: bool) -> str | None:
        """Remove it if it is clean and merged. Otherwise, say why not."""
        path, branch = self._path(worktree), f"refs/heads/{worktree.branch}"
        head = (await self._inside(worktree, "rev-parse", "HEAD")).output.decode().strip()
        tips = [head, *([branch] if await self.has_branch(worktree.branch) else [])]
        for tip in tips:
            if not await self._holds("merge-base", "--is-ancestor", tip, "HEAD"):
                return "it has commits that the project's own checkout has not merged"
        if not with_ignored:  # git would delete them unasked, and no checkpoint has them
            ignored = set(records(await self.ignored(worktree)))
            if new := ignored.difference(records(worktree.set_up or b"")):
                return f"its ignored files would be lost, such as {shown(min(new))}"
        await self._git("worktree", "unlock", path)
        if (outcome := await self._git("worktree", "remove", path)).status:
            await self._git("worktree", "lock", path)
            unclean = b"modified or untracked" in outcome.errors
            return "it has changes that are not committed" if unclean else outcome.complaint
        if worktree.made_branch:
            await self._git("branch", "--delete", worktree.branch)
        return None

    def _path(self, worktree: Worktree) -> str:
        return f"{self.top}/{worktree.folder}"

    async def _inside(self, worktree: Worktree, *arguments: str) -> Outcome:
        return await self.shell.run(*_GIT, "-C", self._path(worktree), *arguments)

    async def _holds(self, *arguments: str) -> bool:
        return (await self._git(*arguments)).status == 0

    async def _git(self, *arguments: str) -> Outcome:
        return await self.shell.run(*_GIT, f"--git-dir={self.git_dir}", *arguments)
