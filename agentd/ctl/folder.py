"""`agentctl leases`, `held` and `trust`: the shared folder."""

import os
import sys
from collections.abc import Iterator, Sequence
from dataclasses import replace

import click

from agentd.client import Client
from agentd.client.folder import FolderCalls
from agentd.ctl import output
from agentd.ctl.options import current_folder
from agentd.ctl.private import with_daemon
from agentd.errors import Invalid, NotFound
from agentd.protocol.home import HomeChange
from agentd.protocol.sessions import StartSession
from agentd.protocol.sharing import ReviewTrust, TrustItem, TrustReview
from agentd.protocol.text import one_line, spelled_out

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
@output.json_option
@click.pass_obj
def held(client: Client, as_json: bool) -> None:
    """List the projects in which changes wait for `agentctl trust`, and whose they are.

    \b
    Example:
      agentctl held
    """
    found = client.folder.held()
    if as_json:
        return output.print_json(found)
    output.table(("project", "from"), ((one.project, one.person) for one in found))


@click.command()
@click.argument("paths", nargs=-1, metavar="[REL]...")
@click.option("-p", "--project", metavar="NAME", help="By default, the one that you are in.")
@click.option("-y", "--yes", is_flag=True, help="Accept and apply without being asked.")
@click.option("--list", "only_list", is_flag=True, help="Only list the files and their states.")
@click.option("--revoke", is_flag=True, help="Take your acceptance back.")
@click.option("--discard", is_flag=True, help="Throw held changes away.")
@click.option("--from", "held_by", metavar="PERSON", help="That person's held changes.")
@output.json_option
@click.pass_obj
def trust(
    client: Client,
    paths: tuple[str, ...],
    project: str | None,
    yes: bool,
    only_list: bool,
    revoke: bool,
    discard: bool,
    held_by: str | None,
    as_json: bool,
) -> None:
    """Review what can run commands: the repository's agent settings, and held changes.

    Hooks, MCP servers and permissions in the repository are hidden from your agents until you
    accept them. What sessions wrote to git's config, its hooks or an agent's folder is held until
    the project's owner applies it.

    \b
    Examples:
      agentctl trust                    see what is new, changed or held, and be asked
      agentctl trust --yes .mcp.json    accept one file, in a script
      agentctl trust --from bob         review what bob's sessions changed
      agentctl trust --discard .git/config
    """
    if revoke and discard:
        raise click.UsageError("--revoke and --discard cannot be given together")
    calls = FolderCalls(client.connection)
    request = ReviewTrust(project, current_folder(client), held=True, held_by=held_by)
    review = with_daemon(client, lambda: calls.trust(request))
    items = _named(review, paths, held_by)
    if missing := [path for path in paths if not _named(review, [path], held_by)]:
        cause = f"{missing[0]} is not a file of {review.project} that needs your trust"
        raise NotFound("no_such_path", cause, "`agentctl trust --list` shows those that do")
    held = [item for item in items if item.held_by]
    pending = [item for item in items if item.state in ("new", "changed", "held")]
    may_ask = not only_list and (yes or not as_json)
    if revoke:
        names = tuple(item.path for item in items if item not in held)
        review = calls.trust(replace(request, revoke=names))
    elif discard:
        if held and may_ask and _agrees(held, "Throw these changes away?", yes, as_json):
            seen = {item.path: item.digest for item in held}
            review = calls.trust(replace(request, discard=tuple(seen), discard_digests=seen))
            _report("discarded", held, as_json)
    elif pending and may_ask:
        allowed = [item for item in pending if review.may_apply or paths or item not in held]
        if not as_json:
            show_diffs([item for item in pending if item not in allowed])
        if allowed and _agrees(allowed, _question(allowed), yes, as_json):
            review = calls.trust(_accepting(request, allowed))
            _report("applied", [item for item in allowed if item.held_by], as_json)
    items = _named(review, paths, held_by)
    if as_json:
        return output.print_json(items)
    if items:
        output.table(("path", "state"), ((item.path, _state(item)) for item in items))
    else:
        output.tell(f"nothing {'there' if paths else f'in {review.project}'} needs your trust")
    output.tell(*_next_steps(review, items))


def _agrees(items: Sequence[TrustItem], question: str, yes: bool, as_json: bool) -> bool:
    if not as_json:
        show_diffs(items)
    return yes or confirm(question)


def _question(items: Sequence[TrustItem]) -> str:
    where = "to the folder, where git and agents also use it outside agentd?"
    if all(item.held_by for item in items):
        return f"Apply this {where}"
    if any(item.held_by for item in items):
        return f"Let your agents use what is new or changed, and apply what is held {where}"
    return "Let your agents use this?"


def _report(done: str, items: Sequence[TrustItem], as_json: bool) -> None:
    if items and not as_json:
        output.tell(f"{done} the changes to {', '.join(one_line(item.path) for item in items)}")


def _next_steps(review: TrustReview, items: Sequence[TrustItem]) -> Iterator[str]:
    command = f"agentctl trust -p {review.project} --from"
    holder = next((item.held_by for item in items if item.held_by), None)
    if holder and not review.may_apply:
        yield f"only the project's owner can apply held changes, with `{command} {holder}`"
    for name in review.others:
        yield f"{name} holds changes too: `{command} {name}` shows them"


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
        show_diffs(pending, err=True)
        if confirm("Let your agents use them? If not, they stay hidden."):
            calls.trust(_accepting(request, pending))


def _named(review: TrustReview, paths: Sequence[str], held_by: str | None) -> list[TrustItem]:
    """A folder stands for all that is in it."""
    wanted = tuple(f"{os.path.normpath(path)}/" for path in paths) or ""
    items = (item for item in review.items if item.held_by or not held_by)
    return [item for item in items if f"{item.path}/".startswith(wanted)]


def _accepting(request: ReviewTrust, items: Sequence[TrustItem]) -> ReviewTrust:
    return replace(
        request,
        accept={item.path: item.digest for item in items if not item.held_by},
        apply={item.path: item.digest for item in items if item.held_by},
    )


def _state(item: TrustItem) -> str:
    return f"{item.state}: {item.diff}" if item.state == "unreviewable" else item.state


def show_diffs(items: Sequence[TrustItem | HomeChange], *, err: bool = False) -> None:
    for item in items:
        click.secho(f"{one_line(item.path)} ({item.state})", bold=True, err=err)
        for line in spelled_out(item.diff).splitlines():
            colour = None if os.environ.get("NO_COLOR") else _COLOURS.get(line[:1])
            click.secho(line, fg=colour, err=err)
        click.echo(err=err)


def confirm(question: str) -> bool:
    print(f"{question} [y/N] ", end="", file=sys.stderr, flush=True)
    answer = sys.stdin.readline()
    if not (answer or os.isatty(0)):
        print(file=sys.stderr)
        raise Invalid(
            "no_answer", "nothing was changed, as nobody answered", "add --yes to go ahead"
        )
    return answer.strip().lower() in ("y", "yes")
