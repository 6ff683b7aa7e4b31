"""`agentctl project defaults`, and the default agent for the commands that start one."""

import os
import shlex
from collections.abc import Callable, Iterable
from dataclasses import fields, replace
from typing import Any

import click
from click.core import ParameterSource

from agentd.client import Client
from agentd.ctl import output
from agentd.ctl.options import Decorated, current_folder, session_options
from agentd.errors import NotFound
from agentd.protocol import options
from agentd.protocol.defaults import GRANTS, Defaults, SavedDefaults
from agentd.protocol.options import Option, is_personal
from agentd.protocol.sessions import StartSession

_NAMES = [field.name for field in fields(Defaults)]


def unset_option(names: Iterable[str], text: str) -> Callable[[Decorated], Decorated]:
    """`--unset OPTION`. It is passed as the names of the fields."""
    by_flag = {options.flag_of(name): name for name in names}

    def as_fields(_: click.Context, __: click.Parameter, flags: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(by_flag[flag] for flag in flags)

    choice = click.Choice(sorted(by_flag))
    return click.option(
        "--unset", multiple=True, type=choice, metavar="OPTION", callback=as_fields, help=text
    )


@click.command()
@click.argument("name")
@click.option("-a", "--agent", metavar="AGENT", help="For `run` and `ask`, unless one is named.")
@session_options
@unset_option(_NAMES, "Remove what you saved for this option, as in --unset host-port.")
@click.option("--clear", is_flag=True, help="Remove all that you saved.")
@output.json_option
@click.pass_obj
def defaults(
    client: Client, /, name: str, unset: tuple[str, ...], clear: bool, as_json: bool, **given: Any
) -> None:
    """Show or save the options that each of a project's sessions gets.

    The owner's and an administrator's reach colleagues too, but never with a secret or a private
    folder. An editor's are their own. A list grows, and any other value is replaced.

    \b
    Examples:
      agentctl project defaults shop -a claude --host-port 5432 --env RAILS_ENV=test
      agentctl project defaults shop --unset host-port
    """
    saved = client.projects.defaults(name)
    given["env"] = dict(given["env"])
    more = list(options.given(Defaults(**given)))
    if more or unset or clear:
        own = next((each.options for each in saved if each.own), Defaults())
        own = options.added(options.without(own, _NAMES if clear else unset), more)
        saved = client.projects.set_defaults(name, own)
    if as_json:
        return output.print_json(saved)
    output.table(
        ("option", "saved by", "for"),
        (
            (_as_typed(option), each.person, _reach(each, option))
            for each in saved
            for option in options.given(each.options)
        ),
    )


defaults.params = [
    param
    for param in defaults.params
    if param.name in (*_NAMES, "name", "unset", "clear", "as_json")
]


def _reach(saved: SavedDefaults, option: Option) -> str:
    if not saved.shared or is_personal(option):
        return "you"
    return "all, if anybody may grant it" if option.name in GRANTS else "all"


def _as_typed(option: Option) -> str:
    return f"{option}={shlex.quote(option.value[1])}" if option.name == "env" else str(option)


def project_here(client: Client) -> str:
    return project_at(client, current_folder(client))


def project_at(client: Client, folder: str | None) -> str:
    if folder is None:
        raise NotFound("no_such_project", "no project is named", "name one with -p")
    here = os.path.join(folder, "")
    holding = [each for each in client.projects.all() if here.startswith(f"{each.path}/")]
    if not holding:
        raise NotFound("no_such_project", f"no project of yours holds {here}", "name one with -p")
    return max(holding, key=lambda each: len(each.path)).name


def with_default_agent(client: Client, request: StartSession) -> StartSession:
    """For a command that has --agent. It stays as it is if an agent or a program was named."""
    source = click.get_current_context().get_parameter_source("agent")
    if request.argv or not request.defaults or source is not ParameterSource.DEFAULT:
        return request
    try:
        saved = client.projects.defaults(request.project or project_at(client, request.cwd))
    except NotFound:  # the start says so, or registers the folder
        return request
    agents = (each.options.agent for each in saved)
    return replace(request, agent=next(filter(None, agents), request.agent))
