"""Calls about checkpoints and worktrees."""

from agentd.client.connection import Calls, route
from agentd.protocol.history import (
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


class HistoryCalls(Calls):
    def checkpoints(self, session: str, cwd: str | None = None) -> list[CheckpointInfo]:
        """If sessions in several projects have this name, `cwd` tells which is meant."""
        path = route("sessions", session, "checkpoints")
        return self._call(list[CheckpointInfo], "GET", path, cwd=cwd)

    def diff(self, session: str, request: AskDiff | None = None) -> Diff:
        return self._call(Diff, "POST", route("sessions", session, "diff"), request)

    def undo(self, session: str, request: AskUndo | None = None) -> Undone:
        """Look at the answer's `left`: what an undo may not take back is no error."""
        return self._call(Undone, "POST", route("sessions", session, "undo"), request)

    def worktrees(self, *, state: bool = False, used: bool = False) -> list[WorktreeInfo]:
        return self._call(list[WorktreeInfo], "GET", "/worktrees", state=state, used=used)

    def merge_worktree(self, project: str, branch: str) -> WorktreeMerged:
        path = route("projects", project, "worktrees", "merge")
        return self._call(WorktreeMerged, "POST", path, MergeWorktree(branch))

    def discard_worktree(
        self, project: str, branch: str, *, force: bool = False
    ) -> WorktreeDiscarded:
        path = route("projects", project, "worktrees", "discard")
        return self._call(WorktreeDiscarded, "POST", path, DiscardWorktree(branch, force))

    def remove_worktree(self, project: str, branch: str) -> None:
        self._call(object, "DELETE", route("projects", project, "worktrees"), branch=branch)

    def worktree_setup(self, project: str) -> str | None:
        return self._call(
            WorktreeSetup, "GET", route("projects", project, "worktree-setup")
        ).command

    def set_worktree_setup(self, project: str, command: str | None) -> None:
        path = route("projects", project, "worktree-setup")
        self._call(object, "PUT", path, WorktreeSetup(command))
