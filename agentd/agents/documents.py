"""Nested tables, as profiles and the CLIs' settings files hold them."""

import json
import re
from collections.abc import Callable, Mapping
from typing import TypeGuard, TypeVar, cast

from pydantic import JsonValue

from agentd.agents.profile import Document
from agentd.errors import Invalid
from agentd.protocol.settings_files import toml_pair

PLACEHOLDER = re.compile(r"\{\{([a-z_]+)\}\}")

Value = TypeVar("Value", bound=JsonValue)


def merged(base: Document, over: Document) -> Document:
    """Tables are merged key by key; any other value in `over` replaces the one in `base`."""
    result = dict(base)
    for key, value in over.items():
        below = result.get(key)
        if isinstance(below, dict) and isinstance(value, dict):
            result[key] = merged(below, value)
        else:
            result[key] = value
    return result


def with_tables_of(kept: Document, document: Document) -> Document:
    """Where both have an array of tables, `document` gets those that it lacks, in front."""
    result = dict(document)
    for key, value in kept.items():
        present = result.get(key)
        if isinstance(value, dict) and isinstance(present, dict):
            result[key] = with_tables_of(value, present)
        elif _are_tables(value) and _are_tables(present):
            result[key] = [*(table for table in value if table not in present), *present]
    return result


def _are_tables(value: JsonValue) -> TypeGuard[list[JsonValue]]:
    return isinstance(value, list) and bool(value) and all(isinstance(v, dict) for v in value)


def filled(template: Value, values: Mapping[str, str]) -> Value:
    """Replace placeholders in every string and key. What is put in is not searched again."""

    def look_up(match: re.Match[str]) -> str:
        if match[1] not in values:
            raise Invalid(
                "bad_profile",
                f"the profile uses {match[0]} where it has no value",
                f"use one of: {', '.join(sorted(values))}",
            )
        return values[match[1]]

    return rewritten(template, lambda text: PLACEHOLDER.sub(look_up, text))


def rewritten(value: Value, change: Callable[[str], str]) -> Value:
    """With `change` made to every string and key."""

    def rewrite(item: JsonValue) -> JsonValue:
        if isinstance(item, str):
            return change(item)
        if isinstance(item, list):
            return [rewrite(inner) for inner in item]
        if isinstance(item, dict):
            return {change(key): rewrite(inner) for key, inner in item.items()}
        return item

    return cast(Value, rewrite(value))


def encoded(path: str, content: str | Document) -> bytes:
    """A table is written as TOML if the path says so, else as JSON, which is YAML too."""
    if isinstance(content, str):
        return content.encode()
    if path.endswith(".toml"):
        return "".join(f"{toml_pair(*pair)}\n" for pair in content.items()).encode()
    return json.dumps(content, indent=2, ensure_ascii=False).encode() + b"\n"
