"""Checkpoints, diff, undo and worktrees."""

from typing import Annotated

from fastapi import APIRouter

from agentd.api.peers import TheCaller, TheSession, provided
from agentd.features.admin.projects import ProjectService
from agentd.features.checkpoints.undo import UndoService
from agentd.features.worktrees.service import WorktreeService
from agentd.protocol.history import (
    AskDiff,
    AskUndo,
    CheckpointInfo,
    Diff,
    Undone,
    WorktreeInfo,
    WorktreeSetup,
)

router = APIRouter(tags=["history"])

TheUndoing = Annotated[UndoService, provided(UndoService)]
TheWorktrees = Annotated[WorktreeService, provided(WorktreeService)]
TheSharing = Annotated[ProjectService, provided(ProjectService)]


@router.get("/sessions/{session}/checkpoints")
async def list_checkpoints(found: TheSession, undoing: TheUndoing) -> list[CheckpointInfo]:
    return [checkpoint.info() for checkpoint in undoing.ledger.of_session(found.id)]


@router.post("/sessions/{session}/diff")
async def get_diff(found: TheSession, undoing: TheUndoing, request: AskDiff | None = None) -> Diff:
    """What changed from a checkpoint until the session's end, and has not been taken back."""
    return await undoing.diff(found, request or AskDiff())


@router.post("/sessions/{session}/undo")
async def undo(
    caller: TheCaller, found: TheSession, undoing: TheUndoing, request: AskUndo | None = None
) -> Undone:
    """Take changes back. `left` has those that were not, each with the reason."""
    return await undoing.undo(found, request or AskUndo(), caller.actor)


@router.get("/worktrees")
async def list_worktrees(
    caller: TheCaller, sharing: TheSharing, own: TheWorktrees
) -> list[WorktreeInfo]:
    """Those that agentd made, in every project that the caller may see."""
    return [each for project in sharing.visible_to(caller) for each in own.listing(project)]


@router.delete("/projects/{name}/worktrees", status_code=204)
async def remove_worktree(
    caller: TheCaller, sharing: TheSharing, own: TheWorktrees, name: str, branch: str
) -> None:
    """Refused unless it is clean, merged and not in use."""
    await own.remove(caller.require_person(), sharing.find(caller, name), branch)


@router.get("/projects/{name}/worktree-setup")
async def get_worktree_setup(
    caller: TheCaller, sharing: TheSharing, own: TheWorktrees, name: str
) -> WorktreeSetup:
    return WorktreeSetup(own.worktrees.setup(sharing.find(caller, name).id))


@router.put("/projects/{name}/worktree-setup", status_code=204)
async def set_worktree_setup(
    caller: TheCaller, sharing: TheSharing, own: TheWorktrees, name: str, request: WorktreeSetup
) -> None:
    own.worktrees.set_setup(sharing.owned(caller, name).id, request.command)
