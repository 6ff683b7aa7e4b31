"""Shell completion, with the names that the daemon knows at that moment."""

from functools import partial

import click
from click import shell_completion
from click.shell_completion import CompletionItem

from agentd.client import Client
from agentd.ctl import names

VARIABLE = "_AGENTCTL_COMPLETE"

# Keyed by a parameter's name or metavar, so that a new command gets completion automatically.
_KINDS = {
    **dict.fromkeys(("session", "sessions", "words"), "session"),
    **dict.fromkeys(("person", "owner", "act_as", "transfer_to"), "person"),
    **dict.fromkeys(("branch", "worktree"), "branch"),
    **dict.fromkeys(("project", "crew"), "project"),
    **dict.fromkeys(("agent", "name[@version]"), "agent"),
    **dict.fromkeys(("jobs", "job_id"), "job"),
    "schedule": "schedule",
    "account": "account",
    "provider": "provider",
}
_TAKE_ENDED_SESSIONS = ("show", "logs", "resume", "diff", "undo", "checkpoints", "audit", "denials")
_TAKE_CONVERSATIONS = {
    **dict.fromkeys(("chat", "conversations", "answer", "cancel"), ("conversation",)),
    **dict.fromkeys(("send", "approve", "deny"), ("conversation", "live_session")),
    "transcript": ("conversation", "session"),
}


class _Bash(shell_completion.BashComplete):
    def get_completions(self, args: list[str], incomplete: str) -> list[CompletionItem]:
        # Bash makes three words of --agent=cl, and click would take the = for the value.
        return super().get_completions([word for word in args if word != "="], incomplete)


class _WholeWords(shell_completion.ShellComplete):
    """For shells that replace all of --agent=cl, of which click completes only the value."""

    def get_completions(self, args: list[str], incomplete: str) -> list[CompletionItem]:
        items = super().get_completions(args, incomplete)
        option, equals, _ = incomplete.partition("=")
        if not (equals and option.startswith("-")):
            return items
        return [CompletionItem(f"{option}={item.value}", item.type) for item in items]


class _Zsh(_WholeWords, shell_completion.ZshComplete):
    def source(self) -> str:
        # zsh has no completion until compinit has run. The first line is for $fpath, and must stay.
        tag, _, rest = super().source().partition("\n")
        return f"{tag}\n(( $+functions[compdef] )) || {{ autoload -Uz compinit; compinit }}\n{rest}"


class _Fish(_WholeWords, shell_completion.FishComplete):
    pass


_SHELLS = {
    shell.name: shell_completion.add_completion_class(shell) for shell in (_Bash, _Zsh, _Fish)
}


@click.command()
@click.argument("shell", type=click.Choice(list(_SHELLS)))
@click.pass_context
def completion(context: click.Context, shell: str) -> None:
    """Print the script that completes commands, options and live names.

    \b
    Examples:
      eval "$(agentctl completion bash)"      in ~/.bashrc
      eval "$(agentctl completion zsh)"       in ~/.zshrc
      agentctl completion fish | source       in ~/.config/fish/config.fish
    """
    print(_SHELLS[shell](context.find_root().command, {}, "agentctl", VARIABLE).source())


def install(command: click.Command, group: str = "") -> None:
    """Make the parameters of a command and its subcommands complete the daemon's names."""
    for parameter in command.params:
        kind = _KINDS.get(parameter.name or "") or _KINDS.get((parameter.metavar or "").lower())
        if parameter.name == "name" and isinstance(parameter, click.Argument):
            kind = None if command.name == "add" else group
        if kind == "session" and command.name not in _TAKE_ENDED_SESSIONS:
            kind = "live_session"
        if parameter.name == "argv":
            kind = "file"
        kinds: tuple[str, ...] = (kind,) if kind else ()
        if (parameter.metavar or "").startswith("PERSON|@GROUP"):
            kinds = ("person", "@group")
        if parameter.name in ("name", "session"):
            kinds = _TAKE_CONVERSATIONS.get(group or command.name or "", kinds)
        if kinds:
            parameter.shell_complete = partial(_complete, kinds)  # type: ignore[method-assign]
    for subcommand in command.commands.values() if isinstance(command, click.Group) else ():
        install(subcommand, command.name or "")


def _complete(kinds: tuple[str, ...], ctx: click.Context, incomplete: str) -> list[CompletionItem]:
    if kinds == ("file",):
        return [CompletionItem(incomplete, "file")]
    given = ctx.find_root().params
    client = Client(given.get("socket_path"), act_as=given.get("act_as"))
    known = sorted({name for kind in kinds for name in names.known(client, kind)})
    return [CompletionItem(name) for name in known if name.startswith(incomplete)]
