"""Checkpoints, diff, undo and worktrees."""

from dataclasses import replace
from typing import Annotated

from fastapi import APIRouter, Query, Request

from agentd.api import audit
from agentd.api.peers import TheCaller, provided
from agentd.features.admin.projects import ProjectService
from agentd.features.checkpoints.undo import UndoService
from agentd.features.start import Pipeline
from agentd.features.worktrees.merge import merge
from agentd.features.worktrees.service import WorktreeService
from agentd.people.callers import Caller
from agentd.protocol.history import (
    AskChanges,
    AskDiff,
    AskUndo,
    CheckpointInfo,
    Diff,
    DiscardWorktree,
    MergeWorktree,
    Undone,
    WorktreeDiscarded,
    WorktreeInfo,
    WorktreeMerged,
    WorktreeSetup,
)
from agentd.sessions.session import Session

router = APIRouter(tags=["history"])

TheUndoService = Annotated[UndoService, provided(UndoService)]
TheWorktrees = Annotated[WorktreeService, provided(WorktreeService)]
TheSharing = Annotated[ProjectService, provided(ProjectService)]


async def _session_meant(request: Request, caller: Caller) -> Session:
    """For the audit log, which sees the request before it has been validated."""
    body = await request.json() if await request.body() else None
    fields = body if isinstance(body, dict) else dict(request.query_params)
    where = AskChanges(cwd=str(fields.get("cwd") or ""), quoted=bool(fields.get("quoted")))
    service: UndoService = request.app.state.parts[UndoService]
    return service.find(caller, request.path_params["session"], where)


_read = replace(audit.read, find_session=_session_meant)
_change = replace(audit.change, find_session=_session_meant)


@router.get("/sessions/{session}/checkpoints")
@_read
async def list_checkpoints(
    caller: TheCaller, service: TheUndoService, session: str, cwd: str | None = None
) -> list[CheckpointInfo]:
    """List the saved states of the session's folder that `diff` and `undo` can start from."""
    found = service.find(caller, session, AskChanges(cwd=cwd))
    return [checkpoint.info() for checkpoint in service.index.of_session(found.id)]


@router.post("/sessions/{session}/diff")
@_read
async def get_diff(
    caller: TheCaller, service: TheUndoService, session: str, request: AskDiff | None = None
) -> Diff:
    """Show what changed between a checkpoint and the session's end, and is not yet undone."""
    request = request or AskDiff()
    return await service.diff(caller, service.find(caller, session, request), request)


@router.post("/sessions/{session}/undo")
@_change
async def undo(
    caller: TheCaller, service: TheUndoService, session: str, request: AskUndo | None = None
) -> Undone:
    """Revert the session's changes. `left` lists those that were not reverted, with reasons."""
    request = request or AskUndo()
    return await service.undo(caller, service.find(caller, session, request), request)


@router.get("/worktrees")
@audit.read
async def list_worktrees(
    caller: TheCaller,
    sharing: TheSharing,
    own: TheWorktrees,
    state: Annotated[bool, Query(description="Ask git whether each is dirty or ahead.")] = False,
    used: Annotated[bool, Query(description="Only those in which a session runs.")] = False,
) -> list[WorktreeInfo]:
    """List the git worktrees that agentd made, in every project that the caller may see."""
    return await own.listing(caller, sharing.visible_to(caller), with_state=state, only_used=used)


@router.post("/projects/{name}/worktrees/merge")
@audit.change
async def merge_worktree(
    caller: TheCaller,
    sharing: TheSharing,
    own: TheWorktrees,
    pipeline: Annotated[Pipeline, provided(Pipeline)],
    name: str,
    request: MergeWorktree,
) -> WorktreeMerged:
    """Merge a worktree's branch into the project's own checkout, and remove the worktree.

    It runs in a session with a checkpoint. After a conflict, nothing has changed.
    """
    return await merge(own, pipeline.start, caller, sharing.find(caller, name), request.branch)


@router.post("/projects/{name}/worktrees/discard")
@audit.change
async def discard_worktree(
    caller: TheCaller, sharing: TheSharing, own: TheWorktrees, name: str, request: DiscardWorktree
) -> WorktreeDiscarded:
    """Remove a worktree that is not merged, and keep its work under a ref."""
    person, project = caller.require_person(), sharing.find(caller, name)
    return await own.discard(person, project, request.branch, force=request.force)


@router.delete("/projects/{name}/worktrees", status_code=204)
@audit.revocation
async def remove_worktree(
    caller: TheCaller, sharing: TheSharing, own: TheWorktrees, name: str, branch: str
) -> None:
    """Delete a branch's worktree. Refused unless it is clean, merged and not in use."""
    await own.remove(caller.require_person(), sharing.find(caller, name), branch)


@router.get("/projects/{name}/worktree-setup")
@audit.read
async def get_worktree_setup(
    caller: TheCaller, sharing: TheSharing, own: TheWorktrees, name: str
) -> WorktreeSetup:
    """Show the command that runs in each new worktree of the project."""
    return WorktreeSetup(own.worktrees.setup(sharing.find(caller, name).id))


@router.put("/projects/{name}/worktree-setup", status_code=204)
@audit.change
async def set_worktree_setup(
    caller: TheCaller, sharing: TheSharing, own: TheWorktrees, name: str, request: WorktreeSetup
) -> None:
    """Set or clear the command that runs in each new worktree. For the project's owner."""
    own.worktrees.set_setup(sharing.owned(caller, name).id, request.command)
