"""`agentctl usage`."""

import sys
from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC
from difflib import get_close_matches
from typing import Any

import click

from agentd.client import Client, usage_csv
from agentd.client.usage import UsageCalls
from agentd.ctl import output
from agentd.protocol import times
from agentd.protocol.budgets import dollars
from agentd.protocol.text import listed
from agentd.protocol.usage import USUAL_GROUPING, Grouping, Usage

_KEYS = [key.value for key in Grouping]
_FILTERS = Grouping.PERSON, Grouping.PROJECT, Grouping.ACCOUNT, Grouping.MODEL
_MAX_NAMED = 8


def _day(text: str) -> times.Period:
    return times.parse_period(text, UTC)


@click.command()
@click.option(
    "--by",
    type=click.Choice(_KEYS),
    multiple=True,
    help="What to sum by; holder is whose key paid. By default day, person and project.",
)
@click.option("--since", type=_day, metavar="DAY", help="The first day (UTC): 2026-03-01, monday.")
@click.option("--until", type=_day, metavar="DAY", help="The last day. By default, today.")
@click.option("--days", type=int, metavar="N", help="How many days, with the last. By default 30.")
@click.option("--person", metavar="NAME", help="Only this person's sessions.")
@click.option("-p", "--project", metavar="NAME", help="Only this project's.")
@click.option("--account", metavar="NAME", help="Only this account's.")
@click.option("--model", metavar="NAME", help="Only this model's calls.")
@click.option("--csv", "as_csv", is_flag=True, help="Print CSV, with every figure.")
@output.json_option
@click.pass_obj
def usage(client: Client, /, by: tuple[str, ...], as_csv: bool, as_json: bool, **only: Any) -> None:
    """Sum the time, the tokens and the money that sessions have used.

    You see your own sessions, and those of the projects that you own and the accounts that you
    manage. An administrator sees all.

    \b
    Examples:
      agentctl usage --by person
      agentctl usage --by model -p shop --since monday
      agentctl usage --by account --since 2026-03-01 --until 2026-03-31 --csv
    """
    if as_csv and as_json:
        raise click.UsageError("choose one of --csv and --json")
    if only["since"] and only["days"] is not None:
        raise click.UsageError("choose one of --since and --days")
    for end in ("since", "until"):
        if period := only[end]:
            only[end] = period.day
            if not period.is_whole_day:
                output.tell(f"usage is kept by the UTC day, so all of {period.day} is counted")
    calls = UsageCalls(client.connection)
    if not (sums := calls.sums([Grouping(key) for key in by], **only)):
        output.tell(*_unmatched(calls, only))
    if as_json:
        return output.print_json(sums)
    keys = [key for key in _KEYS if key in (by or USUAL_GROUPING)]
    if as_csv:
        sys.stdout.write(usage_csv.table(keys, sums))
    else:
        _print_table(keys, sums)
    output.tell(*_caveats(sums))


def _unmatched(calls: UsageCalls, only: Mapping[str, Any]) -> Iterator[str]:
    """A mistyped name must not look like nothing spent."""
    days = {name: only[name] for name in ("since", "until", "days")}
    for key in _FILTERS:
        if (wanted := only[key]) is None:
            continue
        names = [name for row in calls.sums([key], **days) if (name := getattr(row, key))]
        if wanted not in names:
            alike = get_close_matches(wanted, names, max(len(names), 1), cutoff=0)
            others = f", only of {listed(alike, _MAX_NAMED)}" if alike else ""
            yield f"you can see no usage of the {key} {wanted!r} in these days{others}"


def _print_table(keys: Sequence[str], sums: Sequence[Usage]) -> None:
    headings = [*keys, "sessions", "time", "calls", "input", "cached", "output", "tokens", "cost"]
    if any(map(_reported, sums)):
        headings.append("reported")
    rows = ([*(getattr(row, key) for key in keys), *_figures(row)] for row in sums)
    output.table(headings, (row[: len(headings)] for row in rows))


def _figures(row: Usage) -> tuple[object, ...]:
    minutes, seconds = divmod(round(row.seconds), 60)
    time = f"{minutes // 60}:{minutes % 60:02}:{seconds:02}" if row.seconds else None
    tokens = row.input_tokens, row.cached_tokens, row.output_tokens, row.tokens
    return row.sessions, time, row.calls, *tokens, cost_of(row), _reported(row)


def cost_of(row: Usage) -> str:
    if row.cost is not None:
        return dollars(row.cost)
    return f"{dollars(row.known_cost)}+unknown" if row.known_cost else "unknown"


def _reported(row: Usage) -> list[str]:
    cost = [] if row.reported_cost is None else [dollars(row.reported_cost)]
    return cost + ([f"{row.reported_tokens} tokens"] if row.reported_tokens else [])


def _caveats(sums: Sequence[Usage]) -> list[str]:
    estimated = sum(row.estimated_calls for row in sums)
    unpriced = sum(row.unpriced_calls for row in sums)
    caveats = {
        f"the provider gave no count for {estimated} of the calls: those are estimates": estimated,
        f"the price of {unpriced} of the calls is unknown: `--by model` shows which, and an "
        "administrator can add [prices] to the settings": unpriced,
        "some agents ran without a brokered key, as on a subscription, and are not counted": any(
            row.unmetered_sessions for row in sums
        ),
        "reported is what those agents said that they used; no budget counts it": any(
            map(_reported, sums)
        ),
    }
    return [caveat for caveat, applies in caveats.items() if applies]
