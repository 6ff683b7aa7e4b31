"""Telling a person how their session ended."""

from agentd.ctl import output
from agentd.protocol.sessions import SessionInfo

_LIMITS = {
    "memory": "a process was killed for passing the memory limit",
    "tasks": "a fork was refused at the task limit",
}
_BUDGETS = {
    "idle": "being idle for too long (--idle)",
    "max_tokens": "its token budget (--max-tokens)",
    "daily_tokens": "today's token budget; see `agentctl usage`",
    "disk": "your disk limit",
    "ptys": "your limit on ptys",
    "daily_time": "today's time budget; see `agentctl usage`",
}


def report_limits(ended: SessionInfo) -> None:
    output.tell(*(_LIMITS.get(limit, f"it hit its {limit} limit") for limit in ended.limits_hit))
    if ended.ended_by:
        reason = _BUDGETS.get(ended.ended_by, ended.ended_by.replace("_", " "))
        asked = f", at the request of {ended.stopped_by}" if ended.stopped_by else ""
        output.tell(f"{ended.name} was ended by: {reason}{asked}")
