"""Usage as CSV that a spreadsheet reads as it was meant."""

import csv
import io
import re
from collections.abc import Sequence
from dataclasses import fields
from decimal import Decimal

from agentd.protocol.usage import Grouping, Usage

_FIGURES = [field.name for field in fields(Usage) if field.name not in tuple(Grouping)]
_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_NOT_TEXT = re.compile(rf"[^a-z].*|true|false|{_MONTH}[\d./-]+", re.IGNORECASE)


def table(keys: Sequence[str], sums: Sequence[Usage]) -> str:
    """`keys` are what the sums are grouped by. Every figure follows them."""
    writer = csv.writer(text := io.StringIO(), lineterminator="\n")
    writer.writerow([*keys, *_FIGURES])
    for row in sums:
        names = (row.day if key == "day" else as_text(getattr(row, key) or "") for key in keys)
        writer.writerow([*names, *(_as_number(getattr(row, name)) for name in _FIGURES)])
    return text.getvalue()


def as_text(name: str) -> str:
    """With an apostrophe before what a spreadsheet would take for a formula, number or date."""
    return f"'{name}" if _NOT_TEXT.fullmatch(name) else name


def _as_number(value: float | None) -> object:
    """With no exponent."""
    return f"{Decimal(str(value)):f}" if isinstance(value, float) else value
