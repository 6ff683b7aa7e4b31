"""Read JSON of any size in bounded memory, by leaving out its bulk.

What a call costs is said in a few short fields. The rest is long strings and long arrays: text,
images, vectors. A skimmer keeps a copy in which those are empty, and parses that.
"""

import json
import re
from contextlib import suppress
from typing import Any, NamedTuple

MAX_STRING = 512
MAX_ARRAY = 256 * 1024
# Of the copy. Only an object with a great many keys is longer, and it reads as an empty one.
MAX_KEPT = 2 * 1024 * 1024
MAX_COUNT = 2**32

_TEXT_FIELDS = frozenset(
    {"text", "content", "delta", "arguments", "partial_json"}
    | {"thinking", "reasoning", "reasoning_content"}
)
_UNTIL_STRUCTURE = re.compile(rb'[^"\[\]{}]*')
_UNTIL_QUOTE = re.compile(rb'[^"\\]*(?:\\.[^"\\]*)*', re.DOTALL)
_WHITESPACE = b" \t\r\n"

Fields = dict[str, Any]


class Document(NamedTuple):
    fields: Fields
    text: int
    """How much of it a model may have written. The rest is envelope, often many times as long."""


def parse(data: bytes | bytearray) -> Fields | None:
    """A JSON object that is at hand whole. This is many times faster than a skimmer."""
    with suppress(ValueError, RecursionError):
        if isinstance(fields := json.loads(data), dict):
            return fields
    return None


def document_of(data: bytes) -> Document | None:
    with suppress(RecursionError):
        if (fields := parse(data)) is not None:
            return Document(fields, _text_length(fields))
    return None


class Skimmer:
    """Finds each object that is not inside another, so also the items of a top-level array."""

    def __init__(self) -> None:
        self.text = 0
        """As for a `Document`, since the last one. What is not JSON at all counts too."""
        self.depth = 0
        self._kept = bytearray()
        self._string: bytes | None = None  # The start of the one that we are in.
        self._backslash = b""  # One that ended the last piece.
        self._name = ""  # The last string.
        self._gap = b""  # The start of what has come since, without whitespace.
        self._is_text = False
        self._array_depth = self._array_start = 0  # Of the outermost array that we are in.
        self._is_skipping = False

    def feed(self, data: bytes) -> list[Document]:
        """The objects that this piece completes."""
        data, self._backslash = self._backslash + data, b""
        found, at = [], 0
        while at < len(data):
            pattern = _UNTIL_STRUCTURE if self._string is None else _UNTIL_QUOTE
            run = match[0] if (match := pattern.match(data, at)) else b""
            at += len(run) + 1
            mark = data[at - 1 : at]
            if self._string is not None:
                self._read_string(self._string, run, mark)
            elif self.depth == 0:
                self._read_outside(run, mark)
            elif document := self._read_structure(run, mark):
                found.append(document)
        return found

    def _read_outside(self, run: bytes, mark: bytes) -> None:
        self.text += len(run.translate(None, _WHITESPACE + b","))
        if mark == b"{":
            self._read_structure(b"", mark)

    def _read_string(self, start: bytes, run: bytes, mark: bytes) -> None:
        self.text += len(run) if self._is_text else 0
        self._string = string = (start + run)[: MAX_STRING + 1]
        if mark == b'"':
            self._keep(b'"' if len(string) > MAX_STRING else string + b'"')
            self._string, self._name, self._gap = None, string.decode("latin-1"), b""
        else:
            self._backslash = mark

    def _read_structure(self, run: bytes, mark: bytes) -> Document | None:
        run = run.translate(None, _WHITESPACE) + mark
        self._gap = (self._gap + run)[:2]
        self._keep(run)
        if mark == b'"':
            self._string, self._is_text = b"", self._gap == b':"' and self._name in _TEXT_FIELDS
        elif mark in (b"{", b"["):
            self.depth += 1
            if mark == b"[" and not self._array_depth:
                self._array_depth, self._array_start = self.depth, len(self._kept)
        elif mark:
            if self.depth == self._array_depth:
                self._kept += mark if self._is_skipping else b""
                self._array_depth, self._is_skipping = 0, False
            self.depth -= 1
        return None if self.depth else self._take()

    def _keep(self, data: bytes) -> None:
        if self._is_skipping or len(self._kept) > MAX_KEPT:
            return
        self._kept += data
        if self._array_depth and len(self._kept) - self._array_start > MAX_ARRAY:
            del self._kept[self._array_start :]
            self._is_skipping = True

    def _take(self) -> Document:
        document = Document(parse(self._kept) or {}, self.text)
        self.text, self._kept = 0, bytearray()
        self._array_depth, self._is_skipping = 0, False
        return document


def object_at(fields: Fields, name: str) -> Fields:
    """These four read a field of a document from outside, which may hold anything."""
    return value if isinstance(value := fields.get(name), dict) else {}


def objects_at(fields: Fields, name: str) -> list[Fields]:
    items = value if isinstance(value := fields.get(name), list) else []
    return [item for item in items if isinstance(item, dict)]


def string_at(fields: Fields, name: str) -> str:
    return value if isinstance(value := fields.get(name), str) and len(value) <= MAX_STRING else ""


def count_at(fields: Fields, name: str) -> int:
    return value if type(value := fields.get(name)) is int and 0 < value < MAX_COUNT else 0


def _text_length(value: object, name: str = "") -> int:
    if isinstance(value, dict):
        return sum(_text_length(inner, key) for key, inner in value.items())
    if isinstance(value, list):
        return sum(map(_text_length, value))
    return len(value) if isinstance(value, str) and name in _TEXT_FIELDS else 0
