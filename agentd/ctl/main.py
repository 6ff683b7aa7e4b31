"""The `agentctl` command, and where each of its subcommands lives."""

import importlib
import signal
import sys
from importlib.util import find_spec

import click

from agentd import __version__
from agentd.client import Client
from agentd.ctl import output
from agentd.errors import AgentdError

# Each name is a click command in that module of this package.
COMMANDS = {
    "run": "running",
    "exec": "executing",
    "ask": "asking",
    "attach": "running",
    "resume": "resuming",
    "top": "top",
    **dict.fromkeys(("ps", "show", "wait", "stop"), "sessions"),
    **dict.fromkeys(("screen", "logs", "keys"), "terminal"),
    **dict.fromkeys(("send", "approve", "deny"), "messages"),
    **dict.fromkeys(("diff", "undo", "checkpoints"), "history"),
    **dict.fromkeys(("leases", "trust"), "folder"),
    "suggestions": "suggestions",
    "policy": "policy",
    **dict.fromkeys(("denials", "allow", "forward"), "network"),
    "grant": "grants",
    "secret": "secrets",
    "usage": "usage",
    "audit": "audit",
    "agent": "agents",
    "login": "logins",
    "account": "accounts",
    "project": "projects",
    "person": "people",
    **dict.fromkeys(("status", "events", "shutdown"), "daemon"),
    "doctor": "doctor",
    **dict.fromkeys(("install", "uninstall"), "installing"),
    **dict.fromkeys(("backup", "restore"), "backups"),
    "completion": "completion",
}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS or not find_spec(f"{__package__}.{COMMANDS[cmd_name]}"):
            return None
        module = importlib.import_module(f"{__package__}.{COMMANDS[cmd_name]}")
        commands = (value for value in vars(module).values() if isinstance(value, click.Command))
        return next((command for command in commands if command.name == cmd_name), None)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.option("--socket", "socket_path", metavar="PATH", help="The daemon's control socket.")
@click.option("--as", "act_as", metavar="PERSON", help="Administrators: act as this person.")
@click.version_option(__version__, message="agentctl %(version)s")
@click.pass_context
def agentctl(context: click.Context, socket_path: str | None, act_as: str | None) -> None:
    """Run coding agents and commands, confined."""
    context.obj = Client(socket_path, act_as=act_as)


def main() -> None:
    try:
        agentctl(prog_name="agentctl")
    except AgentdError as error:
        output.complain(error)
        sys.exit(1)
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
