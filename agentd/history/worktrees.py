"""The git worktrees that we made: the list of them, and the commands that make and remove one."""

import hashlib
import os
import re
import sqlite3
from collections.abc import Collection, Iterable
from dataclasses import astuple, dataclass

from agentd.errors import Conflict, Invalid
from agentd.history.limits import MARKS_REBUILDABLE, REBUILDABLE
from agentd.history.manifest import shown
from agentd.history.shell import Outcome, Shell, as_input, output_of, records
from agentd.protocol.text import as_name

FOLDER = ".agentd-worktrees"
IGNORE = b"# agentd removes this folder with the last worktree in it.\n*\n"

# Hooks are for people and their sessions. Relative paths would need an extension in the
# repository's config, which is read-only here, and would lock out every git before 2.48.
GIT = (
    *("git", "-c", "core.hooksPath=/dev/null", "-c", "core.fsmonitor=false"),
    *("-c", "worktree.useRelativePaths=false"),
)
# Spelled out, so that no setting can make a change look clean.
_CHANGES = "status", "--porcelain", "--untracked-files=normal", "--ignore-submodules=none"
_LEFT_BY_TOOLS = re.compile(rb"\.(coverage|eslintcache|DS_Store|pyc|o|tsbuildinfo|egg-info/)\Z")
_GITLINK = b"160000 "
_IGNORED = "ls-files", "-z", "--others", "--ignored", "--directory", "--exclude-standard"


@dataclass(frozen=True)
class Worktree:
    project: int
    branch: str
    folder: str
    made_branch: bool
    set_up: bytes | None = None
    """The ignored paths that were copied in, or that the set-up command left. None until then."""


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


def of_attempt(job: str, attempt: int) -> str:
    """The name of a job's own worktree, which stands in place of a branch's."""
    return f"job-{job}-{attempt}"


def is_of_attempt(name: str) -> bool:
    """Such a worktree has a detached HEAD, and only its job removes it unasked."""
    return bool(re.fullmatch(r"job-[0-9a-f]{12}-[0-9]+", name))


@dataclass(frozen=True)
class Repository:
    """The shell has the git folder and the worktree in view, and not the project's own files."""

    shell: Shell
    top: str
    git_dir: str

    async def check(self, branch: str) -> None:
        if (head := await self.git("rev-parse", "--verify", "HEAD")).status:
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
        where = [self.path(worktree), branch]
        is_new = worktree.made_branch
        if is_of_attempt(branch):
            where = ["--detach", self.path(worktree), commit or "HEAD"]
        elif is_new:
            start = theirs if await self._holds("show-ref", "--verify", theirs) else "HEAD"
            where = ["--no-track", "-b", branch, self.path(worktree), commit or start]
        if (outcome := await self.git("worktree", "add", "--quiet", "--lock", *where)).status:
            if is_new:
                await self.git("update-ref", "-d", f"refs/heads/{branch}")
            cause = f"git made no worktree for {branch}: {outcome.complaint}"
            raise Conflict("cannot_add_worktree", cause, _remedy(outcome, branch))

    async def forget(self, worktree: Worktree) -> None:
        """Of one whose folder is gone. `git worktree prune` would take other people's too."""
        await self.git("worktree", "unlock", self.path(worktree))
        await self.git("worktree", "remove", self.path(worktree))

    async def ignored(self, worktree: Worktree) -> bytes:
        """The ignored paths in it and in its submodules, each ended by a NUL."""
        found = []
        for prefix in await self._checkouts(worktree):
            listed = await self.inside(worktree, prefix, *_IGNORED)
            found += [os.fsencode(prefix) + path for path in records(listed)]
        return as_input(found)

    async def committed(self, worktree: Worktree, path: str) -> tuple[bytes, int] | None:
        """The content and git's mode of a file in the worktree's HEAD. May raise Unavailable."""
        listed = await self.inside(worktree, "", "ls-tree", "HEAD", "--", f":(literal){path}")
        if not listed:
            return None
        content = await self.inside(worktree, "", "cat-file", "--filters", f"HEAD:{path}")
        return content, int(listed.split()[0], 8)

    async def was_committed(self, worktree: Worktree, path: str) -> bool:
        """Whether the file, as it is now, is in HEAD's history. May raise Unavailable."""
        name = (await self.inside(worktree, "", "hash-object", "--", path)).decode().strip()
        search = "log", "-1", "-m", "--format=%H", f"--find-object={name}"
        return bool(await self.inside(worktree, "", *search, "HEAD", "--", f":(literal){path}"))

    async def remove(self, worktree: Worktree) -> str | None:
        """Whatever is in it. Returns git's complaint, if it stays."""
        # Once for our lock, and once because git refuses any worktree that has a submodule.
        outcome = await self.git("worktree", "remove", "--force", "--force", self.path(worktree))
        if outcome.status:
            return outcome.complaint
        if worktree.made_branch:
            await self.git("branch", "--delete", "--force", worktree.branch)
        return None

    async def delete(self, worktree: Worktree) -> None:
        """A job's, which git may have been killed in the middle of making or removing."""
        asked = "rev-parse", "--git-common-dir"
        common = await output_of(self.shell, *GIT, f"--git-dir={self.git_dir}", *asked)
        all_of_them = f"{os.fsdecode(common[:-1])}/worktrees"
        folders = self.path(worktree), f"{all_of_them}/{os.path.basename(worktree.folder)}"
        if (await self.shell.run("rm", "-rf", "--", *folders)).status:  # Go's are read-only
            await self.shell.run(
                "find", *folders, "-type", "d", "-exec", "chmod", "u+rwx", "{}", ";"
            )
            await output_of(self.shell, "rm", "-rf", "--", *folders)
        await self.shell.run("rmdir", "--", all_of_them)

    async def tips(self, worktree: Worktree) -> list[str]:
        """The commit that it has checked out, and its branch's if that is another."""
        names = ["HEAD"]
        if await self.has_branch(worktree.branch):
            names.append(f"refs/heads/{worktree.branch}")
        listed = await self.inside(worktree, "", "rev-parse", *names)
        return list(dict.fromkeys(listed.decode().split()))

    async def ahead(self, worktree: Worktree) -> int:
        """How many of its commits the project's own checkout has not merged."""
        count = "rev-list", "--count", *await self.tips(worktree), "^HEAD", "--"
        return int(await output_of(self.shell, *GIT, f"--git-dir={self.git_dir}", *count))

    async def is_dirty(self, worktree: Worktree, stale: Collection[str], prefix: str = "") -> bool:
        """The `stale` files differ from HEAD only because a committed change to them is held."""
        return bool(await self.inside(worktree, prefix, *_CHANGES, "--", *excluding(stale)))

    async def has_changes_in(self, worktree: Worktree, path: str) -> bool:
        return bool(await self.inside(worktree, "", *_CHANGES, "--", f":(literal){path}"))

    async def unsaved_in_submodules(self, worktree: Worktree) -> str | None:
        checkouts = await self._checkouts(worktree)
        for prefix in checkouts[1:]:
            if await self.is_dirty(worktree, (), prefix):
                name = shown(os.fsencode(prefix[:-1]))
                return f"its submodule {name} has changes that are not committed"
        for git_dir in await self._submodule_git_dirs(worktree, checkouts):
            if await self._has_unpushed_commits(git_dir):
                name = shown(os.fsencode(os.path.basename(git_dir.removesuffix("/.git"))))
                return f"its submodule {name} has commits that are not pushed"
        return None

    async def finish_setup(self, worktree: Worktree) -> bytes:
        """Returns its `set_up`. The time of its `.git` file says when that was."""
        await self.shell.run("touch", "-ch", f"{self.path(worktree)}/.git")
        return await self.ignored(worktree)

    async def unsaved_ignored(self, worktree: Worktree) -> str | None:
        """Git would delete them unasked."""
        lost = await self.ignored_work(worktree)
        return f"its ignored files would be lost, such as {shown(min(lost))}" if lost else None

    async def ignored_work(self, worktree: Worktree) -> set[bytes]:
        """The ignored paths, but for caches and what the set-up left."""
        ignored = await self._outside_caches(worktree, records(await self.ignored(worktree)))
        set_up = ignored.intersection(records(worktree.set_up or b""))
        edited = await self._find(worktree, set_up, "-type f -newer .git")
        return (ignored - set_up) | await self._outside_caches(worktree, edited)

    async def _outside_caches(self, worktree: Worktree, paths: list[bytes]) -> set[bytes]:
        paths = [path for path in paths if not _LEFT_BY_TOOLS.search(path)]
        if not (folders := {above for path in paths for above in _folders_of(path)}):
            return set(paths)
        tracked = await self.inside(worktree, "", "ls-files", "-z", "--recurse-submodules")
        folders -= {above for path in records(tracked) for above in _folders_of(path)}
        marks = (folder + os.fsencode(mark) for folder in folders for mark in MARKS_REBUILDABLE)
        marked = await self._find(worktree, marks, "-maxdepth 0")
        caches = {os.path.dirname(mark) + b"/" for mark in marked}
        caches |= {f for f in folders if os.fsdecode(f).split("/")[-2] in REBUILDABLE}
        return {path for path in paths if caches.isdisjoint(_folders_of(path))}

    async def _find(self, worktree: Worktree, paths: Iterable[bytes], tests: str) -> list[bytes]:
        """What find(1) lists at and beneath those of the paths that exist."""
        find = "sh", "-c", f'find "$@" {tests} -print0', "find"
        listed = as_input([b"./" + path for path in paths])
        found = await self.shell.run(
            "env", "-C", self.path(worktree), "xargs", "-0r", *find, stdin=listed
        )
        return [path[2:] for path in records(found.output)]

    async def _checkouts(self, worktree: Worktree) -> list[str]:
        """The prefix of the worktree's own paths, which is empty, and that of each submodule's."""
        prefixes = [""]
        for prefix in prefixes:
            for entry in records(await self.inside(worktree, prefix, "ls-files", "-z", "--stage")):
                if entry.startswith(_GITLINK):
                    inner = prefix + os.fsdecode(entry.partition(b"\t")[2]) + "/"
                    if await self.is_git_dir(f"{self.path(worktree)}/{inner}.git"):
                        prefixes.append(inner)
        return prefixes

    async def _submodule_git_dirs(self, worktree: Worktree, checkouts: list[str]) -> list[str]:
        """They go with the worktree, those of submodules that are no longer checked out too."""
        own, *checked_out = [
            os.fsdecode(await self.inside(worktree, prefix, "rev-parse", "--absolute-git-dir"))[:-1]
            for prefix in checkouts
        ]
        heads = await self.shell.run("find", f"{own}/modules", "-name", "HEAD", "-print0")
        folders = [os.path.dirname(os.fsdecode(head)) for head in records(heads.output)]
        return sorted({*checked_out, *[each for each in folders if await self.is_git_dir(each)]})

    async def _has_unpushed_commits(self, git_dir: str) -> bool:
        """A fetched tag may be on no remote branch too, but nobody has worked on its commit."""
        rev_list = *GIT, f"--git-dir={git_dir}", "--work-tree=/", "rev-list"
        unpushed = await output_of(self.shell, *rev_list, "--all", "--not", "--remotes")
        worked_on = await output_of(
            self.shell, *rev_list, "--no-walk", "--reflog", "--exclude=refs/tags/*", "--all"
        )
        return not set(unpushed.split()).isdisjoint(worked_on.split())

    async def is_git_dir(self, path: str) -> bool:
        return await self._holds("rev-parse", "--resolve-git-dir", path)

    def path(self, worktree: Worktree) -> str:
        return f"{self.top}/{worktree.folder}"

    async def inside(self, worktree: Worktree, prefix: str, *arguments: str) -> bytes:
        folder = f"{self.path(worktree)}/{prefix}"
        return await output_of(self.shell, *GIT, "-C", folder, *arguments)

    async def _holds(self, *arguments: str) -> bool:
        return (await self.git(*arguments)).status == 0

    async def git(self, *arguments: str) -> Outcome:
        return await self.shell.run(*GIT, f"--git-dir={self.git_dir}", *arguments)


def excluding(paths: Iterable[str]) -> list[str]:
    """As patterns, since `git add` refuses a literal path that is ignored, even to exclude it."""
    escaped = ("".join(f"\\{c}" if c != "/" else c for c in path) for path in paths)
    return [f":(exclude){pattern}{below}" for pattern in escaped for below in ("", "/*")]


def _folders_of(path: bytes) -> list[bytes]:
    """Those above it, and itself if it ends in a slash. Each ends in one."""
    names = path.split(b"/")
    return [b"/".join([*names[:depth], b""]) for depth in range(1, len(names))]


def _remedy(failed_add: Outcome, branch: str) -> str:
    if b"is already " in failed_add.errors:
        return "choose a branch that is not checked out; `git worktree list` shows those"
    if b"smudge filter lfs failed" in failed_add.errors:
        return (
            f"the checkout has no network, so fetch the files of {branch} first with "
            "`git lfs fetch REMOTE BRANCH`"
        )
    return "try `git worktree add` in the project to see all that git says"
