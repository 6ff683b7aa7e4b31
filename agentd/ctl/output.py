"""What agentctl prints. Whatever came from elsewhere is escaped on its way to the terminal."""

import json
import sys
import time
from collections.abc import Iterable, Mapping, Sequence

import click

from agentd.errors import AgentdError
from agentd.protocol import wire
from agentd.protocol.text import one_line

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def print_json(value: object) -> None:
    print(json.dumps(wire.encode(value), indent=2))


def complain(error: AgentdError) -> None:
    print(f"agentctl: {one_line(error.cause)}\n{one_line(error.remedy)}", file=sys.stderr)


def tell(*notices: str) -> None:
    """Remarks for the person, kept apart from what a script reads."""
    for notice in notices:
        print(f"agentctl: {one_line(notice)}", file=sys.stderr)


def table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    cells = [[heading.upper() for heading in headings], *([*map(cell, row)] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        print("  ".join(map(str.ljust, row, widths)).rstrip())


def fields(values: Mapping[str, object]) -> None:
    width = max(map(len, values))
    for name, value in values.items():
        print(f"{name.replace('_', ' '):{width}}  {cell(value)}")


def show(value: object, *, as_json: bool) -> None:
    """One object, field by field."""
    if as_json:
        print_json(value)
    else:
        plain = wire.encode(value).items()
        fields({name: moment(item) if name.endswith("_at") else item for name, item in plain})


def cell(value: object) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, list | tuple):
        return ", ".join(map(cell, value)) or "-"
    return "-" if value in (None, "") else one_line(str(value))


def moment(timestamp: float | None) -> str | None:
    return time.strftime("%F %T", time.localtime(timestamp)) if timestamp else None


def age(seconds: float) -> str:
    for unit, size in (("d", 86400), ("h", 3600), ("m", 60)):
        if seconds >= size:
            return f"{int(seconds // size)}{unit}"
    return f"{max(0, int(seconds))}s"
