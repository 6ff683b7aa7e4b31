"""Dataclasses to and from JSON."""

import dataclasses
import functools
import types
import typing
from collections.abc import Callable
from enum import Enum
from typing import Any, ClassVar, TypeVar

T = TypeVar("T")

NO_DESCRIPTORS_HEADER = "Agentd-No-Descriptors"
"""The console sends it for a client that has no WebSocket to carry them."""
ACT_AS_HEADER = "Agentd-As"
SPEAK_FOR_HEADER = "Agentd-For"

_SCALARS = (str, int, float)


class Request:
    """The base of what a client sends. The daemon refuses a field that it does not know."""

    __pydantic_config__: ClassVar[dict[str, str]] = {"extra": "forbid"}

    @classmethod
    def __get_pydantic_core_schema__(cls, source: type, generate: Callable[[type], T]) -> T:
        """Stop at an array's first wrong item: to describe each would keep the daemon busy."""
        _fail_fast(schema := generate(source))
        return schema


def _fail_fast(schema: object) -> None:
    if isinstance(schema, dict):
        if schema.get("type") in ("list", "tuple"):
            schema["fail_fast"] = True
        schema = list(schema.values())
    for inner in schema if isinstance(schema, list) else ():
        _fail_fast(inner)


def encode(value: Any) -> Any:
    """Plain data. A request leaves its defaults out, so that an older daemon understands it."""
    if value is None or isinstance(value, _SCALARS):
        return value
    if isinstance(value, (list, tuple)):
        return [encode(item) for item in value]
    if isinstance(value, dict):
        return {key: encode(item) for key, item in value.items()}
    if (fields := getattr(value, "__dataclass_fields__", None)) is None:
        return value
    items = ((name, getattr(value, name)) for name in fields)
    if isinstance(value, Request):
        items = (item for item in items if item[1] != fields[item[0]].default)
    return {name: encode(item) for name, item in items}


def decode(kind: type[T], data: Any) -> T:
    """Build `kind` from plain data, ignoring fields that a newer daemon has added."""
    return typing.cast(T, _decode(kind, data))


def _decode(kind: Any, data: Any) -> Any:
    if data is None or kind in _SCALARS or kind is bool:
        return data
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if origin in (types.UnionType, typing.Union):
        return _decode(_arm(arguments, data), data)
    if origin in (list, tuple):
        return origin(_decode(arguments[0], item) for item in data)
    if origin is dict:
        return {key: _decode(arguments[1], item) for key, item in data.items()}
    if isinstance(kind, type) and dataclasses.is_dataclass(kind):
        fields = _fields(kind)
        return kind(**{name: _decode(fields[name], data[name]) for name in fields if name in data})
    if isinstance(kind, type) and issubclass(kind, Enum):
        return kind(data)
    return data


def _arm(arms: tuple[Any, ...], data: Any) -> Any:
    """Of classes that are tagged by `type`, the one named or else their base. Or else the first."""
    if not (tagged := _by_tag(arms)):
        return arms[0]
    return tagged.get(data["type"]) or arms[0].__base__


@functools.cache
def _by_tag(arms: tuple[Any, ...]) -> dict[str, Any]:
    return {arm.type: arm for arm in arms if isinstance(getattr(arm, "type", None), str)}


@functools.cache
def _fields(kind: Any) -> dict[str, Any]:
    return {field.name: field.type for field in dataclasses.fields(kind)}
