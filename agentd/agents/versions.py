"""Version numbers, as programs print them."""

import re

_VERSION = re.compile(r"[0-9]{1,9}(?:\.[0-9]{1,9})+")


def version_in(output: str) -> str | None:
    found = _VERSION.search(output)
    return found[0] if found else None


def at_least(version: str, minimum: str) -> bool:
    return _numbers(version) >= _numbers(minimum)


def _numbers(version: str) -> list[int]:
    return [int(part) for part in version.split(".")]
