"""Seeing what a session changed, and taking it back."""

import base64
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any
from urllib.parse import quote

import click

from agentd.client import Client, describing
from agentd.ctl import output
from agentd.ctl.options import current_folder
from agentd.ctl.private import with_past
from agentd.errors import Conflict
from agentd.protocol.history import Action, AskDiff, AskUndo, Change, Diff, Reason, Undone
from agentd.protocol.text import one_line, printable

_UNDOING = {
    Action.ADDED: "removed",
    Action.DELETED: "restored",
    Action.MODIFIED: "restored",
    Action.MODE: "restored",
}
_EXPECTED = {Reason.CHANGED_LATER, Reason.GUARDED, Reason.CHECKED_OUT, Reason.REBUILDABLE}
"""Leaving these is what was asked for, unless they were named."""
_COLOURS = {"+": "green", "-": "red", "@": "cyan"}
_BAR = 40


def _which_changes(command: Callable[..., None]) -> Callable[..., None]:
    for decorator in (
        click.option("--checkpoint", type=click.IntRange(1), metavar="N", help="Since this one."),
        click.option(
            "--turn", type=click.IntRange(1), metavar="N", help="Only this turn of a conversation."
        ),
        click.option("--last-turn", is_flag=True, help="Since its latest turn began."),
        click.argument("paths", metavar="[PATH]...", nargs=-1, type=click.Path(readable=False)),
        click.argument("session"),
    ):
        command = decorator(command)
    return command


def _where(client: Client, paths: tuple[str, ...]) -> dict[str, Any]:
    """JSON cannot carry a name that is not UTF-8, so such names are sent percent-encoded."""
    cwd = current_folder(client)
    if all(text.isprintable() for text in (*paths, cwd or "")):
        return {"paths": paths, "cwd": cwd}
    cwd, *encoded = (quote(os.fsencode(text)) for text in (cwd or "", *paths))
    return {"paths": tuple(encoded), "cwd": cwd, "quoted": True}


@click.command()
@_which_changes
@click.option("--name-only", is_flag=True, help="List the changes, without the patch.")
@click.option("--stat", is_flag=True, help="Count each file's changed lines, without the patch.")
@output.json_option
@click.pass_obj
def diff(
    client: Client,
    /,
    session: str,
    paths: tuple[str, ...],
    turn: int | None,
    name_only: bool,
    as_json: bool,
    **options: Any,
) -> None:
    """Show what changed in a session's folder and its git history since its checkpoint.

    On a pipe, the patch has the files' exact bytes, for `git apply`.

    \b
    Examples:
      agentctl diff review
      agentctl diff review --stat
      agentctl diff review --last-turn src/
      agentctl diff chat-1 --turn 3
    """
    patch, exact = not (name_only or options["stat"]), not (as_json or sys.stdout.isatty())
    request = AskDiff(**options, **_where(client, paths), patch=patch, exact=exact and patch)
    with output.progress("comparing"):
        if turn:
            found = with_past(client, lambda: client.conversations.diff(session, turn, request))
        else:
            found = with_past(client, lambda: client.history.diff(session, request))
    if as_json:
        return output.print_json(found)
    if not turn:
        _name_session(session, found)
    _list([(change.action, change) for change in found.changes])
    if request.stat and found.changes:
        _print_totals(found.changes)
    _print_patch(found)
    if not found.changes:
        output.tell("nothing has changed")
    elif found.others:
        output.tell(f"some of this may be the work of others: {', '.join(found.others)}")
    if found.between_turns:
        every = f"agentctl diff {found.session} --checkpoint {found.checkpoint}"
        output.tell(f"what changed between turns is left out; `{every}` includes it")
    if request.exact and (count := sum(change.withheld for change in found.changes)):
        output.tell(f"the patch leaves out {_counted(count, 'file')}; --name-only says which")
    if found.truncated:
        output.tell("the patch is too long to show; name fewer paths")


def _print_patch(found: Diff) -> None:
    if found.patch or found.exact_patch:
        print(flush=True)
    sys.stdout.buffer.write(base64.b64decode(found.exact_patch or ""))
    for line in found.patch.split("\n")[:-1]:
        text = printable(line.removesuffix("\r"))
        print(output.styled(text, fg=_COLOURS.get(line[:1]), bold=line.startswith("diff ") or None))


def _print_totals(changes: Sequence[Change]) -> None:
    paths = [change.path for change in changes if ".git" not in change.path.split("/")]
    files = sum(not path.endswith("/") for path in paths)
    insertions = sum(change.insertions or 0 for change in changes)
    deletions = sum(change.deletions or 0 for change in changes)
    counts = (
        _counted(files, "file"),
        _counted(insertions, "insertion"),
        _counted(deletions, "deletion"),
    )
    in_git = len(changes) - len(paths)
    rest = f"; {_counted(in_git, 'change')} in .git" if in_git else ""
    print("{} changed, {}(+), {}(-)".format(*counts) + rest)


def _counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"


@click.command()
@_which_changes
@click.option("--rewind", is_flag=True, help="Also move branches back over the session's commits.")
@click.option("--force", is_flag=True, help="Also take named paths that changed afterwards.")
@click.option("-n", "--dry-run", is_flag=True, help="Only say what it would do.")
@output.json_option
@click.pass_obj
def undo(
    client: Client,
    /,
    session: str,
    paths: tuple[str, ...],
    turn: int | None,
    as_json: bool,
    **options: Any,
) -> None:
    """Take back a session's changes, after a checkpoint that can take the undo back.

    Files come back, and so do branches, tags and stashes that it deleted or rewrote. Its own
    commits stay, unless you add --rewind.

    What another session could have changed is listed, and taken only if you name it. It leaves a
    file that changed after the session ended.

    \b
    Examples:
      agentctl undo review
      agentctl undo review --rewind
      agentctl undo review src/app.py docs/
      agentctl undo review --last-turn
      agentctl undo chat-1 --turn 3
    """
    request = AskUndo(**options, **_where(client, paths))
    with output.progress("undoing"):
        if turn:
            result = with_past(client, lambda: client.conversations.undo(session, turn, request))
        else:
            result = with_past(client, lambda: client.history.undo(session, request))
    if as_json:
        output.print_json(result)
    else:
        if not turn:
            _name_session(session, result)
        would = "would be " if request.dry_run else ""
        done = [(would + _UNDOING[change.action], change) for change in result.restored]
        _list([*done, *((_leaving(change, result), change) for change in result.left)])
    hinted = (*result.left, *(() if request.dry_run else result.restored))
    output.tell(*dict.fromkeys(one_line(change.hint) for change in hinted if change.hint))
    if result.held and not paths:
        output.tell(
            f"an undo leaves held changes, and the session had some in {', '.join(result.held)};"
            f" `agentctl trust -p {result.project} --discard` throws away any that remain"
        )
    if result.between_turns:
        output.tell("what changed between turns was left; with --checkpoint N an undo takes it too")
    if result.checkpoint:
        way_back = f"agentctl undo {result.session} --checkpoint {result.checkpoint}"
        output.tell(f"`{way_back}` takes this back")
    elif not (result.restored or result.left):
        output.tell("there is nothing to undo")
    _fail_unless_whole(result, request, f"{session} --turn {turn}" if turn else result.session)


def _name_session(asked: str, answer: Diff | Undone) -> None:
    if asked != answer.session:
        output.tell(f"{asked} is session {answer.session}, in the project {answer.project}")


def _leaving(change: Change, result: Undone) -> str:
    """If nothing was undone for an overlap, the list is of the candidates."""
    return change.action if change.reason is Reason.OVERLAP and not result.restored else "left"


def _fail_unless_whole(result: Undone, request: AskUndo, which: str) -> None:
    reasons = {change.reason for change in result.left} - {Reason.NEW_HISTORY}
    which += " --last-turn" * request.last_turn
    which += f" --checkpoint {request.checkpoint}" if request.checkpoint else ""
    rewind = " --rewind" * request.rewind
    name_them = f"name the paths that were this session's: `agentctl undo {which}{rewind} PATH...`"
    if Reason.OVERLAP in reasons:
        outcome = "some paths were left" if result.restored else "nothing was undone"
        cause = f"{outcome}, as other sessions could write meanwhile: {', '.join(result.others)}"
        raise Conflict("overlap", cause, name_them)
    if full := next((each for each in result.left if each.reason is Reason.NO_SPACE), None):
        raise Conflict("partly_undone", full.detail or "", "free some room, and undo again")
    if reasons - (set() if request.paths else _EXPECTED):
        shows = f"`agentctl diff {which}` shows what remains"
        remedy = name_them if Reason.SHARED in reasons else shows
        raise Conflict("partly_undone", "some paths were left as they are", remedy)


def _list(changes: Sequence[tuple[str, Change]]) -> None:
    width = max((9, *(len(label) + 1 for label, _ in changes)))
    for label, change in changes:
        remark = "; ".join(filter(None, _remarks(change)))
        line = f"{label:{width}} {change.path}" + (f"  ({remark})" if remark else "")
        print(one_line(line) + _line_counts(change))
        for word, commits in (("new ", change.commits), ("lost", change.lost_commits)):
            for commit in commits:
                print(f"{'':{width}}   {word} {one_line(commit)}")


def _remarks(change: Change) -> Iterator[str | None]:
    if change.action is Action.MODE and change.old_mode and change.new_mode:
        yield f"mode was {change.old_mode[2:]}, became {change.new_mode[2:]}"
    yield change.detail
    if change.reason is Reason.REBUILDABLE and change.action is Action.ADDED:
        yield "stays"
    elif change.reason:
        yield describing.REASONS[change.reason]
    elif change.withheld:
        yield "content not shown"


def _line_counts(change: Change) -> str:
    if change.insertions is None or change.deletions is None or change.action is Action.MODE:
        return ""
    total = change.insertions + change.deletions
    plus, minus = (-(-n * _BAR // max(total, _BAR)) for n in (change.insertions, change.deletions))
    return (
        f" | {total} {output.styled('+' * plus, fg='green')}{output.styled('-' * minus, fg='red')}"
    )


@click.command()
@click.argument("session")
@output.json_option
@click.pass_obj
def checkpoints(client: Client, session: str, as_json: bool) -> None:
    """List a session's checkpoints.

    \b
    Example:
      agentctl checkpoints review
    """
    taken = with_past(client, lambda: client.history.checkpoints(session, current_folder(client)))
    if as_json:
        return output.print_json(taken)
    rows = ((c.number, c.occasion, output.moment(c.taken_at), c.files) for c in taken)
    output.table(("number", "occasion", "taken", "files"), rows)
