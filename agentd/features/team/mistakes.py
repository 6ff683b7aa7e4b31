"""What is wrong with a file, collected so that all of it can be told at once."""

import difflib
import json
import re
from collections.abc import Iterable

from agentd.errors import Invalid
from agentd.features.team.schema import Key
from agentd.protocol.team import BAD_FILE
from agentd.protocol.text import one_line

MAX_MISTAKES = 50
_REMEDY = "nothing was changed; correct the file, and apply it again"


class Mistakes:
    def __init__(self) -> None:
        self._lines: dict[str, None] = {}
        self._keys: set[Key] = set()

    def add(self, key: Key, cause: str) -> None:
        """Raises once there are too many to read."""
        if len(self._lines) == MAX_MISTAKES:
            raise refusal(*self._lines, f"there are more mistakes than these {MAX_MISTAKES}")
        self._keys.add(key)
        self._lines[f"{dotted(key)}: {cause}"] = None

    def __contains__(self, key: Key) -> bool:
        return key in self._keys

    def __len__(self) -> int:
        return len(self._lines)

    def raise_any(self) -> None:
        if self._lines:
            raise refusal(*self._lines)


def refusal(*lines: str) -> Invalid:
    return Invalid(BAD_FILE, "\n".join(one_line(line[:1000]) for line in lines), _REMEDY)


def dotted(key: Key) -> str:
    """As TOML writes it."""
    return ".".join(
        part if re.fullmatch(r"[A-Za-z0-9_-]+", part) else json.dumps(part, ensure_ascii=False)
        for part in key
    )


def suggestion(typed: str, known: Iterable[str]) -> str | None:
    close = difflib.get_close_matches(typed[:100].lower(), list(known), n=1, cutoff=0.66)
    return f"did you mean {close[0]}?" if close else None
