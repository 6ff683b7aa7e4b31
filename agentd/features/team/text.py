"""The team's file, from TOML and to it."""

import tomllib
import typing
from typing import Any

import tomli_w
from pydantic import ValidationError
from pydantic_core import ErrorDetails

from agentd.features.team.mistakes import Mistakes, refusal, suggestion
from agentd.features.team.schema import Amounts, BudgetTable, Key, Table, Team
from agentd.protocol.team import check_size

MAX_TABLES = 5000
"""People, groups, accounts and projects together. Nobody is served while they are written."""

_HEADER = "# The team of an agentd, for `agentctl apply`. Keys and logins are not in this file.\n"
_EXPECTED = {
    "bool_type": "true or false, without quotes",
    "dict_type": "a table",
    "float_type": "a number",
    "frozen_set_type": "a list, in [ ]",
    "int_type": "a whole number",
    "model_type": "a table",
    "string_type": "text, in quotes",
}


def parse(text: str, mistakes: Mistakes) -> Team:
    """What has a mistake is left out, so that the rest can be checked further."""
    check_size(len(text.encode()))
    document = _load(text.removeprefix("\ufeff"))
    if sum(len(value) for value in document.values() if isinstance(value, dict)) > MAX_TABLES:
        raise refusal(f"the file has more than {MAX_TABLES} people, groups, accounts and projects")
    try:
        return Team.model_validate(document)
    except ValidationError as failure:
        errors = failure.errors(include_url=False)
    for error in errors:
        key = tuple(part for part in error["loc"] if isinstance(part, str) and part != "[key]")
        mistakes.add(key, _explain(key, error))
        _drop(document, key)
    return Team.model_validate(document)


def write(team: Team) -> str:
    return f"{_HEADER}\n{tomli_w.dumps(team.plain(), multiline_strings=_has_no_cr(team))}"


def _load(text: str) -> dict[str, Any]:
    try:
        return tomllib.loads(text)
    except ValueError as error:
        last_line = f"at the end, line {text.rstrip().count(chr(10)) + 1}"
        raise refusal(f"not TOML: {error}".replace("at end of document", last_line)) from None
    except RecursionError:
        raise refusal("its lists or tables are nested too deeply") from None


def _has_no_cr(team: Team) -> bool:
    """A multi-line string would lose the CR of a CRLF, which a variable's value may hold."""
    return "\\r" not in team.model_dump_json(exclude_defaults=True)


def _explain(key: Key, error: ErrorDetails) -> str:
    if error["type"] == "extra_forbidden":
        known = _table_at(key[:-1]).model_fields
        if key[-1] == "default_account":
            return "it has to come before the first [table] of the file"
        return f"unknown key; {suggestion(key[-1], known) or 'use one of ' + ', '.join(known)}"
    if error["type"] == "model_type" and _table_at(key) is Amounts:
        return "it needs a unit; write { usd = 200 } or { tokens = 5_000_000 }"
    if error["type"] == "model_type" and _table_at(key) is BudgetTable:
        return "it needs a period and a unit; write budget.monthly.usd = 200"
    if expected := _EXPECTED.get(error["type"]):
        return f"{'each item' if isinstance(error['loc'][-1], int) else 'it'} must be {expected}"
    return error["msg"].removeprefix("Value error, ").replace("Input should", "it must")


def _table_at(key: Key) -> type[Table]:
    kind: Any = Team
    for part in key:
        by_name = typing.get_args(kind)
        kind = by_name[1] if by_name else kind.model_fields[part].annotation
    return typing.cast(type[Table], kind)


def _drop(table: dict[str, Any], key: Key) -> None:
    if len(key) > 1 and isinstance(inner := table.get(key[0]), dict):
        _drop(inner, key[1:])
    else:
        table.pop(key[0], None)
