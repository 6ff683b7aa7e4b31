"""`agentctl disk`."""

from collections.abc import Sequence

import click

from agentd.client import Client
from agentd.ctl import output
from agentd.protocol.disk import DiskUse
from agentd.protocol.text import one_line
from agentd.protocol.units import short

_WORTH_FREEING = 2**20


@click.command()
@output.json_option
@click.pass_obj
def disk(client: Client, as_json: bool) -> None:
    """Show who uses the disk, and what can be freed. It deletes nothing.

    You see your own use, and that of the projects that you own. An administrator sees all.

    \b
    Examples:
      agentctl disk
      agentctl disk --json
    """
    with output.progress("measuring"):
        report = client.disk.report()
    if as_json:
        return output.print_json(report)
    daemon = [report.daemon] if report.daemon else []
    _print_uses("person", report.people)
    _print_uses("project", report.projects)
    _print_uses("daemon", daemon)
    # Not in a table, which would fold a command that is to be copied.
    for each in (each for each in report.freeable if each.size >= _WORTH_FREEING):
        print(f"To free {_size(each.size)}, {one_line(each.what)}:\n  {one_line(each.command)}\n")
    print(f"{_size(report.free)} of {_size(report.capacity)} is free on the state folder's disk.")
    for use in (*report.people, *report.projects, *daemon):
        output.tell(*(f"not counted for {use.name}: {gap}" for gap in use.not_counted))


def _print_uses(heading: str, uses: Sequence[DiskUse]) -> None:
    if uses:
        rows = ([use.name, *map(_size, (use.size, *use.parts.values()))] for use in uses)
        output.table([heading, "total", *uses[0].parts], rows)
        print()


def _size(size: int) -> str:
    return short(size, 1024, "BKMGT") if size else "0"
