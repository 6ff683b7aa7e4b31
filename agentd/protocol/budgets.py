"""Budgets, on the wire."""

import re
from dataclasses import dataclass
from enum import StrEnum

from agentd.protocol.secrets import Scope
from agentd.protocol.wire import Request

# No leading zero: that is what a shell leaves of "$100".
_AMOUNT = r"((?:0|[1-9][0-9]{0,14}|[1-9][0-9]{0,2}(?:[,_][0-9]{3}){1,4})(?:\.[0-9]+)?)"
_MULTIPLES = {"": 1, "k": 10**3, "m": 10**6, "b": 10**9}


class Period(StrEnum):
    """A calendar day or month, in UTC."""

    DAILY = "daily"
    MONTHLY = "monthly"


class Unit(StrEnum):
    USD = "usd"
    TOKENS = "tokens"

    def with_amount(self, amount: float) -> str:
        return dollars(amount) if self is Unit.USD else f"{amount:,.0f} tokens"


@dataclass(frozen=True)
class SetBudget(Request):
    limit: float
    """0 refuses every call."""


@dataclass(frozen=True)
class BudgetInfo:
    scope: Scope
    holder: str
    """The name of the person, project or account."""
    period: Period
    unit: Unit
    limit: float
    used: float
    """In this period."""
    resets_at: float
    locked: bool
    """An administrator set it, and only one may change it."""
    unpriced_calls: int = 0
    """Calls in this period whose price is unknown, which a budget in dollars leaves out."""
    notices: tuple[str, ...] = ()
    """What the caller should know about the change that they just made."""


def dollars(amount: float) -> str:
    """In cents, but with two digits that are not zero where that would round to less."""
    digits = next((digits for digits in range(2, 9) if amount >= 10 ** (1 - digits)), 9)
    whole, _, fraction = f"{amount:,.{digits}f}".partition(".")
    return f"${whole}.{fraction.rstrip('0'):0<2}"


def parse_dollars(text: str) -> float:
    """From the likes of 200, 0.50 or $1,000."""
    if not (match := re.fullmatch(rf"\$?{_AMOUNT}", text.strip())):
        raise ValueError(f"{text!r} is not an amount of dollars; write one like 200 or 0.50")
    return float(re.sub("[,_]", "", match[1]))


def parse_tokens(text: str) -> int:
    """From the likes of 500k or 1.5M. Unlike those of a size, its units are powers of 1000."""
    if not (match := re.fullmatch(rf"{_AMOUNT}([kmb]?)", text.strip().lower())):
        raise ValueError(f"{text!r} is not a number of tokens; write one like 500000 or 20M")
    return round(float(re.sub("[,_]", "", match[1])) * _MULTIPLES[match[2]])
