"""`agentctl home`: the home that a person's sessions share."""

import os
from collections.abc import Sequence

import click

from agentd.client import Client
from agentd.ctl import output
from agentd.ctl.folder import confirm, show_diffs
from agentd.ctl.importing.command import import_home
from agentd.ctl.private import with_daemon
from agentd.errors import NotFound
from agentd.protocol.home import AcceptHomeChanges, HomeChange, RevertHomeChanges

_paths = click.argument("paths", nargs=-1, metavar="[PATH]...")


@click.group()
def home() -> None:
    """Bring your own set-up into your sessions' home, and review what sessions change there.

    \b
    Examples:
      agentctl home import
      agentctl home changes
      agentctl home revert .claude/settings.json
    """


home.add_command(import_home)


@home.command()
@_paths
@output.json_option
@click.pass_obj
def changes(client: Client, paths: tuple[str, ...], as_json: bool) -> None:
    """Show what has changed since you last accepted it. It is in force in all your projects.

    \b
    Example:
      agentctl home changes
    """
    found = _chosen(client, paths)
    if as_json:
        output.print_json(found)
    else:
        show_diffs(found)


@home.command()
@_paths
@click.option("-y", "--yes", is_flag=True, help="Accept without being asked.")
@output.json_option
@click.pass_obj
def accept(client: Client, paths: tuple[str, ...], yes: bool, as_json: bool) -> None:
    """Keep the changes to these paths, or all of them.

    \b
    Example:
      agentctl home accept .claude.json
    """
    found = _chosen(client, paths)
    show_diffs(found, err=as_json)
    if found and (yes or confirm("Keep this?")):
        client.home.accept(AcceptHomeChanges({change.path: change.digest for change in found}))
    else:
        found = []
    if as_json:
        output.print_json(found)


@home.command()
@_paths
@output.json_option
@click.pass_obj
def revert(client: Client, paths: tuple[str, ...], as_json: bool) -> None:
    """Take back the changes to these paths, or all of them. The replaced files are saved.

    \b
    Example:
      agentctl home revert .claude/settings.json
    """
    done = client.home.revert(RevertHomeChanges(tuple(c.path for c in _chosen(client, paths))))
    if as_json:
        output.print_json(done)
    elif done.paths:
        output.table(("reverted",), ((path,) for path in done.paths))
        output.tell(
            f"what was there is now in ~/{done.saved_in}",
            "an agent that is running may keep what it has loaded, until you stop it",
        )


def _chosen(client: Client, paths: Sequence[str]) -> list[HomeChange]:
    """A folder stands for all that is in it."""
    found = with_daemon(client, client.home.changes)
    wanted = tuple(f"{os.path.normpath(path.removeprefix('~/'))}/" for path in paths)
    for path in wanted:
        if not any(f"{change.path}/".startswith(path) for change in found):
            cause = f"{path[:-1]} is not among the changes to your home"
            raise NotFound("no_such_path", cause, "give it as `agentctl home changes` does")
    if not found:
        output.tell("nothing has changed")
    return [change for change in found if f"{change.path}/".startswith(wanted or "")]
