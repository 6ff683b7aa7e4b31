"""`agentctl leases` and `trust`: the shared folder."""

import os
import sys
from collections.abc import Sequence
from dataclasses import replace

import click

from agentd.client import Client
from agentd.client.folder import FolderCalls
from agentd.ctl import output
from agentd.ctl.private import with_daemon
from agentd.errors import Invalid, NotFound
from agentd.protocol.sessions import StartSession
from agentd.protocol.sharing import ReviewTrust, TrustItem, TrustReview
from agentd.protocol.text import one_line, printable

_COLOURS = {"+": "green", "-": "red", "@": "cyan"}


@click.command()
@click.option("-p", "--project", metavar="NAME", help="By default, all of yours.")
@output.json_option
@click.pass_obj
def leases(client: Client, project: str | None, as_json: bool) -> None:
    """List what agentd has put into shared folders, and which sessions hold it.

    \b
    Example:
      agentctl leases -p shop
    """
    held = FolderCalls(client.connection).leases(project)
    if as_json:
        return output.print_json(held)
    output.table(
        ("project", "path", "kind", "count", "holders"),
        ((one.project, one.path, one.kind, one.count, one.holders) for one in held),
    )


@click.command()
@click.argument("paths", nargs=-1, metavar="[REL]...")
@click.option("-p", "--project", metavar="NAME", help="By default, the one that you are in.")
@click.option("-y", "--yes", is_flag=True, help="Accept without being asked.")
@click.option("--list", "only_list", is_flag=True, help="Only list the files and their states.")
@click.option("--revoke", is_flag=True, help="Take your acceptance back.")
@output.json_option
@click.pass_obj
def trust(
    client: Client,
    paths: tuple[str, ...],
    project: str | None,
    yes: bool,
    only_list: bool,
    revoke: bool,
    as_json: bool,
) -> None:
    """Review the repository's hooks, MCP servers and permissions, and let your agents see them.

    \b
    Examples:
      agentctl trust                    see what is new or changed, and be asked
      agentctl trust --yes .mcp.json    accept one file, in a script
    """
    calls = FolderCalls(client.connection)
    request = ReviewTrust(project, os.getcwd())
    review = with_daemon(client, lambda: calls.trust(request))
    items = _named(review, paths)
    pending = [item for item in items if item.state in ("new", "changed")]
    if revoke:
        review = calls.trust(replace(request, revoke=tuple(item.path for item in items)))
    elif pending and not only_list and (yes or not as_json):
        if not as_json:
            _show(pending)
        if yes or _confirm("Let your agents use this?"):
            review = calls.trust(_accepting(request, pending))
    items = _named(review, paths)
    if as_json:
        return output.print_json(items)
    if not items:
        return output.tell(f"nothing in {review.project} needs your trust")
    output.table(("path", "state"), ((item.path, _state(item)) for item in items))


def offer(client: Client, start: StartSession) -> None:
    """Before a session starts on a terminal: ask about what would be held back from it."""
    if not (os.isatty(0) and os.isatty(2)):
        return
    calls = FolderCalls(client.connection)
    request = ReviewTrust(start.project, start.cwd, start.agent)
    if pending := [item for item in calls.trust(request).items if item.state in ("new", "changed")]:
        output.tell(
            "these files of the repository can run commands, or change what an agent may do"
        )
        _show(pending, err=True)
        if _confirm("Let your agents use them? If not, they stay hidden."):
            calls.trust(_accepting(request, pending))


def _named(review: TrustReview, paths: Sequence[str]) -> list[TrustItem]:
    wanted = {os.path.normpath(path) for path in paths}
    for path in wanted - {item.path for item in review.items}:
        cause = f"{path} is not a file of {review.project} that needs your trust"
        raise NotFound("no_such_path", cause, "`agentctl trust --list` shows those that do")
    return [item for item in review.items if not wanted or item.path in wanted]


def _accepting(request: ReviewTrust, items: Sequence[TrustItem]) -> ReviewTrust:
    return replace(request, accept={item.path: item.digest for item in items})


def _state(item: TrustItem) -> str:
    return f"{item.state}: {item.diff}" if item.state == "unreviewable" else item.state


def _show(items: Sequence[TrustItem], *, err: bool = False) -> None:
    for item in items:
        click.secho(f"{one_line(item.path)} ({item.state})", bold=True, err=err)
        for line in printable(item.diff).splitlines():
            colour = None if os.environ.get("NO_COLOR") else _COLOURS.get(line[:1])
            click.secho(line, fg=colour, err=err)
        click.echo(err=err)


def _confirm(question: str) -> bool:
    print(f"{question} [y/N] ", end="", file=sys.stderr, flush=True)
    answer = sys.stdin.readline()
    if not (answer or os.isatty(0)):
        print(file=sys.stderr)
        raise Invalid(
            "no_answer", "nothing was accepted, as nobody answered", "add --yes to accept"
        )
    return answer.strip().lower() in ("y", "yes")
