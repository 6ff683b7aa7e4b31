"""The `agentctl` command, and where each of its subcommands lives."""

# ruff: noqa: E402
import gc

# Imports trigger many collections and free nothing. The end of this file turns the collector on.
gc.disable()

import importlib
import io
import os
import signal
import sys
from typing import Any

import click

from agentd import __version__
from agentd.client import Client
from agentd.ctl import output, remote
from agentd.errors import AgentdError

# By heading in the help. Each name is a click command in that module of this package.
_SECTIONS = {
    "Sessions": {
        "run": "run",
        "exec": "exec",
        "ask": "ask",
        "attach": "run",
        **dict.fromkeys(("shell", "cp"), "shell"),
        "resume": "resume",
        "top": "top",
        **dict.fromkeys(("ps", "show", "wait", "stop"), "sessions"),
        **dict.fromkeys(("screen", "logs", "keys"), "terminal"),
        **dict.fromkeys(("send", "approve", "deny"), "messages"),
    },
    "Conversations": {
        "chat": "chat",
        **dict.fromkeys(("conversations", "transcript", "answer", "cancel"), "conversations"),
        "acp": "acp",
    },
    "Jobs": {"job": "jobs", **dict.fromkeys(("schedule", "trigger"), "schedules")},
    "The shared folder": {
        **dict.fromkeys(("diff", "undo", "checkpoints"), "history"),
        "worktree": "worktrees",
        **dict.fromkeys(("leases", "held", "trust"), "folder"),
        "suggestions": "suggestions",
    },
    "What is allowed, and what happened": {
        "policy": "policy",
        **dict.fromkeys(("denials", "allow", "forward"), "network"),
        "grant": "grants",
        "secret": "secrets",
        "usage": "usage",
        "budget": "budgets",
        "audit": "audit",
    },
    "Agents, projects and people": {
        "agent": "agents",
        "login": "logins",
        "home": "home",
        "notify": "notifications",
        "account": "accounts",
        "provider": "providers",
        "project": "projects",
        "guests": "guests",
        "person": "people",
        **dict.fromkeys(("apply", "export"), "team"),
        "group": "groups",
        "token": "tokens",
    },
    "The daemon": {
        **dict.fromkeys(("status", "events", "shutdown"), "daemon"),
        **dict.fromkeys(("reload", "metrics"), "service"),
        "web": "web",
        "cluster": "cluster",
        "doctor": "doctor",
        "disk": "disk",
        **dict.fromkeys(("install", "uninstall"), "install"),
        **dict.fromkeys(("backup", "restore"), "backups"),
        "completion": "completion",
    },
}
COMMANDS = {name: module for section in _SECTIONS.values() for name, module in section.items()}

_COMPLETING = "_AGENTCTL_COMPLETE" in os.environ


class _Commands(click.Group):
    """Imports only the command that is run."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        module = importlib.import_module(f"{__package__}.{COMMANDS[cmd_name]}")
        commands = (value for value in vars(module).values() if isinstance(value, click.Command))
        found = next((command for command in commands if command.name == cmd_name), None)
        if found and _COMPLETING:
            _install_completion(found)
        return found

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        if args[0] not in COMMANDS and not ctx.resilient_parsing:
            from agentd.ctl import names

            if meant := names.nearest(args[0], list(COMMANDS)):
                ctx.fail(f"No such command {args[0]!r}. Did you mean {meant!r}?")
        return super().resolve_command(ctx, args)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, COMMANDS))
        for heading, section in _SECTIONS.items():
            commands = filter(None, (self.get_command(ctx, name) for name in section))
            room = formatter.width - width - 4
            with formatter.section(heading):
                formatter.write_dl(
                    [(f"{each.name:{width}}", each.get_short_help_str(room)) for each in commands]
                )

    def invoke(self, ctx: click.Context) -> Any:
        arguments = list(ctx.args)
        try:
            return super().invoke(ctx)
        except click.UsageError as error:
            from agentd.ctl import hints

            raise hints.escaped(hints.about_order(error, arguments)) from None
        except AgentdError as error:
            output.complain(error)  # inside the context, whose client can look up a similar name
            sys.exit(1)
        except KeyboardInterrupt:
            sys.exit(128 + signal.SIGINT)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.option("--socket", "socket_path", metavar="PATH", help="The daemon's control socket.")
@click.option(
    "--host",
    metavar="URL",
    expose_value=False,
    help="Another host: ssh://HOST, https://HOST, or a name from client.toml.",
)
@click.option(
    "--token-file",
    metavar="FILE",
    expose_value=False,
    help="The token for --host https://. By default, AGENTD_TOKEN.",
)
@click.option("--as", "act_as", metavar="PERSON", help="Administrators: act as this person.")
@click.version_option(__version__, message="agentctl %(version)s")
@click.pass_context
def agentctl(context: click.Context, socket_path: str | None, act_as: str | None) -> None:
    """Run coding agents and commands, confined.

    \b
    Examples:
      agentctl run -a claude -n review   start an agent in this project
      agentctl top                       watch every session
      agentctl undo review               take its changes back
    """
    context.obj = context.obj or Client(socket_path, act_as=act_as)
    if sys.stdout:  # flush while click still handles a broken pipe
        context.call_on_close(sys.stdout.flush)


def _install_completion(command: click.Command) -> None:
    from agentd.ctl import completion

    completion.install(command)


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.encoding != "utf-8":
        sys.stdout.reconfigure(errors="backslashreplace")  # a name may have any letter
    try:
        if _COMPLETING:
            _install_completion(agentctl)
        arguments, client = remote.route(sys.argv[1:])
        agentctl(arguments, prog_name="agentctl", obj=client)
    except AgentdError as error:
        output.complain(error)
        sys.exit(1)
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)


gc.freeze()  # this also shortens the collection at exit
gc.enable()
