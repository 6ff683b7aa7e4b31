"""Groups of people. A group can hold a role in a project, use an account, and have limits."""

import sqlite3
from collections.abc import Iterable
from dataclasses import dataclass

from agentd.errors import Conflict, NotFound
from agentd.protocol.text import check_name
from agentd.settings.schema import OwnLimits


@dataclass(frozen=True)
class Group:
    id: int
    name: str
    members: frozenset[int]
    """Their slots' uids."""
    limits: OwnLimits


class Groups:
    """Make a change that can take a role away inside `Revoker.changing_rights`."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database

    def all(self) -> list[Group]:
        return self._select("")

    def names_for(self, uid: int) -> tuple[str, ...]:
        """Of the groups that the person is in."""
        query = "SELECT name FROM groups JOIN group_members ON group_id = id WHERE person = ?"
        return tuple(sorted(name for (name,) in self._database.execute(query, (uid,))))

    def find(self, name: str) -> Group | None:
        """The name may have its `@` in front."""
        return next(iter(self._select("WHERE name = ?", name.removeprefix("@"))), None)

    def get(self, name: str) -> Group:
        if not (found := self.find(name)):
            raise NotFound(
                "no_such_group",
                f"there is no group {name.removeprefix('@')[:80]!r}",
                "see `agentctl group list`; an administrator adds one with `agentctl group add`",
            )
        return found

    def add(self, name: str, members: Iterable[int], limits: OwnLimits) -> Group:
        """Repeating the same request changes nothing."""
        name, members = check_name(name.removeprefix("@"), "group"), frozenset(members)
        if existing := self.find(name):
            if (existing.members, existing.limits) == (members, limits):
                return existing
            cause = f"there is already a group called {name}, with other members or limits"
            raise Conflict("group_exists", cause, f"change it with `agentctl group set {name}`")
        with self._database:
            self._database.execute("INSERT INTO groups (name) VALUES (?)", (name,))
            return self.change(self.get(name), members, limits)

    def change(self, group: Group, members: Iterable[int], limits: OwnLimits) -> Group:
        changed = Group(group.id, group.name, frozenset(members), limits)
        with self._database as database:
            stored = limits.model_dump_json(exclude_none=True)
            database.execute("UPDATE groups SET limits = ? WHERE id = ?", (stored, group.id))
            database.execute("DELETE FROM group_members WHERE group_id = ?", (group.id,))
            rows = ((group.id, uid) for uid in changed.members)
            database.executemany("INSERT INTO group_members VALUES (?, ?)", rows)
        return changed

    def remove(self, group: Group) -> None:
        """Its roles and its use of accounts go with it."""
        with self._database:
            self._database.execute("DELETE FROM groups WHERE id = ?", (group.id,))

    def _select(self, condition: str, *values: object) -> list[Group]:
        query = f"SELECT * FROM groups {condition} ORDER BY name"
        return [self._group(row) for row in self._database.execute(query, values).fetchall()]

    def _group(self, row: sqlite3.Row) -> Group:
        query = "SELECT person FROM group_members WHERE group_id = ?"
        members = frozenset(uid for (uid,) in self._database.execute(query, (row["id"],)))
        return Group(row["id"], row["name"], members, OwnLimits.model_validate_json(row["limits"]))
