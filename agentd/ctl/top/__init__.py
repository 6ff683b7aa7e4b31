"""`agentctl top`: every session at a glance.

board   what is known, and its order     feed     keeping that up to date
views   the table and the preview        dialogs  asking before acting        app  the keys
"""

import os
import time
from contextlib import suppress

import click

from agentd.client import Client
from agentd.ctl import output
from agentd.ctl.top.board import COLUMNS, Board
from agentd.errors import NotFound

_SAMPLE = 0.5


@click.command()
@output.project_filter
@output.json_option
@click.pass_obj
def top(client: Client, project: str | None, as_json: bool) -> None:
    """Watch every session that you may see, and act on them.

    Those that wait for a human come first. In a pipe, it prints the table once.

    \b
    Example:
      agentctl top
    """
    board = Board()
    board.reset(client.sessions.all(project=project))
    if not as_json and os.isatty(0) and os.isatty(1):
        from agentd.ctl.top.app import Top

        return Top(client, board, project).run()
    board.measure(client.load.all(project=project), time.monotonic())
    time.sleep(_SAMPLE)
    board.measure(client.load.all(project=project), time.monotonic())
    if as_json:
        return output.print_json([row.as_data() for row in board.rows()])
    columns = [name for name in COLUMNS if name != "branch" and (project or name != "cost")]
    if any(row.session.worktree for row in board.rows()):
        board.inspect(client.history.worktrees(state=True, used=True))
        columns.append("branch")
    rows = (row.cells(time.time()) for row in board.rows())
    output.table(columns, ([cells[name] for name in columns] for cells in rows))
    with suppress(NotFound):  # a daemon from before jobs
        board.jobs = client.jobs.totals(project=project)
        board.schedules = client.schedules.all(project=project)
    if jobs := board.about_jobs(time.time()):
        output.tell(f"jobs: {jobs}")
