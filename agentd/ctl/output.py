"""What agentctl prints. Whatever came from elsewhere is escaped on its way to the terminal."""

import json
import os
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any, TextIO

import click

from agentd.errors import AgentdError
from agentd.protocol import wire
from agentd.protocol.text import one_line

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
project_filter = click.option(
    "-p", "--project", metavar="NAME", help="Only this project's; for its owner, everybody's."
)

_QUIET_FOR = 0.5
_SPINNER = "|/-\\"


def print_json(value: object) -> None:
    print(json.dumps(wire.encode(value), indent=2))


def complain(error: AgentdError) -> None:
    from agentd.ctl import names

    context = click.get_current_context(silent=True)
    meant = names.meant(context.obj, error) if context and context.obj else None
    remedy = f"did you mean {meant}? if not, {error.remedy}" if meant else error.remedy
    print(f"agentctl: {one_line(error.cause)}\n{one_line(remedy)}", file=sys.stderr)


def tell(*notices: str) -> None:
    """Print notices to stderr, where they stay out of a script's input."""
    for notice in notices:
        print(f"agentctl: {one_line(notice)}", file=sys.stderr)


def styled(text: str, stream: TextIO | None = None, **style: Any) -> str:
    """By `click.style`, for standard output or `stream`. Plain in a pipe, or with NO_COLOR."""
    stream = stream or sys.stdout
    wanted = any(style.values()) and _is_terminal(stream) and not os.environ.get("NO_COLOR")
    return click.style(text, **style) if wanted else text


def _is_terminal(stream: TextIO) -> bool:
    return stream.isatty() and os.environ.get("TERM") != "dumb"


@contextmanager
def progress(doing: str, updates: Callable[[], Iterable[str]] = tuple) -> Iterator[None]:
    """Show a spinner on a terminal if the block takes long. The block must print nothing.

    Once it shows, each of the `updates` takes the place of `doing` as it comes.
    """
    if not _is_terminal(sys.stderr):
        yield
        return
    done = threading.Event()
    spinner = threading.Thread(target=_spin, args=(doing, updates, done), daemon=True)
    spinner.start()
    try:
        yield
    finally:
        done.set()
        spinner.join()


def _spin(doing: str, updates: Callable[[], Iterable[str]], done: threading.Event) -> None:
    began = time.monotonic()
    if done.wait(_QUIET_FOR):
        return

    def follow() -> None:
        nonlocal doing
        with suppress(AgentdError):
            for update in updates():
                doing = update

    threading.Thread(target=follow, daemon=True).start()
    while not done.wait(0.1):
        elapsed = time.monotonic() - began
        line = f"{_SPINNER[int(elapsed * 8) % len(_SPINNER)]} {one_line(doing)} ({age(elapsed)})"
        room = (os.get_terminal_size(2).columns or 80) - 1
        print(f"\r{line[:room]}\x1b[K", end="", file=sys.stderr, flush=True)
    print("\r\x1b[K", end="", file=sys.stderr, flush=True)


def table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """In a pipe, a line for each row, whole. On a terminal, long cells wrap within their column."""
    cells = [[heading.upper() for heading in headings], *([*map(cell, row)] for row in rows)]
    if _is_terminal(sys.stdout):
        return _fitted(cells)
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        print("  ".join(map(str.ljust, row, widths)).rstrip())


def _fitted(cells: list[list[str]]) -> None:
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    grid = Table(box=None, pad_edge=False)
    for heading in cells[0]:
        grid.add_column(heading, overflow="fold")
    for row in cells[1:]:
        grid.add_row(*map(Text, row))
    Console(color_system=None if os.environ.get("NO_COLOR") else "auto").print(grid)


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
