"""Three-way merges: of what was last imported, what the home holds now, and what is imported."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from agentd.protocol.settings_files import Settings


@dataclass
class SettingsMerge:
    """Where both sides have changed a key, the home's value stays. None is a missing key."""

    sets: Sequence[str]
    kept: list[str] = field(default_factory=list)
    """The dotted keys that differ from the import's in the result."""

    def merge(self, base: Any, inside: Any, outside: Any, keys: tuple[str, ...] = ()) -> Any:
        if inside in (base, outside):
            return outside
        if isinstance(inside, dict) and isinstance(outside, dict | None):
            base, outside = base if isinstance(base, dict) else {}, outside or {}
            merged = {
                key: self.merge(base.get(key), inside.get(key), outside.get(key), (*keys, key))
                for key in inside | outside
            }
            nulls = {key for key, value in inside.items() if value is None}
            return {k: value for k, value in merged.items() if value is not None or k in nulls}
        if isinstance(inside, list) and isinstance(outside, list | None) and keys[0] in self.sets:
            base, outside = base if isinstance(base, list) else [], outside or []
            if any(item in base and item not in inside for item in outside):
                self.kept.append(".".join(keys))
            stay = [item for item in inside if item in outside or item not in base]
            return stay + [item for item in outside if item not in inside and item not in base]
        if outside is not None:
            self.kept.append(".".join(keys))
        return inside


def carry_over(base: Settings, outside: Settings, keys: Sequence[str]) -> None:
    """Give `outside` the value that `base` has at these keys, if it has one."""
    first, *rest = keys
    if first in base and not rest:
        outside[first] = base[first]
    elif isinstance(base.get(first), dict) and isinstance(outside.get(first), dict):
        carry_over(base[first], outside[first], rest)


def has_keys(value: Any, keys: Sequence[str]) -> bool:
    if not keys:
        return True
    return isinstance(value, dict) and keys[0] in value and has_keys(value[keys[0]], keys[1:])


def merge_lines(base: bytes, inside: bytes, outside: bytes) -> bytes:
    """New lines go first, since in git's config the last value wins."""
    before, present, wanted = (set(text.splitlines()) for text in (base, inside, outside))
    known, gone = before | present, before - wanted
    added = [line + b"\n" for line in outside.splitlines() if line not in known]
    stay = [line for line in inside.splitlines(keepends=True) if line.rstrip(b"\r\n") not in gone]
    return b"".join(added + stay)
