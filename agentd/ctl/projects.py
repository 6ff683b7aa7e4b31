"""`agentctl project`: registering and sharing folders."""

import re
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from agentd.client import Client
from agentd.ctl import output
from agentd.ctl.defaults import defaults
from agentd.ctl.options import PATH, Decorated
from agentd.errors import Invalid
from agentd.protocol.projects import AddProject, ChangeProject, Kind, ProjectInfo, Role
from agentd.protocol.sharing import Route

_UNSHOWN = ("notices", "groups", "members")

_holders_argument = click.argument("holders", metavar="PERSON|@GROUP...", nargs=-1, required=True)


def _holders(project: ProjectInfo) -> list[list[str]]:
    """The editors and the readers. Each group is followed by those who get the role from it."""

    def of(role: Role) -> list[str]:
        members = [member for member in project.members if member.role is role]
        found = [member.person for member in members if member.own_role is role]
        for group in (group for group, held in project.groups.items() if held is role):
            people = ", ".join(member.person for member in members if group in member.groups)
            found.append(f"@{group} ({people})" if people else f"@{group}")
        return found

    return [of(Role.EDITOR), of(Role.READER)]


def _show(project: ProjectInfo, *, as_json: bool) -> None:
    if as_json:
        output.print_json(project)
    else:
        shown = {name: item for name, item in asdict(project).items() if name not in _UNSHOWN}
        shown["editors"], shown["readers"] = _holders(project)
        lengths = {mode: f"{len(text)} characters" for mode, text in project.prompts.items()}
        for name, by_mode in (("prompts", lengths), ("skills", project.skills)):
            shown[name] = [f"{mode}: {item}" if mode else item for mode, item in by_mode.items()]
        output.fields(shown)
        output.tell(*project.notices)


def _by_mode(values: tuple[str, ...]) -> dict[str, str]:
    pairs = (re.fullmatch(r"(?:([a-z]+)=)?(.*)", value, re.DOTALL) for value in values)
    return {pair[1] or "": pair[2] for pair in pairs if pair}


def _prompts(_: click.Context, __: click.Parameter, values: tuple[str, ...]) -> object:
    return {mode: path and _read_prompt(path) for mode, path in _by_mode(values).items()} or None


def _read_prompt(path: str) -> str:
    try:
        return Path(path).expanduser().read_text(encoding="utf-8-sig")
    except OSError as error:
        cause = f"cannot read {path}: {error.strerror}"
        raise Invalid("bad_prompt", cause, "name a text file") from error
    except UnicodeDecodeError as error:
        cause = f"{path} is not UTF-8, at byte {error.start}"
        raise Invalid("bad_prompt", cause, "save it as UTF-8") from error


def _skills(_: click.Context, __: click.Parameter, values: tuple[str, ...]) -> object:
    return {mode: path and PATH(path) for mode, path in _by_mode(values).items()} or None


def _paths(_: click.Context, __: click.Parameter, values: tuple[str, ...]) -> object:
    return tuple(filter(None, values)) if values else None


def _settings_options(command: Decorated) -> Decorated:
    """Add the options. Each is passed as a keyword named after its field of SetProjectSettings."""
    for names, metavar, callback, text in (
        (["--hide"], "REL", _paths, "Hide this path from every session."),
        (["--unprotect"], "REL", _paths, "Lift this guard in every session."),
        (["--protect"], "REL", _paths, "Guard this path in every session; REL/ is a folder."),
        (["--skills"], "[MODE=]DIR", _skills, "A folder with one skill in each subfolder."),
        (["--prompt-file", "prompts"], "[MODE=]FILE", _prompts, "The prompt for its agents."),
    ):
        option = click.option(*names, multiple=True, metavar=metavar, callback=callback, help=text)
        command = option(command)
    text = "Let the owner read everybody's later sessions here. Each start says so."
    command = click.option("--owner-reads/--no-owner-reads", default=None, help=text)(command)
    routes = click.Choice([route.value for route in Route])
    text = "Send the prompt as a block in AGENTS.md, or privately, writing nothing."
    return click.option("--instructions", type=routes, help=text)(command)


@click.group()
def project() -> None:
    """Register folders as projects, and share them.

    \b
    Example:
      agentctl project list
    """


project.add_command(defaults)


@project.command()
@click.argument("name")
@click.argument("path", type=PATH)
@click.option("--owner", metavar="PERSON", help="By default, you.")
@click.option("--kind", type=click.Choice([kind.value for kind in Kind]), default=Kind.CODE.value)
@click.option("--editor", "editors", multiple=True, metavar="PERSON|@GROUP", help="Let them edit.")
@click.option("--reader", "readers", multiple=True, metavar="PERSON|@GROUP", help="Let them read.")
@_settings_options
@output.json_option
@click.pass_obj
def add(client: Client, /, as_json: bool, **fields: Any) -> None:
    """Register a folder.

    \b
    Example:
      agentctl project add shop /srv/shop --owner alice --editor @developers
    """
    _show(client.projects.add(AddProject(**fields)), as_json=as_json)


@project.command("list")
@output.json_option
@click.pass_obj
def list_projects(client: Client, as_json: bool) -> None:
    """List your projects, with their live sessions and who has a role.

    \b
    Example:
      agentctl project list --json
    """
    projects = client.projects.all()
    if as_json:
        return output.print_json(projects)
    output.table(
        ("name", "kind", "owner", "sessions", "path", "editors", "readers"),
        ((p.name, p.kind, p.owner, p.sessions, p.path, *_holders(p)) for p in projects),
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
@click.option("--path", type=PATH, help="Register its moved or replaced folder.")
@click.option("--owner", metavar="PERSON", help="Administrators: change its owner.")
@_settings_options
@output.json_option
@click.pass_obj
def change(client: Client, /, name: str, as_json: bool, **fields: Any) -> None:
    """Change a project, from its next session on.

    Each of --protect, --unprotect and --hide replaces its saved list. An empty value, as in
    --hide '' or --prompt-file '', removes what was saved.

    \b
    Examples:
      agentctl project set shop --prompt-file rules.md --protect deploy/ --hide secrets/
      agentctl project set shop --path /srv/new/shop
    """
    _show(client.projects.change(name, ChangeProject(**fields)), as_json=as_json)


@project.command()
@click.argument("name")
@_holders_argument
@click.option("--role", type=click.Choice(["editor", "reader"]), required=True)
@output.json_option
@click.pass_obj
def share(client: Client, name: str, holders: tuple[str, ...], role: str, as_json: bool) -> None:
    """Let people or groups edit or read a project.

    \b
    Examples:
      agentctl project share shop bob --role editor
      agentctl project share shop @support carol --role reader
    """
    if len(holders) == 1:
        shared = client.projects.share(name, holders[0], Role(role))
    else:
        shared = client.projects.set_roles(name, dict.fromkeys(holders, Role(role)))
    _show(shared, as_json=as_json)


@project.command()
@click.argument("name")
@_holders_argument
@output.json_option
@click.pass_obj
def unshare(client: Client, name: str, holders: tuple[str, ...], as_json: bool) -> None:
    """Take people's or groups' roles away, and stop the sessions that depended on them.

    \b
    Example:
      agentctl project unshare shop bob
    """
    if len(holders) == 1:
        unshared = client.projects.unshare(name, holders[0])
    else:
        unshared = client.projects.set_roles(name, dict.fromkeys(holders))
    _show(unshared, as_json=as_json)


@project.command()
@click.argument("name")
@output.json_option
@click.pass_obj
def remove(client: Client, name: str, as_json: bool) -> None:
    """Unregister a project. Its folder is not touched.

    \b
    Example:
      agentctl project remove shop
    """
    removed = client.projects.remove(name)
    if as_json:
        output.print_json(removed)
    else:
        output.tell(*removed.notices)
