"""The limits that hold for a person: their own, or else their groups', or else the settings'."""

import sqlite3
from dataclasses import dataclass

from pydantic import ValidationError

from agentd.errors import Invalid
from agentd.protocol.groups import LIMITS, LimitChanges
from agentd.settings import Config
from agentd.settings.schema import OwnLimits

MAY_CHANGE_A_LIMIT = ("person.", "group.", "daemon.reloaded")
"""How the types of such events begin."""

_NO_LIMITS = OwnLimits()


@dataclass(frozen=True)
class Limit:
    name: str
    value: float | None
    """None if there is no such limit."""
    holder: str | None = None
    """The person, or the `@group`, that it was set for. None if it comes from the settings."""

    @property
    def source(self) -> str:
        """For a refusal's cause."""
        if self.holder:
            return f"the {self.name} limit of {self.holder}"
        return "sessions.tmp_size" if self.name == "tmp_size" else f"limits.{self.name}"

    @property
    def remedy(self) -> str:
        if self.holder is None:
            return f"ask an administrator to raise {self.source}"
        kind = "group" if self.holder.startswith("@") else "person"
        command = f"{kind} set {self.holder.removeprefix('@')} --{self.name.replace('_', '-')}"
        return f"ask an administrator to raise it with `agentctl {command}`"


class PersonLimits:
    def __init__(self, database: sqlite3.Connection, config: Config) -> None:
        self._database = database
        self._config = config

    def of(self, uid: int | None, name: str) -> Limit:
        """One of `LIMITS`."""
        return self.all_of(uid)[name]

    def all_of(self, uid: int | None) -> dict[str, Limit]:
        """Among a person's groups the highest value counts, as the strongest role does."""
        weakest_first = """
            SELECT key, value, '@' || name AS holder, 0 AS is_own
            FROM group_members JOIN groups ON groups.id = group_id, json_each(limits)
            WHERE person = :uid
            UNION ALL
            SELECT key, value, name, 1
            FROM person_limits JOIN people ON uid = person, json_each(limits)
            WHERE person = :uid
            ORDER BY is_own, value, holder DESC
        """
        limits = {name: Limit(name, self._config.settings.default_limit(name)) for name in LIMITS}
        for name, value, holder, _ in self._database.execute(weakest_first, {"uid": uid}):
            limits[name] = Limit(name, value, holder)
        return limits

    def own(self, uid: int) -> OwnLimits:
        query = "SELECT limits FROM person_limits WHERE person = ?"
        row = self._database.execute(query, (uid,)).fetchone()
        return OwnLimits.model_validate_json(row["limits"]) if row else _NO_LIMITS

    def set_own(self, uid: int, limits: OwnLimits) -> None:
        with self._database:
            stored = limits.model_dump_json(exclude_none=True)
            self._database.execute("REPLACE INTO person_limits VALUES (?, ?)", (uid, stored))


def amended(changes: LimitChanges, limits: OwnLimits = _NO_LIMITS) -> OwnLimits:
    for name in changes:
        if name not in LIMITS:
            cause = f"{name[:80]!r} is not a limit that a person or a group can have"
            raise Invalid("no_such_limit", cause, f"use one of {', '.join(LIMITS)}")
    try:
        return OwnLimits.model_validate({**values_of(limits), **changes})
    except ValidationError as error:
        name, problem = str(error.errors()[0]["loc"][0]), error.errors()[0]["msg"]
        cause = f"{name} cannot be {changes[name]}: {problem.replace('Input', 'it')}"
        raise Invalid("out_of_range", cause, "choose another value, or use --unset") from None


def values_of(limits: OwnLimits) -> dict[str, int | float]:
    """Those that are set."""
    return limits.model_dump(exclude_none=True)
