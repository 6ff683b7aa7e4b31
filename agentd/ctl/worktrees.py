"""`agentctl worktree`, and how the other commands show a session's worktree."""

import shlex
from collections.abc import Iterable

import click

from agentd.client import Client
from agentd.ctl import output
from agentd.ctl.defaults import project_here
from agentd.ctl.private import with_past
from agentd.protocol.history import WorktreeInfo
from agentd.protocol.sessions import SessionInfo
from agentd.protocol.text import printable


def state_of(worktree: WorktreeInfo) -> str | None:
    if worktree.dirty is None:
        return None
    words = [f"{worktree.ahead} ahead"] * bool(worktree.ahead) + ["dirty"] * worktree.dirty
    return ", ".join(words) or "clean"


def branch_of(session: SessionInfo, worktrees: Iterable[WorktreeInfo]) -> str | None:
    """As a shell's prompt has it: `fix/login*+2` is dirty, and two commits ahead."""
    for each in worktrees:
        if (each.project, each.branch) == (session.project, session.worktree):
            return each.branch + "*" * bool(each.dirty) + f"+{each.ahead}" * bool(each.ahead)
    return session.worktree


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
    found = with_past(client, lambda: client.history.worktrees(state=True))
    if as_json:
        return output.print_json(found)
    rows = ((w.project, w.branch, w.sessions, w.path, state_of(w)) for w in found)
    output.table(("project", "branch", "sessions", "path", "state"), rows)


@worktree.command()
@click.argument("branch")
@_project
@output.json_option
@click.pass_obj
def merge(client: Client, branch: str, project: str | None, as_json: bool) -> None:
    """Merge a worktree's branch into the project's own checkout, and remove the worktree.

    After a conflict, nothing has changed.

    \b
    Example:
      agentctl worktree merge fix/login
    """
    name = project or project_here(client)
    with output.progress("merging"):
        merged = client.history.merge_worktree(name, branch)
    if as_json:
        return output.print_json(merged)
    print(printable(merged.output), end="", flush=True)
    output.tell(*merged.notices, f"`agentctl undo --rewind {merged.session}` takes the merge back")


@worktree.command()
@click.argument("branch")
@_project
@click.option("--force", is_flag=True, help="Even if ignored files or held changes are lost.")
@output.json_option
@click.pass_obj
def discard(client: Client, branch: str, project: str | None, force: bool, as_json: bool) -> None:
    """Drop a worktree without merging it. Its commits and changes stay under a ref.

    \b
    Example:
      agentctl worktree discard attempt-2
    """
    name = project or project_here(client)
    with output.progress("discarding"):
        discarded = client.history.discard_worktree(name, branch, force=force)
    if as_json:
        output.print_json(discarded)
    elif discarded.ref:
        again = shlex.join(["git", "branch", "-f", branch, discarded.ref])
        output.tell(f"{branch} is discarded; `{again}` brings its work back")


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
        client.history.remove_worktree(project or project_here(client), branch)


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
    name = project or project_here(client)
    if command is not None:
        client.history.set_worktree_setup(name, command)
    elif saved := client.history.worktree_setup(name):
        print(printable(saved))
