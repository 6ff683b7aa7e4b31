"""`agentctl grant`."""

import os

import click

from agentd.client import Client
from agentd.client.grants import GrantCalls
from agentd.ctl import output
from agentd.ctl.options import PATH
from agentd.protocol.grants import AddGrant, Grant


@click.command()
@click.argument("session")
@click.argument("path", required=False)
@click.option("--write", is_flag=True, help="Make it writable.")
@click.option("--name", help="Its name beneath /agent/grants. By default, the folder's.")
@click.option("--revoke", is_flag=True, help="Revoke the grant with this path or name.")
@output.json_option
@click.pass_obj
def grant(
    client: Client,
    session: str,
    path: str | None,
    write: bool,
    name: str | None,
    revoke: bool,
    as_json: bool,
) -> None:
    """Give a running session one more folder, read-only. Without PATH, list its grants.

    \b
    Examples:
      agentctl grant review ~/designs            at /agent/grants/designs
      agentctl grant review --revoke designs
    """
    calls = GrantCalls(client.connection)
    shown: Grant | list[Grant]
    if path is None:
        if write or name or revoke:
            raise click.UsageError("name the folder")
        shown = calls.all(session)
    elif revoke:
        for revoked in _names_of(path, calls.all(session)):
            calls.revoke(session, revoked)
        shown = calls.all(session)
    else:
        shown = calls.add(session, AddGrant(PATH(path) or path, write, name))
    if as_json:
        output.print_json(shown)
        return
    grants = shown if isinstance(shown, list) else [shown]
    output.table(
        ("in the session", "path", "writable"), ((g.target, g.path, g.write) for g in grants)
    )


def _names_of(wanted: str, grants: list[Grant]) -> list[str]:
    by_name = [given.name for given in grants if wanted in (given.name, given.target)]
    by_path = [given.name for given in grants if given.path == os.path.realpath(wanted)]
    return by_name or by_path or [os.path.basename(wanted)]
