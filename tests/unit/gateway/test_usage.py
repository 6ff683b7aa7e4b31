"""The usage table, its sums, and the arithmetic of budgets."""

import json
import sqlite3
from contextlib import closing
from dataclasses import replace
from datetime import UTC, datetime

import pytest

from agentd.client.usage_csv import as_text
from agentd.features.budgets.balances import Balance
from agentd.features.budgets.store import span_of
from agentd.gateway.messages import Spent
from agentd.gateway.usage_store import Payer, Spend, UsageStore
from agentd.gateway.usage_sums import Selection, sums
from agentd.gateway.vault import Holder
from agentd.protocol.budgets import Period, Unit, dollars, parse_dollars, parse_tokens
from agentd.protocol.secrets import Scope
from agentd.protocol.usage import Grouping
from agentd.store.database import migrations, open_database

PAYER = Payer("s1", 7, "alice", 1, "shop", 3, "team")
CALL = Spent(
    session="s1", provider="openai", day="2026-03-31", calls=1, priced=1, input=10, cost=0.5
)


@pytest.fixture
def database(tmp_path):
    with closing(open_database(tmp_path / "db")) as opened:
        yield opened


def test_a_total_that_is_heard_again_counts_once_for_each_holder(database):
    store, later = UsageStore(database), CALL.model_copy(update={"calls": 2, "input": 25})
    new = [store.enter_calls(PAYER, "run", total).input for total in (CALL, CALL, later, CALL)]
    store.enter_calls(PAYER, "next run", CALL)
    assert new == [10, 0, 15, 0]
    assert {store.spend_of(holder, "2026-03-01") for holder in PAYER.holders} == {Spend(35, 1, 1)}
    assert store.spend_of(PAYER.holders[0], "2026-04-01") == Spend()


def test_what_an_agent_reports_stays_apart_from_the_cost_and_from_budgets(database):
    store, payer = UsageStore(database), replace(PAYER, unmetered=True)
    store.stage_report(payer, "1970-01-01", 5, None)
    store.enter_time(payer, 0, 60)
    store.stage_report(payer, "1970-01-01", None, 0.25)
    store.stage_report(payer, "1970-01-01", 7, 0.5)
    row = store.of_session("s1")
    assert (row.reported_tokens, row.reported_cost, row.seconds) == (12, 0.75, 60)
    assert (row.tokens, row.cost) == (0, None)
    assert store.spend_of(payer.holders[0], "") == Spend()


def test_released_usage_keeps_its_counts_and_has_an_unknown_cost(tmp_path):
    record = json.dumps({"project_id": 1, "request": {"account": "team"}})
    with closing(sqlite3.connect(tmp_path / "db")) as old, old:
        old.executescript("".join(text for n, text in sorted(migrations().items()) if n <= 11))
        old.execute("PRAGMA user_version = 11")
        old.execute("INSERT INTO accounts (id, name, everyone) VALUES (3, 'team', 1)")
        old.execute("INSERT INTO sessions VALUES ('s1', 'n', 7, 0, 1, ?)", (record,))
        for session in ("s1", "forgotten"):
            values = "?, '2026-03-31', 'r', 'openai', 7, 'alice', 'shop', 0, 2, 0, 10, 20, 30"
            old.execute(f"INSERT INTO usage VALUES ({values})", (session,))
    with closing(open_database(tmp_path / "db")) as database:
        rows = sums(database, [Grouping.ACCOUNT], Selection())
        spent = [UsageStore(database).spend_of(Holder(Scope.PERSON, 7), "")]
        spent += [UsageStore(database).spend_of(Holder(Scope.PROJECT, 1), "")]
    assert [(row.account, row.tokens, row.cost) for row in rows] == [
        (None, 60, None),
        ("team", 60, None),
    ]
    assert spent == [Spend(120, 0, 4), Spend(60, 0, 2)]


@pytest.mark.parametrize(
    ("period", "moment", "start", "end"),
    [
        (Period.DAILY, "2026-12-31T23:59:59", "2026-12-31", "2027-01-01"),
        (Period.MONTHLY, "2026-12-31T23:59:59", "2026-12-01", "2027-01-01"),
        (Period.MONTHLY, "2028-02-01T00:00:00", "2028-02-01", "2028-03-01"),
    ],
)
def test_a_period_is_a_calendar_day_or_month(period, moment, start, end):
    timestamp = datetime.fromisoformat(moment).replace(tzinfo=UTC).timestamp()
    assert [f"{each:%F %T}" for each in span_of(period, timestamp)] == [
        f"{start} 00:00:00",
        f"{end} 00:00:00",
    ]


@pytest.mark.parametrize(
    ("limit", "used", "percent"),
    [(1, sum([0.1] * 8), 80), (1, sum([0.1] * 10), 100), (1e9, 1e9 - 1, 99), (0, 0, 100)],
)
def test_rounding_moves_no_mark_of_a_budget(limit, used, percent):
    assert Balance("s1", "", Unit.USD, limit, used).percent == percent


def test_amounts_are_read_as_people_write_them_and_shown_without_becoming_zero():
    assert [*map(parse_dollars, ["200", "$1,000.50", "0.5", "0"])] == [200, 1000.5, 0.5, 0]
    assert [*map(parse_tokens, ["1.5M", "500k", "1_000"])] == [1_500_000, 500_000, 1000]
    assert [*map(dollars, [0, 1234.5, 0.5, 0.0006, 0.01234])] == [
        *("$0.00", "$1,234.50", "$0.50", "$0.0006", "$0.012")
    ]
    for text in ("00", "1,5", "-1", "nan", "1e3", "5€", ""):
        with pytest.raises(ValueError, match="write one like"):
            parse_dollars(text)


def test_a_name_stays_text_in_a_spreadsheet():
    for name in ("=1+1", "@SUM", "+1", "-2", "007", "1e5", "2026-03", "true", "mar-1", "sept2"):
        assert as_text(name) == f"'{name}"
    for name in ("alice", "march", "gpt-5", "project:shop", ""):
        assert as_text(name) == name
