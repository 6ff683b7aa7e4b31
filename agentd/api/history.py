"""Checkpoints, diff, undo and worktrees."""

from typing import Annotated

from fastapi import APIRouter

from agentd.api import audit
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
@audit.read
async def list_checkpoints(found: TheSession, undoing: TheUndoing) -> list[CheckpointInfo]:
    """List the saved states of the session's folder that `diff` and `undo` can start from."""
    return [checkpoint.info() for checkpoint in undoing.ledger.of_session(found.id)]


@router.post("/sessions/{session}/diff")
@audit.read
async def get_diff(found: TheSession, undoing: TheUndoing, request: AskDiff | None = None) -> Diff:
    """Show what changed between a checkpoint and the session's end, and is not yet undone."""
    return await undoing.diff(found, request or AskDiff())


@router.post("/sessions/{session}/undo")
@audit.change
async def undo(
    caller: TheCaller, found: TheSession, undoing: TheUndoing, request: AskUndo | None = None
) -> Undone:
    """Revert the session's changes. `left` lists those that were not reverted, with reasons."""
    return await undoing.undo(found, request or AskUndo(), caller.actor)


@router.get("/worktrees")
@audit.read
async def list_worktrees(
    caller: TheCaller, sharing: TheSharing, own: TheWorktrees
) -> list[WorktreeInfo]:
    """List the git worktrees that agentd made, in every project that the caller may see."""
    return [each for project in sharing.visible_to(caller) for each in own.listing(project)]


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
