"""A job that works in place is retried only once the last attempt's changes are taken back."""

from dataclasses import dataclass

from agentd.errors import AgentdError, Conflict
from agentd.features.checkpoints.undo import UndoService
from agentd.features.jobs.journal import Attempt
from agentd.features.jobs.orders import Order
from agentd.features.jobs.steps import CHECK, WORK, Steps, session_name
from agentd.history.worktrees import is_of_attempt
from agentd.protocol.history import AskUndo, Reason, Undone
from agentd.protocol.text import one_line
from agentd.sessions.links import JOB
from agentd.sessions.session import Session

_NOT_UNDONE = "with --no-checkpoint, what earlier attempts changed was not taken back"


@dataclass(frozen=True)
class Rollback:
    steps: Steps
    undo: UndoService

    async def before(self, attempt: Attempt) -> None:
        order = attempt.order
        if order.attempt == 1 or order.repo or not (writers := self._last_writers(order)):
            return None
        if order.spec.session.checkpoint is False:
            return attempt.notice(_NOT_UNDONE)
        for session in writers:
            await self._undo(order, session, dry_run=True)  # nothing is touched unless all can be
            undone = await self._undo(order, session, dry_run=False)
            if undone.checkpoint:  # it cannot tell what was changed on the host meanwhile
                again = f"agentctl undo {session.id} --checkpoint {undone.checkpoint}"
                attempt.notice(f"the last attempt's changes were undone; `{again}` restores them")

    def _last_writers(self, order: Order) -> list[Session]:
        """The sessions of the latest attempt that ran on this host, from its last."""
        found: list[tuple[int, Session]] = []
        for step in (CHECK, WORK):
            for record in self.steps.asks.records.called(session_name(order.job, step)):
                link, session = JOB.get(record), self.steps.sessions.by_id(record.id)
                if link and link.job == order.job and session:
                    found.append((link.attempt, session))
        latest = max((number for number, _ in found), default=0)
        return [
            session
            for number, session in found
            if number == latest and not session.record.read_only
            if not is_of_attempt(session.record.request.worktree or "")
        ]

    async def _undo(self, order: Order, session: Session, *, dry_run: bool) -> Undone:
        request, caller = AskUndo(dry_run=dry_run, rewind=True), self.steps.caller(order)
        try:
            undone = await self.undo.undo(caller, session, request)
        except AgentdError as error:
            raise _not_clean(session, error.cause) from error
        for change in undone.left:
            if change.reason and change.reason is not Reason.REBUILDABLE:
                reason = change.reason.replace("_", " ")
                raise _not_clean(session, f"{one_line(change.path)} ({reason})")
        return undone


def _not_clean(session: Session, why: str) -> Conflict:
    cause = f"it is not tried again, as its last changes cannot be undone: {why}"
    return Conflict("not_clean", cause, f"see `agentctl undo {session.id}`, and submit it anew")
