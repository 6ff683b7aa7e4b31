"""Telling a person how their session ended."""

from agentd.ctl import output
from agentd.protocol.sessions import SessionInfo

_LIMITS = {
    "memory": "a process was killed for passing the memory limit",
    "tasks": "a fork was refused at the task limit",
}


def report_limits(ended: SessionInfo) -> None:
    output.tell(*(_LIMITS.get(limit, f"it hit its {limit} limit") for limit in ended.limits_hit))
    if ended.ended_by:
        output.tell(f"{ended.name} was ended by: {ended.ended_by.replace('_', ' ')}")
