"""`agentctl budget`: what a person, a project or an account may spend."""

import time
from collections.abc import Sequence
from typing import Any

import click

from agentd.client import Client
from agentd.client.budgets import BudgetCalls
from agentd.ctl import output
from agentd.ctl.options import Decorated
from agentd.ctl.private import with_daemon
from agentd.errors import NotFound
from agentd.protocol.budgets import BudgetInfo, Period, Unit, parse_dollars, parse_tokens
from agentd.protocol.secrets import Scope


def _selecting(command: Decorated) -> Decorated:
    for option in (
        click.option("--monthly", is_flag=True, help="For a calendar month (UTC)."),
        click.option("--daily", is_flag=True, help="For a day (UTC)."),
        click.option("--account", metavar="NAME", help="A shared account's."),
        click.option("-p", "--project", metavar="NAME", help="A project's."),
        click.option("--person", metavar="NAME", help="A person's."),
    ):
        command = option(command)
    return command


def _holder(options: dict[str, Any]) -> tuple[Scope, str]:
    named = [(scope, options[scope]) for scope in Scope if options[scope] is not None]
    if len(named) != 1:
        raise click.UsageError("choose one of --person, --project and --account")
    return named[0]


def _selected(client: Client, options: dict[str, Any]) -> list[BudgetInfo]:
    holders = [(scope, options[scope]) for scope in Scope if options[scope] is not None]
    periods = [period for period in Period if options[period]] or Period
    units = [unit for unit in Unit if options.get(unit)] or Unit
    return [
        each
        for each in with_daemon(client, BudgetCalls(client.connection).all)
        if each.period in periods
        and each.unit in units
        and (not holders or (each.scope, each.holder) in holders)
    ]


def _print(budgets: Sequence[BudgetInfo], as_json: bool) -> None:
    if as_json:
        return output.print_json(budgets)
    headings = "scope", "name", "period", "limit", "used", "%", "resets", "locked"
    output.table(headings, map(_row, budgets))
    output.tell(*dict.fromkeys(notice for each in budgets for notice in each.notices))
    if any(each.unpriced_calls and each.unit is Unit.USD for each in budgets):
        output.tell("some earlier calls have no known price, and count as nothing in dollars")


def _row(budget: BudgetInfo) -> tuple[object, ...]:
    amounts = map(budget.unit.with_amount, (budget.limit, budget.used))
    percent = int(round(100 * budget.used / budget.limit, 6)) if budget.limit else 100
    resets = time.strftime("%F", time.gmtime(budget.resets_at))
    return budget.scope, budget.holder, budget.period, *amounts, percent, resets, budget.locked


@click.group()
def budget() -> None:
    """Limit what a person, a project or an account may spend.

    A budget counts the calls that are made with brokered keys. It warns at 80%, and refuses calls
    at 100%.

    \b
    Example:
      agentctl budget list
    """


@budget.command("set")
@_selecting
@click.option("--usd", type=parse_dollars, metavar="AMOUNT", help="The limit, in US dollars.")
@click.option("--tokens", type=parse_tokens, metavar="N", help="The limit, in tokens: 500k, 20M.")
@output.json_option
@click.pass_obj
def set_budget(client: Client, /, as_json: bool, **options: Any) -> None:
    """Set a budget. It holds for running sessions too.

    The person, the project's owner or a manager of the account may set one. One that an
    administrator has set is locked, and only an administrator can change it.

    \b
    Examples:
      agentctl budget set --person alice --monthly --usd 200
      agentctl budget set -p shop --daily --tokens 20M
    """
    scope, name = _holder(options)
    periods = [period for period in Period if options[period]]
    limits = {unit: options[unit] for unit in Unit if options[unit] is not None}
    if len(periods) != 1:
        raise click.UsageError("choose one of --daily and --monthly")
    if not limits:
        raise click.UsageError("give the limit with --usd or --tokens")
    calls = BudgetCalls(client.connection)
    with_daemon(client, client.daemon.status)
    _print([calls.set(scope, name, periods[0], *limit) for limit in limits.items()], as_json)


@budget.command("list")
@_selecting
@output.json_option
@click.pass_obj
def list_budgets(client: Client, /, as_json: bool, **options: Any) -> None:
    """List the budgets that you can draw on, and how much of each is used.

    \b
    Example:
      agentctl budget list -p shop
    """
    _print(_selected(client, options), as_json)


@budget.command("remove")
@_selecting
@click.option("--usd", is_flag=True, help="Only the one in dollars.")
@click.option("--tokens", is_flag=True, help="Only the one in tokens.")
@output.json_option
@click.pass_obj
def remove_budget(client: Client, /, as_json: bool, **options: Any) -> None:
    """Remove the budgets of a person, a project or an account, or some of them.

    \b
    Example:
      agentctl budget remove --person alice --daily
    """
    scope, name = _holder(options)
    if not (found := _selected(client, options)):
        cause = f"the {scope} {name} has no such budget"
        raise NotFound("no_such_budget", cause, "see `agentctl budget list`")
    calls = BudgetCalls(client.connection)
    removed = [calls.remove(scope, name, each.period, each.unit) for each in found]
    if as_json:
        return output.print_json(removed)
    for each in removed:
        limit = each.unit.with_amount(each.limit)
        print(f"removed the {each.period} budget of the {scope} {each.holder} ({limit})")
