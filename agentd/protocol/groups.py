"""Groups, and the limits of a person or a group, on the wire."""

from dataclasses import dataclass, field

from agentd.protocol import defaults, units
from agentd.protocol.projects import Role
from agentd.protocol.wire import Request

LIMITS = (*defaults.LIMITS, "disk", "ptys", "sessions_per_person", "daily_tokens", "daily_time")
"""What can be limited for a person or a group. Sizes are in bytes, and times in seconds."""

LimitChanges = dict[str, int | float | None]
"""New values, by the names in `LIMITS`. Null removes a limit, and the others stay as they are."""


def show_limit(name: str, value: float) -> str:
    """As a person would type it."""
    if name in ("memory", "tmp_size", "disk"):
        return units.as_size(int(value))
    if name in ("timeout", "idle", "daily_time"):
        return units.as_duration(value)
    return f"{value:.15g}"


@dataclass(frozen=True)
class LimitInfo:
    value: int | float
    holder: str | None
    """The person, or the `@group`, that it was set for. Null if it comes from the settings."""


@dataclass(frozen=True)
class GroupInfo:
    name: str
    members: tuple[str, ...]
    roles: dict[str, Role]
    """By project, in those that the caller can see."""
    accounts: tuple[str, ...]
    """The shared accounts that its members may use, of those that the caller can see."""
    limits: dict[str, int | float] | None
    """What each member may use. Null unless the caller is a member or an administrator."""
    notices: tuple[str, ...] = ()
    """What the caller should know about the change that they just made."""


@dataclass(frozen=True)
class AddGroup(Request):
    name: str
    members: tuple[str, ...] = ()
    limits: LimitChanges = field(default_factory=dict)


@dataclass(frozen=True)
class ChangeGroup(Request):
    members: tuple[str, ...] | None = None
    """Replaces the list. Null leaves it as it is."""
    add: tuple[str, ...] = ()
    remove: tuple[str, ...] = ()
    limits: LimitChanges | None = None
    """Null as a value removes that limit. Those that are not named stay."""
