"""The team that a file asks for, and how two teams differ. Nothing here touches the daemon.

What the file states is always set, and what it leaves out is taken away only when pruning.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple, TypeVar

from agentd.features.team.mistakes import dotted
from agentd.features.team.schema import (
    AccountTable,
    DefaultsTable,
    Key,
    PersonTable,
    ProjectTable,
    Table,
    Team,
)
from agentd.protocol.team import ChangeKind, TeamChange

T = TypeVar("T", bound=Table)

# Any other value of a variable might be a password, whatever the variable is called.
_NOT_SECRET = frozenset(
    (
        *("", "0", "1", "true", "false", "yes", "no", "on", "off"),
        *("dev", "development", "test", "testing", "staging", "prod", "production"),
        *("debug", "info", "warn", "warning", "error"),
    )
)
_HIDDEN = "(hidden)"


def merged(present: T, file: T, *, prune: bool) -> T:
    updates = {}
    for name, old in present:
        new, is_stated = getattr(file, name), name in file.model_fields_set
        if is_stated or (prune and name not in present.NEVER_PRUNED):
            updates[name] = _merged_value(old, new, prune)
    result = present.model_copy(update=updates)
    return result.model_copy(update=_corrections(present, file, result, prune))


def _merged_value(old: Any, new: Any, prune: bool) -> Any:
    if isinstance(old, Table):
        return merged(old, new, prune=prune)
    if isinstance(old, frozenset):
        return new if prune else old | new
    if not isinstance(old, dict):
        return new
    left_out = {name: _pruned(old[name]) if prune else old[name] for name in old if name not in new}
    stated = {
        name: _merged_value(old[name], new[name], prune) if name in old else new[name]
        for name in new
    }
    return stated | {name: value for name, value in left_out.items() if value is not None}


def _pruned(value: object) -> Table | None:
    """What remains of something that the file does not name: all that holds somebody's data."""
    nobody: frozenset[str] = frozenset()
    match value:
        case PersonTable():
            return value.model_copy(update={"suspended": True})
        case AccountTable():
            return value.model_copy(update={"users": nobody, "everyone": False})
        case ProjectTable():
            access = dict.fromkeys(("editors", "readers", "hosts"), nobody)
            defaults = {"defaults": DefaultsTable(), "defaults_by": {}}
            return value.model_copy(update={**access, **defaults})
    return None


def _corrections(present: Table, file: Table, result: Table, prune: bool) -> dict[str, object]:
    """Where one key bears on another. A role that the file states replaces the one held."""
    match present, file, result:
        case ProjectTable() as present, ProjectTable() as file, ProjectTable() as result:
            editors = result.editors if prune else result.editors | {present.owner}
            return {
                "editors": file.editors | (editors - file.readers - {result.owner}),
                "readers": file.readers | (result.readers - file.editors - {result.owner}),
            }
        case _, AccountTable() as file, AccountTable() as result:
            managers = file.managers | (result.managers - file.users)
            return {"managers": managers, "users": result.users - managers}
        case DefaultsTable() as present, DefaultsTable() as file, DefaultsTable() as result:
            kept = {name: present.env[name] for name in file.keep_env & present.env.keys()}
            return {"env": kept | result.env, "keep_env": file.keep_env - present.env.keys()}
    return {}


class Difference(NamedTuple):
    action: ChangeKind
    key: Key
    before: Any = None
    after: Any = None

    def describe(self) -> TeamChange:
        before, after = _shown(self.key, self.before), _shown(self.key, self.after)
        return TeamChange(self.action, dotted(self.key), before, after)


def differences(before: Team, after: Team) -> list[Difference]:
    return list(_between_tables((), before, after))


def _between_tables(key: Key, before: Table, after: Table) -> Iterator[Difference]:
    """Down to single values, but a person or a project that comes or goes is one difference."""
    for name, old in before:
        if old == (new := getattr(after, name)) or name == "keep_env":
            continue
        if isinstance(old, Table):
            yield from _between_tables((*key, name), old, new)
        elif isinstance(old, dict):
            for inner in sorted(old.keys() | new.keys()):
                yield from _between((*key, name, inner), old.get(inner), new.get(inner))
        elif isinstance(old, frozenset):
            yield from _between((*key, name), sorted(old - new) or None, None)
            yield from _between((*key, name), None, sorted(new - old) or None)
        else:
            yield from _between((*key, name), _written(before, name), _written(after, name))


def _between(key: Key, old: Any, new: Any) -> Iterator[Difference]:
    if old == new:
        return
    if old is None:
        yield Difference(ChangeKind.ADD, key, after=new.plain() if isinstance(new, Table) else new)
    elif new is None:
        yield Difference(
            ChangeKind.REMOVE, key, before=old.plain() if isinstance(old, Table) else old
        )
    elif isinstance(old, Table):
        yield from _between_tables(key, old, new)
    else:
        yield Difference(ChangeKind.CHANGE, key, old, new)


def _written(table: Table, name: str) -> Any:
    value = table.model_dump(mode="json", include={name})[name]
    return None if value == "" else value


def _shown(key: Key, value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _shown((*key, name), item) for name, item in value.items()}
    is_variable = key[2:4] == ("defaults", "env") or (key[2:5:2] == ("defaults_by", "env"))
    return _HIDDEN if is_variable and value is not None and _may_be_secret(value) else value


def without_secrets(team: Team) -> tuple[Team, list[Key]]:
    """With `keep_env` in place of each value that might be secret. Also the keys of those."""
    withheld: list[Key] = []

    def cleaned(key: Key, table: DefaultsTable) -> DefaultsTable:
        names = frozenset(name for name, value in table.env.items() if _may_be_secret(value))
        withheld.extend((*key, "env", name) for name in sorted(names))
        env = {name: value for name, value in table.env.items() if name not in names}
        return table.model_copy(update={"env": env, "keep_env": names})

    def cleaned_project(key: Key, table: ProjectTable) -> ProjectTable:
        defaults = cleaned((*key, "defaults"), table.defaults)
        by = {who: cleaned((*key, "defaults_by", who), t) for who, t in table.defaults_by.items()}
        return table.model_copy(update={"defaults": defaults, "defaults_by": by})

    projects = {name: cleaned_project(("projects", name), t) for name, t in team.projects.items()}
    return team.model_copy(update={"projects": projects}), withheld


def _may_be_secret(value: str) -> bool:
    return value.lower() not in _NOT_SECRET
