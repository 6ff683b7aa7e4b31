"""`agentctl home import`, and its offer at the first `run`."""

import os
import shlex
from collections import Counter
from collections.abc import Iterator

import click

from agentd.client import Client
from agentd.ctl import output
from agentd.ctl.importing.plan import Outcome, Plan, has_setup
from agentd.ctl.options import PATH
from agentd.ctl.private import with_daemon
from agentd.errors import AgentdError, Conflict, TooLarge
from agentd.protocol.home_import import HomeImport, ImportRules

_MAX_DEPTH = 3
"""The table has one row for all that lies deeper in a folder, such as the files of one skill."""


@click.command("import")
@click.option("--from", "home", type=PATH, metavar="DIR", help="Import from this home, not yours.")
@click.option("--dry-run", is_flag=True, help="Only show what would be done.")
@click.option("--logins", is_flag=True, help="Also bring the CLIs' logins.")
@click.option("--tokens", is_flag=True, help="Also bring tokens, such as an MCP server's.")
@click.option("--add", multiple=True, metavar="PATH", help="Also bring this file or folder.")
@click.option("--skip", multiple=True, metavar="PATH", help="Leave out this file or folder.")
@click.option("--overwrite", multiple=True, metavar="PATH", help="Replace sessions' changes to it.")
@click.option("-y", "--yes", is_flag=True, help="Do not ask first, as a terminal otherwise does.")
@output.json_option
@click.pass_obj
def import_home(
    client: Client,
    home: str | None,
    dry_run: bool,
    logins: bool,
    tokens: bool,
    add: tuple[str, ...],
    skip: tuple[str, ...],
    overwrite: tuple[str, ...],
    yes: bool,
    as_json: bool,
) -> None:
    """Bring your CLIs' set-up, git's and ssh's settings and your tools into your sessions.

    Run it again to update them. What was changed in a session stays. No private key is brought.

    \b
    Examples:
      agentctl home import --dry-run
      agentctl home import --tokens --skip .claude/plugins
    """
    rules = with_daemon(client, client.home.import_rules)
    add, skip, overwrite = (_in_home(paths, home) for paths in (add, skip, overwrite))
    with output.progress("reading your set-up"):
        plan = Plan(
            client,
            rules,
            home,
            logins=logins,
            tokens=tokens,
            add=add,
            skip=skip,
            overwrite=overwrite,
        )
    outcome: Outcome | None
    if dry_run or yes or as_json or not _has_terminal():
        outcome = plan.preview() if dry_run else plan.apply()
        if as_json:
            output.print_json(outcome)
        else:
            _show(outcome)
    elif not (outcome := _ask(plan, "Import this?")):
        return
    if not dry_run and (failed := [file for file in outcome.files if file.state == "failed"]):
        cause = f"not all was imported: ~/{failed[0].path}: {failed[0].detail}"
        raise Conflict("import_incomplete", cause, "put that right from a session, or --skip it")


def offer(client: Client, rules: ImportRules, *, asks: bool) -> None:
    """Ask, and save the answer. Where a script may be running, print the command to use."""
    if not has_setup(rules):
        return
    if not (asks and _has_terminal()):
        output.tell("sessions lack your CLIs' own set-up; `agentctl home import` brings it")
        return
    output.tell("sessions have a home of their own, and your set-up can be brought into it:")
    try:
        outcome = _ask(Plan(client, rules, None), "Import it?")
    except TooLarge as error:  # as good as a no, or each run would read it all again
        outcome = None
        output.tell(f"{error.cause}; {error.remedy}")
    if not outcome:
        client.home.bring_in(HomeImport())
        output.tell("`agentctl home import` does it later")


def bring_setup_of(client: Client, agent: str, home: str | None) -> list[str]:
    """What goes with an imported login. Returns notices: the login stands without it."""
    try:
        outcome = Plan(client, client.home.import_rules(), home, only=agent).apply()
    except AgentdError as error:
        return [f"your set-up is not imported: {error.cause}; {error.remedy}"]
    brought = [f"~/{path} is imported" for state, path, _ in _rows(outcome) if state == "added"]
    return [*brought, *_remarks(outcome)]


def _ask(plan: Plan, question: str) -> Outcome | None:
    _show(preview := plan.preview())
    if not click.confirm(question, default=True, err=True):
        return None
    outcome, told = plan.apply(), set(_remarks(preview))
    output.tell(*(remark for remark in _remarks(outcome) if remark not in told))
    return outcome


def _show(outcome: Outcome) -> None:
    if rows := [*_rows(outcome)]:
        output.table(("would be" if outcome.dry_run else "was", "what", "files"), rows)
    else:
        output.tell(f"there is nothing new in {outcome.source}")
    output.tell(*_remarks(outcome))


def _rows(outcome: Outcome) -> Iterator[tuple[str, str, int | None]]:
    counts = Counter(
        (file.state, "/".join(file.path.split("/")[:_MAX_DEPTH]))
        for file in outcome.files
        if file.state in ("added", "updated", "removed")
    )
    yield from ((*row, counts[row]) for row in sorted(counts))
    yield from (("shown read-only", place, None) for place in outcome.toolchains)
    yield from (("signed in", agent, None) for agent in outcome.logins)
    if outcome.git_identity:
        yield "git's author", outcome.git_identity, None


def _remarks(outcome: Outcome) -> Iterator[str]:
    for file in outcome.files:
        remedy = f"`home import --overwrite {shlex.quote(file.path)}` replaces it"
        if file.state == "failed":
            yield f"~/{file.path} cannot be written: {file.detail}"
        elif file.state == "kept":
            yield f"~/{file.path} is left as your sessions have it: {file.detail}; {remedy}"
        elif file.detail:
            yield f"~/{file.path}: {file.detail}; {remedy}"
    yield from (f"{each.what}: {each.why}" for each in outcome.left_out)
    yield from outcome.notes


def _in_home(paths: tuple[str, ...], home: str | None) -> tuple[str, ...]:
    top = home or os.path.expanduser("~")
    return tuple(os.path.relpath(os.path.join(top, p.removeprefix("~/")), top) for p in paths)


def _has_terminal() -> bool:
    return os.isatty(0) and os.isatty(2)
