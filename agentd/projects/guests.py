"""Which projects' sessions may ask each Crew. Projects are known by their ids."""

import sqlite3


class GuestList:
    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database

    def guests_of(self, crew: int) -> list[str]:
        return self._names("guest", "crew", crew)

    def crews_open_to(self, guest: int) -> list[str]:
        return self._names("crew", "guest", guest)

    def add(self, crew: int, guest: int) -> None:
        with self._database:
            self._database.execute("INSERT OR IGNORE INTO guests VALUES (?, ?)", (crew, guest))

    def remove(self, crew: int, guest: int) -> None:
        with self._database:
            self._database.execute("DELETE FROM guests WHERE crew = ? AND guest = ?", (crew, guest))

    def _names(self, wanted: str, known: str, number: int) -> list[str]:
        query = f"SELECT name FROM guests JOIN projects ON id = {wanted} WHERE {known} = ?"
        return sorted(name for (name,) in self._database.execute(query, (number,)))
