"""The CLIs' settings files: JSON, which may have comments, or TOML."""

import json
import re
import tomllib
from collections.abc import Iterator, Sequence
from datetime import date, time
from typing import Any

Settings = dict[str, Any]

_STRING = r'("(?:[^"\\]|\\.)*+")'
_COMMENT = re.compile(rf"{_STRING}|//[^\n]*|/\*.*?\*/", re.DOTALL)
_LAST_COMMA = re.compile(rf"{_STRING}|,(?=\s*[\]}}])")
_BARE_KEY = re.compile(r"[A-Za-z0-9_-]+")


def parse(path: str, content: bytes) -> Settings:
    """Raises ValueError."""
    text = content.decode("utf-8-sig")
    try:
        if path.endswith(".toml"):
            return tomllib.loads(text)
        settings = json.loads(_LAST_COMMA.sub(r"\1", _COMMENT.sub(r"\1", text)).strip() or "{}")
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
    if not isinstance(settings, dict):
        raise ValueError("it is not a JSON object")
    return settings


def has_comments(path: str, content: bytes) -> bool:
    text = content.decode(errors="replace")
    return "#" in text if path.endswith(".toml") else _COMMENT.sub(r"\1", text) != text


def render(path: str, settings: Settings) -> bytes:
    if path.endswith(".toml"):
        return "".join(_table(settings, ())).lstrip().encode()
    text = json.dumps(settings, indent=2, ensure_ascii=False)
    return f"{text}\n".encode(errors="backslashreplace")  # half a surrogate pair, as JSON spells it


def split(document: Settings, keys: Sequence[str]) -> tuple[Settings, Settings]:
    """The part that the keys choose, and the rest. An empty list or table is never chosen."""
    chosen: Settings = {}
    rest: Settings = {}
    for name, value in document.items():
        parts = (key.partition(".") for key in keys)
        deeper = [tail for head, _, tail in parts if head in (name, "*")]
        if not deeper or f"!{name}" in keys or value in ([], {}):
            rest[name] = value
        elif "" in deeper:
            chosen[name] = value
        elif isinstance(value, dict):
            inner, rest[name] = split(value, deeper)
            if inner:
                chosen[name] = inner
        else:
            rest[name] = value
    return chosen, rest


def chosen_text(document: Settings, keys: Sequence[str]) -> str:
    """A line for each value, but not indented: deep nesting would multiply the length."""
    chosen = split(document, keys)[0]
    return json.dumps(chosen, sort_keys=True, indent=0) if chosen else ""


def strings_in(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, list | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from strings_in(item)


def toml_pair(key: str, value: Any) -> str:
    return f"{_key(key)} = {toml_value(value)}"


def _table(table: Settings, keys: tuple[str, ...]) -> Iterator[str]:
    pairs = [f"{toml_pair(*pair)}\n" for pair in table.items() if not isinstance(pair[1], dict)]
    if keys and (pairs or not table):
        yield f"\n[{'.'.join(map(_key, keys))}]\n"
    yield from pairs
    for key, value in table.items():
        if isinstance(value, dict):
            yield from _table(value, (*keys, key))


def _key(key: str) -> str:
    return key if _BARE_KEY.fullmatch(key) else toml_value(key)


def toml_value(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(toml_pair(*pair) for pair in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(toml_value, value)) + "]"
    if isinstance(value, date | time | float):
        return str(value)
    # JSON's other scalars are TOML's, except that TOML wants DEL escaped.
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
