"""What a job does, for a page."""

from dataclasses import fields
from typing import Any

from agentd.protocol import wire
from agentd.protocol.jobs import JobSpec
from agentd.protocol.sessions import StartSession

_LEFT_OUT = ("project", "name", "agent", "argv", "terminal", "columns", "rows", "search_path")


def options_of(spec: JobSpec) -> dict[str, Any]:
    """Those of its session that are not at their defaults."""
    given, usual = wire.encode(spec.session), wire.encode(StartSession())
    names = (field.name for field in fields(StartSession) if field.name not in _LEFT_OUT)
    return {name: given[name] for name in names if given.get(name) != usual.get(name)}
