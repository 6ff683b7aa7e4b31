"""`agentctl project`: registering and sharing folders."""

from dataclasses import asdict
from typing import Any

import click

from agentd.client import Client
from agentd.ctl import output
from agentd.ctl.options import PATH
from agentd.protocol.projects import AddProject, ChangeProject, Kind, ProjectInfo, Role


def _show(project: ProjectInfo, *, as_json: bool) -> None:
    if as_json:
        output.print_json(project)
    else:
        output.fields({name: item for name, item in asdict(project).items() if name != "notices"})
        output.tell(*project.notices)


@click.group()
def project() -> None:
    """Register folders as projects, and share them.

    \b
    Example:
      agentctl project list
    """


@project.command()
@click.argument("name")
@click.argument("path", type=PATH)
@click.option("--owner", metavar="PERSON", help="By default, you.")
@click.option("--kind", type=click.Choice([kind.value for kind in Kind]), default=Kind.CODE.value)
@output.json_option
@click.pass_obj
def add(client: Client, /, as_json: bool, **fields: Any) -> None:
    """Register a folder.

    \b
    Example:
      agentctl project add shop /srv/shop --owner alice
    """
    _show(client.projects.add(AddProject(**fields)), as_json=as_json)


@project.command("list")
@output.json_option
@click.pass_obj
def list_projects(client: Client, as_json: bool) -> None:
    """List your projects, with their live sessions.

    \b
    Example:
      agentctl project list --json
    """
    projects = client.projects.all()
    if as_json:
        return output.print_json(projects)
    output.table(
        ("name", "kind", "owner", "sessions", "path"),
        ((p.name, p.kind, p.owner, p.sessions, p.path) for p in projects),
    )


@project.command()
@click.argument("name")
@output.json_option
@click.pass_obj
def show(client: Client, name: str, as_json: bool) -> None:
    """Show one project.

    \b
    Example:
      agentctl project show shop
    """
    _show(client.projects.get(name), as_json=as_json)


@project.command("set")
@click.argument("name")
@click.option("--path", type=PATH, help="Its folder has moved, or was replaced.")
@click.option("--owner", metavar="PERSON", help="Administrators: hand it over.")
@output.json_option
@click.pass_obj
def change(client: Client, /, name: str, as_json: bool, **fields: Any) -> None:
    """Change a project.

    \b
    Example:
      agentctl project set shop --path /srv/new/shop
    """
    _show(client.projects.change(name, ChangeProject(**fields)), as_json=as_json)


@project.command()
@click.argument("name")
@click.argument("person")
@click.option("--role", type=click.Choice(["editor", "reader"]), required=True)
@output.json_option
@click.pass_obj
def share(client: Client, name: str, person: str, role: str, as_json: bool) -> None:
    """Let a person edit or read a project.

    \b
    Example:
      agentctl project share shop bob --role editor
    """
    _show(client.projects.share(name, person, Role(role)), as_json=as_json)


@project.command()
@click.argument("name")
@click.argument("person")
@output.json_option
@click.pass_obj
def unshare(client: Client, name: str, person: str, as_json: bool) -> None:
    """Take a person's role away, and stop their sessions in the project.

    \b
    Example:
      agentctl project unshare shop bob
    """
    _show(client.projects.unshare(name, person), as_json=as_json)


@project.command()
@click.argument("name")
@output.json_option
@click.pass_obj
def remove(client: Client, name: str, as_json: bool) -> None:
    """Forget a project. Its folder is not touched.

    \b
    Example:
      agentctl project remove shop
    """
    removed = client.projects.remove(name)
    if as_json:
        output.print_json(removed)
