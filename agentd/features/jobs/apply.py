"""`job apply`: a session in the project's own checkout, with the guards of any other."""

import re
from collections import defaultdict
from dataclasses import dataclass, field

import anyio

from agentd.errors import AgentdError, Conflict, Forbidden, Invalid
from agentd.features.checkpoints.undo import UndoService
from agentd.features.jobs.artifacts import Artifacts
from agentd.features.jobs.store import Job
from agentd.features.start import Pipeline
from agentd.people.callers import Caller
from agentd.projects.registry import Project
from agentd.protocol.history import AskUndo
from agentd.protocol.jobs import Artifact, JobApplied
from agentd.protocol.projects import Role
from agentd.protocol.sessions import StartSession
from agentd.protocol.text import one_line
from agentd.sessions.capture import SMALL_OUTPUT, Captured, capture

TIMEOUT = 1800.0

_CONFLICTS, _APPLIED_ALREADY = 3, 4
_MAX_QUOTED = 600
# The options are spelled out, so that no setting has git change or excuse white space.
_SCRIPT = f"""
patch=$(mktemp) && cat >"$patch" || exit 1
apply() {{ git -c apply.ignoreWhitespace=no apply --whitespace=nowarn "$@" "$patch"; }}
if ! apply --check; then
    apply --check --reverse 2>/dev/null && exit {_APPLIED_ALREADY}
    exit {_CONFLICTS}
fi
apply
"""
_MOVES_A_SUBMODULE = re.compile(rb"\n(?:index \S+|new file mode) 160000\n")
_SUBMODULES = "git applies no change of a submodule's commit: check that out as the patch says"


@dataclass(frozen=True)
class PatchApplier:
    artifacts: Artifacts
    pipeline: Pipeline
    undo: UndoService
    _locks: defaultdict[int, anyio.Lock] = field(default_factory=lambda: defaultdict(anyio.Lock))
    """For each project, since an undo cannot tell apart sessions that overlap."""

    async def apply(self, caller: Caller, job: Job, project_name: str | None) -> JobApplied:
        files = _files_changed(job)
        project = self._project(caller, job, project_name)
        argv = "sh", "-c", _SCRIPT
        request = StartSession(
            project.name, argv=argv, terminal=False, timeout=TIMEOUT, checkpoint=True
        )
        async with self._locks[project.id]:
            key = job.id, job.attempts, Artifact.PATCH
            patch = await anyio.to_thread.run_sync(self.artifacts.read, *key)
            with anyio.CancelScope(shield=True):  # from a caller who hangs up
                started = await self.pipeline.start(caller, request, one_shot=True)
                result = await capture(started, patch, most=SMALL_OUTPUT)
                if result.exit_code != 0:
                    raise await self._refusal(caller, job, project, result)
        notices = [*result.session.record.notices]
        if b" 160000\n" in patch and _MOVES_A_SUBMODULE.search(patch):  # the first is far faster
            notices.append(_SUBMODULES)
        return JobApplied(project.name, result.session.id, files, tuple(notices))

    def _project(self, caller: Caller, job: Job, name: str | None) -> Project:
        projects = self.pipeline.worktrees.projects
        own = projects.by_id(job.project_id or 0)
        if not (name := name or (own.name if own else None)):
            why = "worked in a clone" if job.target.repo else "had no project on this host"
            raise Invalid("no_project", f"{job.name} {why}", "name a project for its patch with -p")
        project = self.pipeline.starter.admission.project(caller, name, None)
        if project.role_of(caller.uid) is Role.READER:
            cause = f"{caller.require_person().name} may not change {project.name}"
            raise Forbidden("not_an_editor", cause, "ask its owner or an editor")
        return project

    async def _refusal(
        self, caller: Caller, job: Job, project: Project, result: Captured
    ) -> Conflict:
        said = one_line("; ".join(result.texts()[1].replace("error: ", "").splitlines()))
        said, patch = said[:_MAX_QUOTED], f"the patch of {job.name}"
        if result.exit_code == _APPLIED_ALREADY:
            cause = f"{project.name} has {patch} already"
            return Conflict("already_applied", cause, "see `git status` there")
        by_hand = f"`agentctl job diff {job.id}`"
        if result.exit_code == _CONFLICTS:
            cause = f"{patch} conflicts with {project.name}, so nothing is changed: {said}"
            remedy = f"submit the job again, or pipe {by_hand} to `git apply --3way` and resolve"
            return Conflict("patch_conflict", cause, remedy)
        # Git checks first, but a guard or a full disk shows only when it writes.
        try:
            is_undone = not (await self.undo.undo(caller, result.session, AskUndo())).left
        except AgentdError:
            is_undone = False
        if is_undone:
            cause = f"git could not write {patch}, so nothing is changed: {said}"
            remedy = f"if that file is guarded, pipe {by_hand} to `git apply` outside agentd"
            return Conflict("apply_failed", cause, remedy)
        cause = f"git could not write all of {patch}, and a part may have stayed: {said}"
        return Conflict("partly_applied", cause, f"see `agentctl undo {result.session.id}`")


def _files_changed(job: Job) -> int:
    if not job.state.has_ended:
        raise Conflict("job_in_use", f"{job.name} has not ended", f"`agentctl job wait {job.id}`")
    latest = job.results[-1] if job.results else None
    if latest and latest.files_changed:
        return latest.files_changed
    why = "it changed nothing" if latest and latest.files_changed == 0 else "none was taken"
    if latest and latest.sessions and not (latest.base or job.target.repo):
        why = "it had no worktree of its own, so whatever it changed is in place"
    cause = f"{job.name} has no patch: {why}"
    raise Conflict("no_patch", cause, f"see `agentctl job show {job.id}`")
