"""Sizes and durations, as people type them."""

import re
from collections.abc import Sequence

_SIZES = {"": 1, "k": 2**10, "m": 2**20, "g": 2**30, "t": 2**40}
_SECONDS = {"": 1.0, "ms": 0.001, "s": 1.0, "m": 60.0, "h": 3600.0, "d": 86400.0}
_NUMBER = r"(\d{1,15}(?:\.\d+)?)"


def parse_size(text: str) -> int:
    """Bytes, from the likes of 512M or 1.5GiB. Every unit is a power of 1024."""
    match = re.fullmatch(rf"{_NUMBER} ?(?:([kmgt])i?)?b?", text.strip().lower())
    if not match:
        raise ValueError(f"{text!r} is not a size; write one like 512M or 2G")
    return int(float(match[1]) * _SIZES[match[2] or ""])


def as_size(size: int) -> str:
    """In the largest unit that holds it exactly."""
    unit = max((unit for unit in _SIZES if size % _SIZES[unit] == 0), key=_SIZES.__getitem__)
    return f"{size // _SIZES[unit]}{unit.upper()}"


def short(amount: float, step: int, units: Sequence[str]) -> str:
    """At most three digits and a unit: 812, 1.2k, 34M."""
    unit = 0
    while amount >= 999.5 and unit < len(units) - 1:
        amount, unit = amount / step, unit + 1
    digits = 1 if unit and amount < 9.95 else 0
    return f"{amount:.{digits}f}{units[unit]}".strip()


def as_duration(seconds: float) -> str:
    """In the largest unit that holds it exactly."""
    unit = next((unit for unit in "dhm" if seconds % _SECONDS[unit] == 0), "s")
    return f"{seconds / _SECONDS[unit]:.15g}{unit}"


def parse_duration(text: str) -> float:
    """Seconds, from the likes of 90, 30m or 1h30m."""
    part = rf"{_NUMBER}(ms|[smhd]|$)"
    cleaned = text.strip().lower()
    if not re.fullmatch(rf"(?:{part})+", cleaned):
        raise ValueError(f"{text!r} is not a duration; write one like 45s, 30m or 1h30m")
    return sum(float(number) * _SECONDS[unit] for number, unit in re.findall(part, cleaned))
