"""What people and their agents have proposed to each project's owner."""

import sqlite3
import time
from dataclasses import asdict, dataclass

from agentd.errors import TooMany
from agentd.protocol.suggestions import Standing, Wish

MAX_OPEN = 50
"""Open suggestions of one person in one project."""
MAX_DECIDED = 500
"""Applied and dismissed suggestions that are kept for each project."""


@dataclass(frozen=True)
class Proposal:
    project: int
    author: int
    person: str
    session: str | None
    kind: Wish
    text: str
    subject: str | None = None
    patch: str | None = None


@dataclass(frozen=True)
class Suggestion:
    id: int
    proposal: Proposal
    state: Standing
    created_at: float
    decided_by: str | None


class SuggestionBox:
    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database

    def add(self, proposal: Proposal) -> tuple[Suggestion, bool]:
        """Also returns whether it is new: an agent that repeats itself makes no second entry."""
        mine = "project = ? AND author = ? AND state = ?"
        earlier = self._select(mine, proposal.project, proposal.author, Standing.OPEN)
        if same := next((found for found in earlier if found.proposal == proposal), None):
            return same, False
        if len(earlier) >= MAX_OPEN:
            raise TooMany(
                "too_many_suggestions",
                f"{proposal.person} already has {MAX_OPEN} open suggestions in this project",
                "wait for the owner, or withdraw some with `agentctl suggestions dismiss`",
            )
        row = asdict(proposal) | {"state": Standing.OPEN, "created_at": time.time()}
        insert = f"INSERT INTO suggestions ({', '.join(row)}) VALUES (:{', :'.join(row)})"
        with self._database:
            number = self._database.execute(insert, row).lastrowid
        return self._select("id = ?", number)[0], True

    def get(self, number: int) -> Suggestion | None:
        return next(iter(self._select("id = ?", number)), None)

    def of(self, project: int, *, decided_too: bool) -> list[Suggestion]:
        return self._select("project = ? AND (? OR state = ?)", project, decided_too, Standing.OPEN)

    def decide(self, suggestion: Suggestion, state: Standing, by: str) -> None:
        with self._database:
            update = "UPDATE suggestions SET state = ?, decided_by = ? WHERE id = ?"
            self._database.execute(update, (state, by, suggestion.id))
            self._database.execute(
                "DELETE FROM suggestions WHERE id IN (SELECT id FROM suggestions"
                " WHERE project = ? AND state != ? AND id != ? ORDER BY id DESC LIMIT -1 OFFSET ?)",
                (suggestion.proposal.project, Standing.OPEN, suggestion.id, MAX_DECIDED),
            )

    def _select(self, condition: str, *values: object) -> list[Suggestion]:
        query = f"SELECT * FROM suggestions WHERE {condition} ORDER BY id"
        return [_suggestion(row) for row in self._database.execute(query, values)]


def _suggestion(row: sqlite3.Row) -> Suggestion:
    proposal = Proposal(
        project=row["project"],
        author=row["author"],
        person=row["person"],
        session=row["session"],
        kind=Wish(row["kind"]),
        text=row["text"],
        subject=row["subject"],
        patch=row["patch"],
    )
    state = Standing(row["state"])
    return Suggestion(row["id"], proposal, state, row["created_at"], row["decided_by"])
