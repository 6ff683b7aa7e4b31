"""Shell completion, with the names that the daemon knows at that moment."""

from functools import partial

import click
from click.shell_completion import CompletionItem, get_completion_class

from agentd.client import Client
from agentd.ctl import names

VARIABLE = "_AGENTCTL_COMPLETE"

# By a parameter's name or its metavar, so that a new command has completion without asking for it.
_KINDS = {
    **dict.fromkeys(("session", "sessions", "words"), "session"),
    **dict.fromkeys(("person", "owner", "act_as"), "person"),
    **dict.fromkeys(("branch", "worktree"), "branch"),
    "project": "project",
    "agent": "agent",
    "account": "account",
}
_TAKE_ENDED_SESSIONS = ("show", "logs", "resume", "diff", "undo", "checkpoints", "audit", "denials")


@click.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@click.pass_context
def completion(context: click.Context, shell: str) -> None:
    """Print the script that completes commands, options and live names.

    \b
    Examples:
      eval "$(agentctl completion bash)"      in ~/.bashrc
      eval "$(agentctl completion zsh)"       in ~/.zshrc
      agentctl completion fish | source       in ~/.config/fish/config.fish
    """
    script = get_completion_class(shell)
    assert script
    print(script(context.find_root().command, {}, "agentctl", VARIABLE).source())


def teach(command: click.Command, group: str = "") -> None:
    """Give a command's parameters, and those of its subcommands, their live names."""
    for parameter in command.params:
        kind = _KINDS.get(parameter.name or "") or _KINDS.get((parameter.metavar or "").lower())
        if parameter.name == "name" and isinstance(parameter, click.Argument):
            kind = None if command.name == "add" else group
        if kind == "session" and command.name not in _TAKE_ENDED_SESSIONS:
            kind = "live_session"
        if kind:
            parameter.shell_complete = partial(_complete, kind)  # type: ignore[method-assign]
    for subcommand in command.commands.values() if isinstance(command, click.Group) else ():
        teach(subcommand, command.name or "")


def _complete(kind: str, ctx: click.Context, incomplete: str) -> list[CompletionItem]:
    given = ctx.find_root().params
    client = Client(given.get("socket_path"), act_as=given.get("act_as"))
    return [
        CompletionItem(name) for name in names.known(client, kind) if name.startswith(incomplete)
    ]
