"""`agentctl usage`."""

import click

from agentd.client import Client
from agentd.client.usage import UsageCalls
from agentd.ctl import output
from agentd.protocol.usage import Grouping, Usage


@click.command()
@click.option(
    "--by",
    type=click.Choice([key.value for key in Grouping]),
    multiple=True,
    help="What to sum by. By default day, person and project.",
)
@click.option(
    "--days", type=int, metavar="N", help="How many days (UTC), with today. By default 30."
)
@output.json_option
@click.pass_obj
def usage(client: Client, by: tuple[str, ...], days: int | None, as_json: bool) -> None:
    """Sum the time and the tokens that sessions have used.

    \b
    Examples:
      agentctl usage
      agentctl usage --by person --days 1
    """
    sums = UsageCalls(client.connection).sums([Grouping(key) for key in by], days)
    if as_json:
        output.print_json(sums)
        return
    keys = [key.value for key in Grouping if key in (by or ("day", "person", "project"))]
    headings = (*keys, "sessions", "time", "calls", "input", "cached", "output", "tokens")
    output.table(headings, ([*(getattr(row, key) for key in keys), *_figures(row)] for row in sums))
    if estimated := sum(row.estimated_calls for row in sums):
        output.tell(f"the provider gave no count for {estimated} of the calls: those are estimates")


def _figures(row: Usage) -> tuple[object, ...]:
    minutes, seconds = divmod(round(row.seconds), 60)
    time = f"{minutes // 60}:{minutes % 60:02}:{seconds:02}"
    tokens = row.input_tokens, row.cached_tokens, row.output_tokens, row.tokens
    return row.sessions, time, row.calls, *tokens
