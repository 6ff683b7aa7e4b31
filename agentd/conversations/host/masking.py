"""Making an agent's text fit to store: valid, of a bounded size, and with its secrets masked."""

import math
from bisect import bisect_left
from collections.abc import Collection, Iterator
from itertools import islice
from typing import Any

from agentd.gateway.vault import MIN_MASKED

MAX_EVENT = 256 * 1024
"""Characters, in all of one event's strings."""
CUT = "[cut short by agentd]"

_PIECE = 128
_MAX_PIECES = 1024
_MAX_DEPTH = 16


class Mask:
    """Secrets are looked for in short pieces, so that little of a stream has to be held back."""

    def __init__(self, secrets: Collection[str]) -> None:
        self._pieces = sorted(set(islice(_pieces(secrets), _MAX_PIECES)))
        self._longest_first = sorted(self._pieces, key=len, reverse=True)
        self._reach = max(map(len, self._pieces), default=0)
        self._held: dict[object, str] = {}

    def whole(self, text: str) -> str:
        text = text.encode(errors="replace").decode()  # JSON can hold half a surrogate pair
        for piece in self._longest_first:
            text = text.replace(piece, "*" * len(piece))
        return text

    def streamed(self, stream: object, text: str) -> str:
        """What can be shown so far. An end that may be the start of a secret is held back."""
        text = self._held.pop(stream, "") + text
        cut = next(filter(lambda at: self._begins(text[at:]), self._last_places(text)), len(text))
        # Never in the middle of a secret that is complete.
        while spanning := [at for p in self._pieces if (at := _spanning(text, p, cut)) >= 0]:
            cut = min(spanning)
            if len(text) - cut > 4 * _PIECE:  # secrets that overlap without end
                cut = len(text)
        if cut < len(text):
            self._held[stream] = text[cut:]
        return self.whole(text[:cut])

    def rest(self, stream: object) -> str:
        """What was held back of a stream that has ended."""
        return self.whole(self._held.pop(stream, ""))

    def _last_places(self, text: str) -> range:
        return range(max(len(text) - self._reach + 1, 0), len(text))

    def _begins(self, text: str) -> bool:
        """Whether some piece starts with the text, and goes on."""
        at = bisect_left(self._pieces, f"{text}\0")
        return at < len(self._pieces) and self._pieces[at].startswith(text)


class Room:
    """The space in one event. What does not fit is cut short, and says so."""

    def __init__(self, mask: Mask, size: int = MAX_EVENT) -> None:
        self._mask = mask
        self._left = size

    @property
    def is_full(self) -> bool:
        return self._left <= 0

    def text(self, text: object, most: int = MAX_EVENT) -> str:
        """Nothing, for what is not a string."""
        most = max(min(most, self._left), 0)
        masked = self._mask.whole(text[: most + _PIECE]) if isinstance(text, str) else ""
        self._left -= min(len(masked), most) + len(CUT)
        return masked if len(masked) <= most else masked[:most] + CUT

    def each(self, items: object) -> Iterator[Any]:
        """Those of an array's items for which there is still room."""
        for item in items if isinstance(items, list) else ():
            if self.is_full:
                return
            self._left -= len(CUT)
            yield item

    def value(self, value: object, depth: int = _MAX_DEPTH) -> Any:
        match value:
            case str():
                return self.text(value)
            case dict() | list() if not depth:
                return CUT
            case dict():
                pairs = self.each(list(value.items()))
                kept = {self.text(key): self.value(item, depth - 1) for key, item in pairs}
                return kept | {CUT: CUT} if self.is_full else kept
            case list():
                return [self.value(item, depth - 1) for item in self.each(value)]
            case float() if not math.isfinite(value):
                return None
            case int() if abs(value) >= 2**63 or self._has_secret(str(value)):
                return self.text(str(value))
        return value

    def _has_secret(self, text: str) -> bool:
        return self._mask.whole(text) != text


def _pieces(secrets: Collection[str]) -> Iterator[str]:
    for secret in sorted(secrets, key=len):  # so that a large file crowds out no password
        lines = [line.strip() for line in secret.strip().splitlines()]
        for line in lines:
            if len(line) >= MIN_MASKED or len(lines) == 1:
                count = math.ceil(len(line) / _PIECE)
                for index in range(count):
                    yield line[len(line) * index // count : len(line) * (index + 1) // count]


def _spanning(text: str, piece: str, cut: int) -> int:
    """Where the piece starts before the cut and ends after it, or else -1."""
    return text.find(piece, max(cut - len(piece) + 1, 0), cut + len(piece) - 1)
