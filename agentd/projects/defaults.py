"""The options that people have saved for a project's sessions."""

import json
import sqlite3
from dataclasses import replace

from agentd.protocol import wire
from agentd.protocol.defaults import Defaults


class DefaultsStore:
    """A `person` is a slot's uid, or None for root."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database

    def of(self, project: int) -> dict[int | None, Defaults]:
        query = "SELECT person, options FROM project_defaults WHERE project = ? ORDER BY person"
        rows = self._database.execute(query, (project,))
        return {person: wire.decode(Defaults, json.loads(options)) for person, options in rows}

    def save(self, project: int, person: int | None, options: Defaults) -> None:
        with self._database:
            statement = "DELETE FROM project_defaults WHERE project = ? AND person IS ?"
            self._database.execute(statement, (project, person))
            if options != Defaults():
                row = project, person, json.dumps(wire.encode(options))
                self._database.execute("INSERT INTO project_defaults VALUES (?, ?, ?)", row)

    def forget_account(self, name: str) -> None:
        """So that one that is added later under the same name is nobody's default."""
        query = "SELECT project, person FROM project_defaults WHERE json_extract(options, ?) = ?"
        for project, person in self._database.execute(query, ("$.account", name)).fetchall():
            self.save(project, person, replace(self.of(project)[person], account=None))
