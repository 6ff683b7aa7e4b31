"""Summing the usage table by any of its subjects."""

import json
import sqlite3
from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict, dataclass, replace

from agentd.protocol.usage import Grouping, Usage

_OF_CALLS = {Grouping.MODEL, Grouping.PROVIDER, Grouping.HOLDER}
"""Time belongs to none of these."""

_KEYS = {key: f"nullif({key}, '')" for key in Grouping} | {
    Grouping.HOLDER: """held_by || ':' || CASE held_by
        WHEN 'person' THEN person WHEN 'project' THEN project WHEN 'account' THEN account END"""
}
_SUMS = {
    "sessions": "count(DISTINCT session)",
    "unmetered_sessions": "count(DISTINCT iif(unmetered, session, NULL))",
    "seconds": "round(total(seconds), 1)",
    "known_cost": "round(total(cost), 9)",
    "reported_cost": "round(sum(reported_cost), 9)",
    "reported_tokens": "CAST(sum(reported_tokens * 1.0) AS INTEGER)",
} | {
    # `total` never overflows, as `sum` may.
    name: f"CAST(total({value}) AS INTEGER)"
    for name, value in {
        "calls": "calls",
        "estimated_calls": "estimated",
        "unpriced_calls": "calls - priced",
        "input_tokens": "input",
        "cached_tokens": "cached",
        "output_tokens": "output",
        "cache_write_tokens": "cache_write",
        "reasoning_tokens": "reasoning",
        "tokens": "input + cached + output",
    }.items()
}
_AMONG = "{} IN (SELECT value FROM json_each(:{}))"
_CONDITIONS = {
    "since": "day >= :since",
    "until": "day <= :until",
    "person": "person = :person",
    "project": "project = :project",
    "account": "account = :account",
    "model": "model = :model",
    "sessions": _AMONG.format("session", "sessions"),
    "only_in": _AMONG.format("project_id", "only_in"),
    "uid": f"""(uid = :uid OR {_AMONG.format("project_id", "projects")}
                OR {_AMONG.format("account_id", "accounts")})""",
}


@dataclass(frozen=True)
class Selection:
    """Which rows to sum. None selects all."""

    since: str | None = None
    until: str | None = None
    person: str | None = None
    project: str | None = None
    account: str | None = None
    model: str | None = None
    sessions: tuple[str, ...] | None = None
    uid: int | None = None
    """Only this person's rows, and those of `projects` and `accounts`."""
    projects: tuple[int, ...] = ()
    accounts: tuple[int, ...] = ()
    only_in: tuple[int, ...] | None = None
    """Of all those, only the rows of these projects."""


def sums(
    database: sqlite3.Connection,
    by: Collection[Grouping],
    selection: Selection,
    running: Sequence[Mapping[str, object]] = (),
    most: int = -1,
) -> list[Usage]:
    """`running` are rows that are not yet in the table. What they leave out is its default."""
    values = {
        name: json.dumps(value) if isinstance(value, tuple) else value
        for name, value in asdict(selection).items()
    }
    conditions = [text for name, text in _CONDITIONS.items() if values[name] is not None]
    if _OF_CALLS.intersection(by):
        conditions.append("(calls OR unmetered)")
    columns = {key.value: _KEYS[key] if key in by else "NULL" for key in Grouping} | _SUMS
    keys = ", ".join(str(place) for place in range(1, len(Grouping) + 1))
    query = f"""
        SELECT {", ".join(columns.values())} FROM ({_with_running(database)})
        WHERE {" AND ".join(conditions) or "TRUE"} GROUP BY {keys} ORDER BY {keys} LIMIT :most
    """
    rows = database.execute(query, values | {"running": json.dumps(running), "most": most})
    return [_with_cost(Usage(**dict(zip(columns, row, strict=True)))) for row in rows]


def has_calls(usage: Usage) -> bool:
    return bool(usage.calls or usage.reported_tokens or usage.reported_cost)


def _with_running(database: sqlite3.Connection) -> str:
    table = database.execute("SELECT name, dflt_value FROM pragma_table_info('usage')")
    columns = (
        f"coalesce(json_extract(value, '$.{name}'), {default or 'NULL'})" for name, default in table
    )
    return f"SELECT * FROM usage UNION ALL SELECT {', '.join(columns)} FROM json_each(:running)"


def _with_cost(row: Usage) -> Usage:
    is_unknown = row.unpriced_calls or (row.unmetered_sessions and not row.calls)
    return row if is_unknown else replace(row, cost=row.known_cost)
