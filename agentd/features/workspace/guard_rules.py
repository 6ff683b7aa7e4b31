"""A session's rules for the folder, from the profiles, the project's settings and the request."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial

from anyio.to_thread import run_sync

from agentd.agents.profile import Profile
from agentd.errors import Conflict, Forbidden, Invalid
from agentd.history.worktrees import FOLDER as WORKTREES
from agentd.projects import guards, tree
from agentd.projects.git import guarded
from agentd.projects.git.guarded import GitGuards
from agentd.projects.guard_mounts import Rules
from agentd.projects.registry import Project, Projects
from agentd.projects.settings import ProjectSettings
from agentd.protocol.projects import Kind, Role
from agentd.protocol.text import one_line
from agentd.sessions.audience import Audience
from agentd.sessions.start import StartContext, Workspace

MAX_START_DEPTH = 24

GIT = "git's hooks and config"
UNSEARCHED = "it cannot be searched for git's hooks and config"
NAMED = "guarded with --protect"


def bases(top: str, cwd: str | None) -> list[str]:
    """Agents look for their files in the folder that they start in, and in those above it."""
    inside = os.path.relpath(cwd, top) if cwd else "."
    if inside == "." or tree.under(inside, ".."):
        return [""]
    if inside.count("/") >= MAX_START_DEPTH:
        cause = f"the working folder lies more than {MAX_START_DEPTH} folders deep in the project"
        raise Invalid("bad_path", cause, "start further up, and `cd` in the session")
    return ["", *(f"{folder}/" for folder in (*tree.ancestors(inside), inside))]


def hidden_from(uid: int, projects: Projects, project: Project, checkout: str) -> Rules:
    """What the person may not see there. Whatever reads the folder for them starts from this."""
    inner = (one.path for one in projects.beneath(checkout) if one.owner != uid)
    return Rules(
        hide=projects.settings.of(project.id).hide,
        inner_projects=tuple(os.path.relpath(path, checkout) for path in inner),
        hide_secrets=project.role_of(uid) is Role.READER,
    )


def hidden_in_session(ctx: StartContext, ws: Workspace, projects: Projects) -> Rules:
    rules = hidden_from(ctx.person.uid, projects, ws.project, ws.folder.path)
    hide = (*rules.hide, *guards.checked(ctx.request.hide))
    hide_secrets = ctx.audience is not Audience.WRITER
    may_get_worktrees = ws.project.kind is Kind.CODE and ws.folder.path == ws.project.path
    if ctx.namespaces and may_get_worktrees and (hide_secrets or ctx.request.hide):
        hide += (WORKTREES,)  # one that is made later gets copies of what this session may not see
    return replace(rules, hide=hide, hide_secrets=hide_secrets)


def for_trust(
    hidden: Rules, profiles: Sequence[Profile], loaders: Iterable[Profile], folders: list[str]
) -> Rules:
    """Every agent's files count, as any agent can be started from any session's shell.

    Only `.env`, which is the app's too, counts just for the `loaders`.
    """
    variables = tuple(dict.fromkeys(name for one in loaders for name in one.project.dotenv))
    return replace(
        hidden,
        trust=tuple(
            base + path for base in folders for one in profiles for path in one.project.trust
        ),
        dotenv_files=tuple(f"{base}.env" for base in folders) if variables else (),
        dotenv_variables=variables,
    )


def check(ctx: StartContext, ws: Workspace) -> None:
    """Refuse a request whose rules are malformed, or not the caller's to ask for."""
    request = ctx.request
    if ctx.namespaces and request.unprotect and not (ctx.role is Role.OWNER or ctx.caller.admin):
        cause = f"only the owner of {ws.project.name} may lift a guard"
        raise Forbidden("not_owner", cause, "leave out --unprotect, or ask them to save it")
    for paths in (request.protect, request.unprotect, request.hide):
        guards.checked(paths)


async def of_git(
    ctx: StartContext, ws: Workspace, saved: ProjectSettings, notices: list[str]
) -> GitGuards:
    """A session that could write what git runs, and that no guard can cover, is refused."""
    root, lifted = ws.folder.descriptor, _lifted(ctx, saved)
    if not guarded.is_repository(root):
        return GitGuards()
    found = await in_repository(root, lifted)
    if ctx.read_only:
        return found
    for config, problem in found.problems.items():
        if not lifted.lifts(config):
            cause = f"what git runs through {one_line(config)} cannot be guarded: {problem}"
            remedy = "change that outside agentd; the owner can also name the file with --unprotect"
            raise Conflict("cannot_guard", cause, remedy)
    notices += [
        f"{folder} is read-only, as {UNSEARCHED}: outside agentd, remove what is unused there and"
        " read the configs and hooks of the rest"
        for folder in found.unsearched
        if not lifted.lifts(folder)
    ]
    notices += [
        f"git's config includes {name}, which does not exist and so has no guard: make an empty one"
        for name in found.missing
        if not lifted.lifts(name)
    ]
    return found


async def in_repository(root: int, lifted: Rules) -> GitGuards:
    """In a thread, as a session can make the search long."""
    with_submodules = not lifted.lifts(".git/modules")
    return await run_sync(partial(guarded.find, root, with_submodules=with_submodules))


def watched_pointers(git: GitGuards, rules: Rules) -> dict[str, str]:
    """Root puts these back, so none may lie where the session itself has no say."""
    closed = [*rules.hide, *rules.inner_projects, *rules.protect, WORKTREES]
    return {
        path: git_dir
        for path, git_dir in git.pointers.items()
        if not (rules.lifts(path) or any(tree.under(path, one.rstrip("/")) for one in closed))
    }


def _lifted(ctx: StartContext, saved: ProjectSettings) -> Rules:
    return Rules(unprotect=(*saved.unprotect, *guards.checked(ctx.request.unprotect)))


def for_start(
    ctx: StartContext,
    ws: Workspace,
    profiles: Sequence[Profile],
    saved: ProjectSettings,
    hidden: Rules,
    git: GitGuards,
    changed: Iterable[str],
) -> Rules:
    """`changed` has the folders with held changes. Git needs them guarded, wherever they lie."""
    asked, lifted = guards.checked(ctx.request.protect), _lifted(ctx, saved)
    folders = bases(ws.target, ws.cwd)
    folders += sorted({os.path.join(os.path.dirname(path), "") for path in changed} - {*folders})

    protect = {
        base + path: f"settings of {profile.name}"
        for base in folders
        for profile in reversed(profiles)
        for path in profile.project.guard
    }
    protect |= dict.fromkeys(git.paths, GIT) | dict.fromkeys(git.unsearched, UNSEARCHED)
    protect |= dict.fromkeys(saved.protect, NAMED)
    if lifted.unprotect:
        protect = {path: why for path, why in protect.items() if not lifted.lifts(path)}

    unguarded = [
        base + path for base in folders for one in profiles for path in one.project.unguarded
    ]
    closed = Rules(unprotect=saved.protect)
    opened = (*lifted.unprotect, *(path for path in unguarded if not closed.lifts(path)))
    return replace(
        for_trust(hidden, profiles, [ctx.profile], folders),
        protect=protect | dict.fromkeys(asked, NAMED),
        # Anybody may narrow: a --protect wins over an --unprotect.
        unprotect=tuple(path for path in opened if not Rules(unprotect=asked).lifts(path)),
        read_only=ctx.read_only,
    )
