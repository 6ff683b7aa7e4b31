"""`agentctl apply` and `export`: the whole team as one file."""

import json
import sys
from collections.abc import Iterator
from typing import Any, BinaryIO

import click

from agentd.client import Client
from agentd.ctl import output
from agentd.errors import Invalid
from agentd.protocol.team import (
    BAD_FILE,
    MAX_FILE_SIZE,
    AppliedTeam,
    ChangeKind,
    TeamChange,
    check_size,
)
from agentd.protocol.text import one_line

_MAX_KEPT_SHOWN = 20
_MAX_TEXT_SHOWN = 120
_MARKS = {
    ChangeKind.ADD: ("+", "green"),
    ChangeKind.CHANGE: ("~", "yellow"),
    ChangeKind.REMOVE: ("-", "red"),
}


@click.command()
@click.argument("file", type=click.File("rb"))
@click.option("--dry-run", is_flag=True, help="Show the changes, and make none.")
@click.option("--prune", is_flag=True, help="Take away what the file leaves out.")
@output.json_option
@click.pass_obj
def apply(client: Client, file: BinaryIO, dry_run: bool, prune: bool, as_json: bool) -> None:
    """Administrators: make the team match a TOML file, wholly or not at all.

    What the file states is always set, and what it leaves out is taken away only with --prune,
    which suspends people and deletes nobody's data. With - as FILE, standard input is read.

    \b
    Examples:
      agentctl apply team.toml --dry-run
      agentctl apply team.toml --prune
    """
    try:
        with output.progress("applying the file"):
            applied = client.team.apply(_read(file), dry_run=dry_run, prune=prune)
    except Invalid as error:
        if error.code != BAD_FILE:
            raise
        output.tell(*(f"{file.name}: {mistake}" for mistake in error.cause.split("\n")))
        sys.exit(one_line(error.remedy))
    if as_json:
        output.print_json(applied)
    else:
        _show(applied)


@click.command()
@click.option("--env-values", is_flag=True, help="Write every variable's value, secret or not.")
@output.json_option
@click.pass_obj
def export(client: Client, env_values: bool, as_json: bool) -> None:
    """Administrators: print the team as the file that `apply` reads, with no secrets.

    \b
    Example:
      agentctl export > team.toml
    """
    exported = client.team.export(env_values=env_values)
    if as_json:
        return output.print_json(exported)
    sys.stdout.buffer.write(exported.toml.encode())
    output.tell(*exported.notices)


def _read(file: BinaryIO) -> str:
    content = file.read(MAX_FILE_SIZE + 1)
    check_size(len(content))
    try:
        return content.decode()
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise Invalid(BAD_FILE, f"line {line} is not UTF-8", "save the file as UTF-8") from None


def _show(applied: AppliedTeam) -> None:
    for change in applied.changes:
        for line in _lines(change):
            print(output.styled(line, fg=_MARKS[change.action][1]))
    count = f"{len(applied.changes)} change{'s' * (len(applied.changes) != 1)}"
    if not applied.changes:
        print("no changes")
    else:
        print(f"{count} to make; this was a dry run" if applied.dry_run else f"{count} made")
    if applied.kept:
        print("\nkept, as the file only leaves it out; --prune would do this:")
        for change in applied.kept[:_MAX_KEPT_SHOWN]:
            print(*(f"  {line}" for line in _lines(change)), sep="\n")
        if more := len(applied.kept[_MAX_KEPT_SHOWN:]):
            print(f"  and {more} more, which --dry-run --prune lists")
    output.tell(*applied.notices)


def _lines(change: TeamChange) -> Iterator[str]:
    head = f"{_MARKS[change.action][0]} {one_line(change.key)}"
    value = change.before if change.action is ChangeKind.REMOVE else change.after
    if change.action is ChangeKind.CHANGE:
        yield f"{head}: {_as_text(change.before)} -> {_as_text(change.after)}"
    elif isinstance(value, dict):
        yield head
        yield from (f"    {one_line(key)}: {_as_text(item)}" for key, item in _flattened(value))
    else:
        yield f"{head}: {_as_text(value)}"


def _flattened(table: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in table.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def _as_text(value: object) -> str:
    if isinstance(value, list):
        return ", ".join(map(_as_text, value))
    if not (isinstance(value, str) and value):
        return json.dumps(value)
    if len(value) > _MAX_TEXT_SHOWN:
        return f"{one_line(value[:_MAX_TEXT_SHOWN])}... ({len(value)} characters)"
    return one_line(value)
