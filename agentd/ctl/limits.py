"""The options that set a person's or a group's limits."""

from collections.abc import Mapping
from typing import Any

import click

from agentd.ctl.defaults import unset_option
from agentd.ctl.options import DURATION, SIZE, Decorated
from agentd.protocol.groups import LIMITS, LimitChanges, LimitInfo, show_limit
from agentd.protocol.options import flag_of

_OPTIONS: Mapping[str, tuple[Any, str | None, str]] = {
    "memory": (SIZE, None, "a session's memory, as 4G"),
    "tasks": (int, "N", "a session's processes and threads"),
    "cpu": (float, "CORES", "a session's CPU, as 1.5"),
    "timeout": (DURATION, None, "how long a session may run, as 8h"),
    "idle": (DURATION, None, "how long a session may be idle"),
    "max_tokens": (int, "N", "a session's tokens"),
    "tmp_size": (SIZE, None, "a session's /tmp"),
    "disk": (SIZE, None, "what a person keeps on agentd's disk"),
    "ptys": (int, "N", "a person's open ptys"),
    "sessions_per_person": (int, "N", "a person's sessions at once"),
    "daily_tokens": (int, "N", "a person's tokens in a day"),
    "daily_time": (DURATION, None, "a person's session time in a day"),
}

unset_limit_option = unset_option(LIMITS, "Remove a limit, as in --unset memory.")


def limit_options(command: Decorated) -> Decorated:
    for name in reversed(LIMITS):
        kind, metavar, what = _OPTIONS[name]
        option = click.option(
            f"--{flag_of(name)}", type=kind, metavar=metavar, help=f"Limit {what}."
        )
        command = option(command)
    return command


def take_limits(fields: dict[str, Any]) -> LimitChanges:
    """Take those options, and --unset, out of a command's keywords."""
    given = {name: value for name in LIMITS if (value := fields.pop(name)) is not None}
    return dict.fromkeys(fields.pop("unset", ())) | given


def shown(limits: Mapping[str, float] | None) -> list[str]:
    return [f"{flag_of(name)} {show_limit(name, value)}" for name, value in (limits or {}).items()]


def shown_for(person: str, limits: Mapping[str, LimitInfo] | None) -> list[str]:
    """With where each comes from, unless it is the person's own."""
    return [
        f"{flag_of(name)} {show_limit(name, limit.value)}"
        + ("" if limit.holder == person else f" ({limit.holder or 'settings'})")
        for name, limit in (limits or {}).items()
    ]
