"""`agentctl suggestions`: what readers and agents have proposed, or asked for."""

import sys
import time
from typing import BinaryIO

import click

from agentd.client import Client
from agentd.client.suggestions import SuggestionCalls
from agentd.ctl import output
from agentd.errors import Invalid
from agentd.protocol.suggestions import MAX_PATCH, Suggest, SuggestionInfo
from agentd.protocol.text import printable

_GIST = 60

_number = click.argument("number", metavar="ID", type=click.IntRange(1))
_project = click.option("-p", "--project", metavar="NAME", help="Only this project's.")
_all = click.option(
    "--all", "decided_too", is_flag=True, help="Include applied and dismissed ones."
)


@click.group(invoke_without_command=True)
@_project
@_all
@output.json_option
@click.pass_context
def suggestions(
    context: click.Context, project: str | None, decided_too: bool, as_json: bool
) -> None:
    """List, read and decide the changes, hosts and paths that were asked for.

    \b
    Examples:
      agentctl suggestions
      agentctl suggestions show 7
      agentctl suggestions apply 7
    """
    if context.invoked_subcommand is None:
        context.forward(list_suggestions)


@suggestions.command("list")
@_project
@_all
@output.json_option
@click.pass_obj
def list_suggestions(client: Client, project: str | None, decided_too: bool, as_json: bool) -> None:
    """List the open suggestions for your projects, and those that you made.

    \b
    Example:
      agentctl suggestions list -p shop --all
    """
    found = SuggestionCalls(client.connection).all(project, decided_too=decided_too)
    if as_json:
        output.print_json(found)
    else:
        output.table(("id", "project", "from", "kind", "state", "age", "about"), map(_row, found))


@suggestions.command()
@_number
@click.option("--patch", "only_patch", is_flag=True, help="Print only the patch.")
@output.json_option
@click.pass_obj
def show(client: Client, number: int, only_patch: bool, as_json: bool) -> None:
    """Print a suggestion in full, with its patch.

    \b
    Example:
      agentctl suggestions show 7 --patch > fix.diff
    """
    found = SuggestionCalls(client.connection).get(number)
    if as_json:
        output.print_json(found)
        return
    patch = found.patch or ""
    if not only_patch:
        names = ("id", "project", "person", "session", "kind", "subject", "state")
        output.fields({name: getattr(found, name) for name in names})
        print(f"\n{printable(found.text)}", end="\n\n" if patch else "\n")
    # Redirected, the patch is exact. On a terminal, its control characters are escaped.
    print(patch if only_patch and not sys.stdout.isatty() else printable(patch), end="")


@suggestions.command()
@click.argument("project")
@click.argument("text")
@click.option("--patch", type=click.File("rb"), metavar="FILE", help="A diff; - is stdin.")
@output.json_option
@click.pass_obj
def add(client: Client, project: str, text: str, patch: BinaryIO | None, as_json: bool) -> None:
    """Suggest a change to a project's owner.

    \b
    Example:
      git diff | agentctl suggestions add shop 'Fix the typo' --patch -
    """
    try:
        diff = patch.read(4 * MAX_PATCH + 4).decode("utf-8-sig") if patch else None
    except UnicodeDecodeError:
        cause = "the patch is not UTF-8, or is far too long"
        raise Invalid("bad_patch", cause, "make it with `git diff --binary`") from None
    _report(SuggestionCalls(client.connection).add(Suggest(project, text, diff)), as_json=as_json)


@suggestions.command()
@_number
@output.json_option
@click.pass_obj
def apply(client: Client, number: int, as_json: bool) -> None:
    """Apply a suggestion's patch or prompt, allow its host or grant its path. Read it first.

    \b
    Example:
      agentctl suggestions apply 7
    """
    _report(SuggestionCalls(client.connection).apply(number), as_json=as_json)


@suggestions.command()
@_number
@output.json_option
@click.pass_obj
def dismiss(client: Client, number: int, as_json: bool) -> None:
    """Turn a suggestion down, or withdraw your own.

    \b
    Example:
      agentctl suggestions dismiss 7
    """
    _report(SuggestionCalls(client.connection).dismiss(number), as_json=as_json)


def _row(found: SuggestionInfo) -> tuple[object, ...]:
    gist = " ".join(found.text.split())
    gist = gist if len(gist) <= _GIST else f"{gist[:_GIST]}..."
    kind = "patch" if found.has_patch else found.kind
    about = f"{found.subject}: {gist}" if found.subject else gist
    age = output.age(time.time() - found.created_at)
    return found.id, found.project, found.person, kind, found.state, age, about


def _report(found: SuggestionInfo, *, as_json: bool) -> None:
    if as_json:
        output.print_json(found)
    else:
        print(f"suggestion {found.id} is {found.state}")
