"""The options that describe a session, shared by every command that starts or plans one."""

import os
from collections.abc import Callable
from typing import Any, TypeVar

import click

from agentd.client import Client
from agentd.protocol import units
from agentd.protocol.sessions import NO_ACCOUNT, SessionInfo, StartSession

Decorated = TypeVar("Decorated", bound=Callable[..., Any])

PASS_THROUGH = {"allow_interspersed_args": False}
"""For a command that ends in ARGV: the program's own options are not ours."""


class Parsed(click.ParamType[Any]):
    """A value that a function reads, or refuses with ValueError."""

    def __init__(self, name: str, parse: Callable[[str], object]) -> None:
        self.name = name
        self._parse = parse

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        try:
            return self._parse(value) if isinstance(value, str) else value
        except ValueError as error:
            self.fail(str(error), param, ctx)


class _Path(Parsed):
    def shell_complete(self, ctx: click.Context, param: click.Parameter, incomplete: str) -> Any:
        return click.Path().shell_complete(ctx, param, incomplete)


def _variable(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals:
        raise ValueError(f"{text!r} has no value; write NAME=VALUE")
    return name, value


def _absolute(text: str) -> str:
    if not text:
        raise ValueError("the path is empty")
    return os.path.abspath(os.path.expanduser(text))


def _agent_socket(context: click.Context, _: click.Parameter, wanted: bool) -> str | None:
    if wanted and not os.environ.get("SSH_AUTH_SOCK"):
        context.fail("--ssh-agent needs SSH_AUTH_SOCK; start an agent with `eval $(ssh-agent)`")
    return _absolute(os.environ["SSH_AUTH_SOCK"]) if wanted else None


SIZE = Parsed("size", units.parse_size)
DURATION = Parsed("duration", units.parse_duration)
PATH = _Path("path", _absolute)


def _many(*names: str, **settings: Any) -> Callable[[Decorated], Decorated]:
    return click.option(*names, multiple=True, **settings)


# By name, not as LC_*: people pass tokens through ssh under that prefix.
_LOCALE_VARIABLES = (
    *("TZ", "LANG", "LANGUAGE", "LC_ALL", "LC_ADDRESS", "LC_COLLATE", "LC_CTYPE"),
    *("LC_IDENTIFICATION", "LC_MEASUREMENT", "LC_MESSAGES", "LC_MONETARY", "LC_NAME"),
    *("LC_NUMERIC", "LC_PAPER", "LC_TELEPHONE", "LC_TIME"),
)

_PROJECT = click.option(
    "-p", "--project", metavar="NAME", help="By default, the project you are in."
)
_OPTIONS: tuple[Callable[[Any], Any], ...] = (
    click.option("--plan", is_flag=True, help="Make the project read-only."),
    _many("--read", type=PATH, help="Let it read this host path."),
    _many("--write", type=PATH, help="Let it write this host path."),
    _many("--list", type=PATH, help="Let it list the names in this host folder."),
    _many("--protect", metavar="REL", help="Guard this path of the project; REL/ is a folder."),
    _many("--unprotect", metavar="REL", help="Owners: lift the guard on this path."),
    _many("--hide", metavar="REL", help="Hide this path of the project."),
    _many("--allow-host", "allow_hosts", metavar="HOST[:PORT]", help="Let it reach this host."),
    click.option(
        "--network", type=click.Choice(["none", "allowlist", "public"]), help="The network mode."
    ),
    _many("--env", type=Parsed("K=V", _variable), help="Set an environment variable."),
    click.option("--memory", type=SIZE, help="Limit its memory, as 512M."),
    click.option("--tasks", type=int, metavar="N", help="Limit its processes and threads."),
    click.option("--cpu", type=float, metavar="CORES", help="Limit its CPU, as 1.5."),
    click.option("--timeout", type=DURATION, help="Stop it after this long, as 30m."),
    click.option("--idle", type=DURATION, help="Stop it when it has done nothing for this long."),
    click.option("--tmp-size", type=SIZE, help="Limit its /tmp, as 512M."),
    _many(
        "--host-port", "host_ports", type=int, metavar="PORT", help="Forward this host port to it."
    ),
    click.option(
        "--ssh-agent", is_flag=True, callback=_agent_socket, help="Lend it your ssh-agent."
    ),
    _many("--secret", "secrets", metavar="[VAR=]NAME", help="Give it a secret, as a variable."),
    _many("--secret-file", "secret_files", metavar="NAME", help="Give it /agent/secrets/NAME."),
    click.option("--max-tokens", type=int, metavar="N", help="Stop it after this many tokens."),
    click.option("--worktree", metavar="BRANCH", help="Work in a git worktree of its own."),
    click.option(
        "--checkpoint/--no-checkpoint",
        default=None,
        help="Take checkpoints, for `undo`. On by default, except for exec.",
    ),
    click.option("--account", metavar="NAME", help="Use this shared provider account."),
    click.option(
        "--no-account",
        "account",
        flag_value=NO_ACCOUNT,
        help="Use your own key or login, and no default account.",
    ),
    click.option("--provider", metavar="NAME", help="Send its model calls to this provider."),
    click.option(
        "--no-defaults",
        "defaults",
        flag_value=False,
        default=True,
        help="Leave out the options that are saved for the project.",
    ),
)

agent_option = click.option(
    "-a", "--agent", default="shell", metavar="AGENT", help="The agent's profile."
)


def session_options(command: Decorated, *, with_project: bool = True) -> Decorated:
    """Add the options. Each is passed as a keyword named after its field of StartSession."""
    for option in reversed(_OPTIONS):
        command = option(command)
    return _PROJECT(command) if with_project else command


def conversation_options(command: Decorated) -> Decorated:
    """Those of a session, and the other fields of StartConversation."""
    agent = "By default the project's, or claude."
    for option in (
        click.option("--auto-approve", is_flag=True, help="Allow every tool call without asking."),
        click.option("--channel", is_flag=True, help="Read-only, with a separate home."),
        click.option("-a", "--agent", default="claude", metavar="AGENT", help=agent),
    ):
        command = option(command)
    return session_options(command)


def todays_ssh_agent(client: Client, session: SessionInfo) -> str | None:
    """For a session that was lent one."""
    socket = None if client.connection.is_remote else os.environ.get("SSH_AUTH_SOCK")
    return _absolute(socket) if socket and session.ssh_agent else None


def current_folder(client: Client) -> str | None:
    """Unless it is gone, or means nothing on the daemon's host."""
    try:
        return None if client.connection.is_remote else os.getcwd()
    except FileNotFoundError:
        return None


def search_path(client: Client) -> tuple[str, ...]:
    """Where the daemon is to look for the caller's own agents."""
    folders = [] if client.connection.is_remote else os.get_exec_path()
    return tuple(folder for folder in folders if os.path.isabs(folder))


def time_zone_and_locale(client: Client) -> dict[str, str]:
    """The only variables of the caller's that a session gets without --env."""
    # Not from os.environ, to which Python adds an LC_CTYPE of its own in the C locale.
    with open("/proc/self/environ", "rb") as file:
        variables = (os.fsdecode(entry).partition("=") for entry in file.read().split(b"\0"))
    found = {name: value for name, _, value in variables if name in _LOCALE_VARIABLES}
    # TZ may name a link in the caller's home, which no session sees.
    if os.path.isabs(zone := found.get("TZ", "").removeprefix(":")):
        found["TZ"] = f":{os.path.realpath(zone)}"
        if client.connection.is_remote and (name := found.pop("TZ").partition("/zoneinfo/")[2]):
            found["TZ"] = name
    return found


def start_request(client: Client, /, **options: Any) -> StartSession:
    options["env"] = time_zone_and_locale(client) | dict(options["env"])
    return StartSession(**options, cwd=current_folder(client), search_path=search_path(client))
