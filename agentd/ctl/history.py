"""Seeing what a session changed, taking it back, and worktrees."""

import os
from collections.abc import Callable, Iterable
from typing import Any

import click

from agentd.client import Client
from agentd.ctl import output
from agentd.ctl.options import current_folder
from agentd.errors import Conflict, NotFound
from agentd.protocol.history import Action, AskDiff, AskUndo, Change, Obstacle, Undone
from agentd.protocol.text import one_line, printable

_UNDOING = {
    Action.ADDED: "removed",
    Action.DELETED: "restored",
    Action.MODIFIED: "restored",
    Action.MODE: "restored",
}
_OBSTACLES = {
    Obstacle.OVERLAP: "",
    Obstacle.CHANGED_LATER: "changed again afterwards",
    Obstacle.GUARDED: "guarded",
    Obstacle.NOT_COMPARED: "now ignored, unreadable or too large",
    Obstacle.IN_THE_WAY: "something that stays is in its way",
    Obstacle.FAILED: "it is not ours to change, or changed meanwhile",
}
_COLOURS = {"+": "green", "-": "red", "@": "cyan"}


def _which_changes(command: Callable[..., None]) -> Callable[..., None]:
    for decorator in (
        click.option("--checkpoint", type=click.IntRange(1), metavar="N", help="Since this one."),
        click.option("--last-turn", is_flag=True, help="Since its latest turn began."),
        click.argument("paths", metavar="[PATH]...", nargs=-1, type=click.Path()),
        click.argument("session"),
    ):
        command = decorator(command)
    return command


@click.command()
@_which_changes
@click.option("--name-only", is_flag=True, help="List the changes, without the patch.")
@output.json_option
@click.pass_obj
def diff(client: Client, /, session: str, name_only: bool, as_json: bool, **which: Any) -> None:
    """Show what changed in a session's folder since its checkpoint.

    \b
    Examples:
      agentctl diff review
      agentctl diff review --last-turn src/
    """
    with output.progress("comparing"):
        found = client.history.diff(
            session, AskDiff(**which, cwd=current_folder(), patch=not name_only)
        )
    if as_json:
        return output.print_json(found)
    _list((change.action, change) for change in found.changes)
    if found.patch:
        print()
    # A patch that a pipe takes to `git apply` needs its CRLFs. A lone CR could overwrite a line.
    for line in found.patch.split("\n")[:-1]:
        text = printable(line.removesuffix("\r")) + "\r" * line.endswith("\r")
        print(output.styled(text, fg=_COLOURS.get(line[:1]), bold=line.startswith("diff ") or None))
    if not found.changes:
        output.tell("nothing has changed")
    elif found.others:
        output.tell(f"some of this may be the work of others: {', '.join(found.others)}")
    if found.truncated:
        output.tell("the patch is too long to show; name fewer paths")


@click.command()
@_which_changes
@click.option("--force", is_flag=True, help="Also take named paths that changed afterwards.")
@click.option("-n", "--dry-run", is_flag=True, help="Only say what it would do.")
@output.json_option
@click.pass_obj
def undo(client: Client, /, session: str, as_json: bool, **options: Any) -> None:
    """Take back a session's changes, after a checkpoint that can take the undo back.

    If others could write to the folder at the same time, it lists the changes and takes only the
    paths that you name. It leaves a file that changed after the session ended.

    \b
    Examples:
      agentctl undo review
      agentctl undo review src/app.py docs/
      agentctl undo review --last-turn
    """
    request = AskUndo(**options, cwd=current_folder())
    with output.progress("undoing"):
        result = client.history.undo(session, request)
    if as_json:
        output.print_json(result)
    else:
        would = "would be " if request.dry_run else ""
        done = [(would + _UNDOING[change.action], change) for change in result.restored]
        _list([*done, *((_leaving(change), change) for change in result.left)])
    if result.checkpoint:
        output.tell(f"`agentctl undo {session} --checkpoint {result.checkpoint}` takes this back")
    elif not (result.restored or result.left):
        output.tell("there is nothing to undo")
    _fail_unless_whole(session, result, request)


def _leaving(change: Change) -> str:
    return change.action if change.obstacle is Obstacle.OVERLAP else "left"


def _fail_unless_whole(session: str, result: Undone, request: AskUndo) -> None:
    obstacles = {change.obstacle for change in result.left}
    if Obstacle.OVERLAP in obstacles:
        raise Conflict(
            "overlap",
            f"nothing was undone, as others could write meanwhile: {', '.join(result.others)}",
            f"name the paths that were this session's: `agentctl undo {session} PATH...`",
        )
    # Leaving a colleague's later work alone is what was asked for, unless it was named.
    expected = set() if request.paths else {Obstacle.CHANGED_LATER, Obstacle.GUARDED}
    if obstacles - expected:
        remedy = f"`agentctl diff {session}` shows what remains"
        if Obstacle.CHANGED_LATER in obstacles:
            remedy += "; --force takes a named path that changed afterwards"
        raise Conflict("partly_undone", "some paths were left as they are", remedy)


def _list(changes: Iterable[tuple[str, Change]]) -> None:
    for label, change in changes:
        remarks = [_OBSTACLES[change.obstacle]] if change.obstacle else []
        if change.action is Action.MODE and change.old_mode and change.new_mode:
            remarks.insert(0, f"mode was {change.old_mode[2:]}, became {change.new_mode[2:]}")
        remark = "; ".join(filter(None, remarks))
        print(f"{label:9} {one_line(change.path)}" + (f"  ({remark})" if remark else ""))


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
    taken = client.history.checkpoints(session)
    if as_json:
        return output.print_json(taken)
    rows = ((c.number, c.occasion, output.moment(c.taken_at), c.files) for c in taken)
    output.table(("number", "occasion", "taken", "files"), rows)


@click.group()
def worktree() -> None:
    """The git worktrees that `run --worktree` makes.

    \b
    Example:
      agentctl worktree list
    """


_project = click.option("-p", "--project", metavar="NAME", help="By default, the one you are in.")


@worktree.command("list")
@output.json_option
@click.pass_obj
def list_worktrees(client: Client, as_json: bool) -> None:
    """List the worktrees of your projects.

    \b
    Example:
      agentctl worktree list
    """
    found = client.history.worktrees()
    if as_json:
        return output.print_json(found)
    rows = ((each.project, each.branch, each.sessions, each.path) for each in found)
    output.table(("project", "branch", "sessions", "path"), rows)


@worktree.command()
@click.argument("branch")
@_project
@click.pass_obj
def remove(client: Client, branch: str, project: str | None) -> None:
    """Remove a worktree, if it is clean and merged.

    \b
    Example:
      agentctl worktree remove fix/login
    """
    with output.progress("removing"):
        client.history.remove_worktree(project or _project_here(client), branch)


@worktree.command()
@click.argument("command", required=False)
@_project
@click.pass_obj
def setup(client: Client, command: str | None, project: str | None) -> None:
    """Show or set the command that prepares each new worktree. An empty one clears it.

    \b
    Example:
      agentctl worktree setup 'npm ci'
    """
    name = project or _project_here(client)
    if command is not None:
        client.history.set_worktree_setup(name, command)
    elif saved := client.history.worktree_setup(name):
        print(printable(saved))


def _project_here(client: Client) -> str:
    here = os.path.join(current_folder() or "/", "")
    holding = [each for each in client.projects.all() if here.startswith(f"{each.path}/")]
    if not holding:
        raise NotFound("no_such_project", f"no project of yours holds {here}", "name one with -p")
    return max(holding, key=lambda each: len(each.path)).name
