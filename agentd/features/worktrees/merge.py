"""`worktree merge`: a session in the project's own checkout, as git runs the project's hooks."""

import shlex
from collections.abc import Awaitable, Callable

from agentd.errors import AgentdError, Conflict
from agentd.features.worktrees.service import WorktreeService
from agentd.people.callers import Caller
from agentd.projects.registry import Project
from agentd.protocol.history import WorktreeMerged
from agentd.protocol.sessions import StartSession
from agentd.sessions.capture import SMALL_OUTPUT, capture
from agentd.sessions.starter import Started

TIMEOUT = 1800.0

_CONFLICTS = 3
_MAX_QUOTED = 600
# Others may be at work in that folder, so a merge is never left half done. Git would write over
# an ignored file unasked, and on a detached HEAD no branch would keep the merged commits.
_SCRIPT = f"""
merging() {{ git rev-parse -q --verify MERGE_HEAD >/dev/null; }}
if merging; then echo "another merge is under way there"; exit 1; fi
into=$(git symbolic-ref -q --short HEAD) || {{ echo "no branch is checked out there"; exit 1; }}
ignored=$(git diff -z --name-only --no-renames --diff-filter=A "HEAD...refs/heads/$1" -- |
    xargs -0r git --literal-pathspecs ls-files --others --ignored --exclude-standard --)
[ -z "$ignored" ] || {{ printf 'it would overwrite ignored files: %s\\n' "$ignored"; exit 1; }}
said=$(git merge --commit --no-squash --no-autostash --no-edit -m "Merge branch '$1'" \\
    "refs/heads/$1" 2>&1) && {{ printf '%s\\n' "$said"; exit; }}
conflicts=
if merging; then
    conflicts=$(git diff --name-only --diff-filter=U)
    git merge --abort 2>&1 || exit 1
fi
[ -n "$conflicts" ] || {{ printf '%s\\n' "$said"; exit 1; }}
printf '%s\\n' "$into" "$conflicts"
exit {_CONFLICTS}
"""


async def merge(
    service: WorktreeService,
    start: Callable[[Caller, StartSession], Awaitable[Started]],
    caller: Caller,
    project: Project,
    branch: str,
) -> WorktreeMerged:
    person, run = caller.require_person(), f"agentctl run -p {project.name}"
    run += f" --worktree {shlex.quote(branch)}"
    if why := await service.why_unfinished(person, project, branch):
        raise Conflict(
            "worktree_dirty", f"{branch} is not merged, as {why}", f"finish it in `{run}`"
        )
    argv = "sh", "-c", _SCRIPT, "merge", branch
    request = StartSession(
        project.name, argv=argv, terminal=False, timeout=TIMEOUT, checkpoint=True
    )
    result = await capture(await start(caller, request), most=SMALL_OUTPUT)
    said = result.stdout.decode(errors="replace")
    if result.exit_code == _CONFLICTS:
        into, *files = said.splitlines() or [""]
        cause = f"{branch} conflicts with {into}, so nothing is merged: {', '.join(files)}"
        remedy = (
            f"in `{run}`, run `git merge {shlex.quote(into)}`, resolve, commit, and merge again"
        )
        raise Conflict("merge_conflict", cause[:_MAX_QUOTED], remedy)
    if result.exit_code != 0:
        cause = f"git did not merge {branch}: {' '.join(said.split())[-_MAX_QUOTED:]}"
        raise Conflict("merge_failed", cause, f"mend that in {project.path}, and merge again")
    said = said.replace(" (no commit created; -m option ignored)", "")
    notices = [*result.session.record.notices]
    try:
        await service.remove(person, project, branch, with_ignored=False)
    except AgentdError as error:
        notices.append(f"{error.cause}; {error.remedy}")
    return WorktreeMerged(result.session.id, said, tuple(notices))
