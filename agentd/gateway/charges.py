"""What one model call has used, and what that costs."""

from dataclasses import dataclass

DOLLAR_DIGITS = 9
"""Sums of dollars are rounded to so many decimals before they are compared."""


@dataclass(frozen=True)
class Tokens:
    input: int = 0
    """Without what was read from the provider's cache."""
    cached: int = 0
    output: int = 0
    cache_write: int = 0
    """The part of `input` that was written to the cache."""
    reasoning: int = 0
    """The part of `output` that was reasoning."""

    @property
    def total(self) -> int:
        return self.input + self.cached + self.output


@dataclass(frozen=True)
class Charge:
    model: str
    """Empty if nobody named one."""
    tokens: Tokens
    cost: float | None
    """In US dollars. None if the price is unknown."""
    is_estimate: bool
