"""`agentctl group`: groups of people."""

from typing import Any

import click

from agentd.client import Client
from agentd.ctl import limits, output
from agentd.protocol.groups import AddGroup, ChangeGroup, GroupInfo

_COLUMNS = ("name", "members", "roles", "accounts", "limits")


def _row(group: GroupInfo) -> tuple[object, ...]:
    roles = [f"{project} ({role})" for project, role in group.roles.items()]
    return group.name, group.members, roles, group.accounts, limits.shown(group.limits)


def _show(group: GroupInfo, *, as_json: bool) -> None:
    if as_json:
        output.print_json(group)
    else:
        output.fields(dict(zip(_COLUMNS, _row(group), strict=True)))
        output.tell(*group.notices)


@click.group()
def group() -> None:
    """Manage groups of people, which can hold roles and have limits.

    \b
    Example:
      agentctl group list
    """


@group.command()
@click.argument("name")
@click.option("--member", "members", multiple=True, metavar="PERSON", help="Put this person in it.")
@limits.limit_options
@output.json_option
@click.pass_obj
def add(
    client: Client, /, name: str, members: tuple[str, ...], as_json: bool, **fields: Any
) -> None:
    """Administrators: add a group. Other commands take it as @NAME.

    \b
    Example:
      agentctl group add developers --member alice --member bob
    """
    _show(client.groups.add(AddGroup(name, members, limits.take_limits(fields))), as_json=as_json)


@group.command("list")
@output.json_option
@click.pass_obj
def list_groups(client: Client, as_json: bool) -> None:
    """List the groups, with their members, roles and limits.

    \b
    Example:
      agentctl group list --json
    """
    groups = client.groups.all()
    if as_json:
        return output.print_json(groups)
    output.table(_COLUMNS, map(_row, groups))


@group.command()
@click.argument("name")
@output.json_option
@click.pass_obj
def show(client: Client, name: str, as_json: bool) -> None:
    """Show one group.

    \b
    Example:
      agentctl group show developers
    """
    _show(client.groups.get(name), as_json=as_json)


@group.command("set")
@click.argument("name")
@click.option("--add", multiple=True, metavar="PERSON", help="Put this person in it.")
@click.option("--remove", multiple=True, metavar="PERSON", help="Take this person out of it.")
@click.option(
    "--member", "members", multiple=True, metavar="PERSON", help="Replace its members; '' for none."
)
@limits.limit_options
@limits.unset_limit_option
@output.json_option
@click.pass_obj
def change(
    client: Client, /, name: str, members: tuple[str, ...], as_json: bool, **fields: Any
) -> None:
    """Administrators: change a group's members or limits.

    Whoever leaves it loses the sessions that depended on it. A limit is for each member, and is
    not shared between them.

    \b
    Examples:
      agentctl group set developers --add carol --remove bob
      agentctl group set interns --memory 2G --daily-tokens 5000000
    """
    fields["limits"] = limits.take_limits(fields) or None
    request = ChangeGroup(tuple(filter(None, members)) if members else None, **fields)
    _show(client.groups.change(name, request), as_json=as_json)


@group.command()
@click.argument("name")
@output.json_option
@click.pass_obj
def remove(client: Client, name: str, as_json: bool) -> None:
    """Administrators: remove a group, and stop the sessions that depended on it.

    \b
    Example:
      agentctl group remove interns
    """
    removed = client.groups.remove(name)
    if as_json:
        output.print_json(removed)
    else:
        output.tell(*removed.notices)
