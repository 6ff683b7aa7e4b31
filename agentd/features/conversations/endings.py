"""Why a turn ended, and what the person can do about it."""

from agentd.conversations.messages import Closed, Finished
from agentd.conversations.store import Conversation
from agentd.errors import AgentdError
from agentd.features.logins import lending
from agentd.protocol.transcript import TurnEnded
from agentd.sessions.records import Record

# The reasons for which a conversation stops its own session.
ASLEEP = "asleep"
CANCELLED = "cancelled"

_GO_ON = "send another message, and it goes on with its history"
_MAX_QUOTED = 400


def of_error(error: AgentdError | OSError) -> TurnEnded:
    """Its session could not be started, or its model calls were refused."""
    remedy = error.remedy if isinstance(error, AgentdError) else "see the daemon's log"
    return TurnEnded(reason="failed", cause=str(error), remedy=remedy)


def of_cancel(conversation: Conversation, by: str | None) -> TurnEnded:
    is_own = by in (None, conversation.person)
    return TurnEnded(reason="cancelled", cause=None if is_own else f"{by} asked for that")


def of_turn(record: Record, finished: Finished) -> TurnEnded:
    """The agent itself has ended it."""
    if finished.cause is None:
        return TurnEnded(reason=finished.reason)
    remedy = _check_login(record) if finished.reason == "failed" else None
    cause = f"{record.request.agent}: {finished.cause}"
    return TurnEnded(reason=finished.reason, cause=cause, remedy=remedy)


def of_session(record: Record, closed: Closed | None, stopped_by: str | None) -> TurnEnded:
    """Its session has ended. With no `closed`, the host had no more to say of it."""
    agent, remedy = record.request.agent, _GO_ON
    if closed and closed.fault:
        cause = f"{agent} was stopped, as {closed.fault}"
        return TurnEnded(reason="failed", cause=cause, remedy=f"{_GO_ON}; {_check_login(record)}")
    if stopped_by:
        cause = f"its session was ended by: {record.why_ended}"
    elif closed is None:
        cause = "the conversation host has died"
    else:
        words = " ".join(closed.stderr[-_MAX_QUOTED:].split())
        cause = f"{agent} exited with status {record.exit_code}" + (f": {words}" if words else "")
    if record.limits_hit:
        remedy = f"it ran into its limit on {' and '.join(record.limits_hit)}; {_GO_ON}"
    return TurnEnded(reason="interrupted", cause=cause, remedy=remedy)


def _check_login(record: Record) -> str:
    return lending.missing_key(record) or (
        "if it lacks a key or a login, use `agentctl secret set` or `agentctl login`; "
        f"`agentctl denials {record.id}` lists the hosts that it was refused"
    )
