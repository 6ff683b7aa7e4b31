"""Conversations and their turns in the database.

Make each change inside `with store.transaction()`, and append its events to the transcript last.
"""

import json
import sqlite3
from dataclasses import dataclass, field

from agentd.protocol import wire
from agentd.protocol.conversations import SendMessage, TurnInfo, TurnState
from agentd.protocol.sessions import StartSession
from agentd.protocol.transcript import PermissionAnswer, QuestionAnswer

Reply = PermissionAnswer | QuestionAnswer


@dataclass
class Conversation:
    """Stored as JSON, so a field that is added later needs a default."""

    id: str
    name: str
    uid: int
    person: str
    project: str
    project_id: int
    request: StartSession
    """As it was first asked for. Each later session is made from the one before it."""
    channel: bool
    read_only: bool
    auto_approve: bool
    actor: str
    """Who started it."""
    started_at: float
    session: str
    """Its latest."""
    agent_id: str | None = None
    """The agent's own id for it."""
    has_history: bool = False
    """The agent has completed a turn of that."""
    cost: float = 0
    """The sum of what the agent has reported, in US dollars."""
    cancelling: int | None = None
    """The running turn, if it is to end."""
    requests: dict[str, int] = field(default_factory=dict)
    """The open ones, each with the number of its event. That may be too large to keep here."""
    replies: list[Reply] = field(default_factory=list)
    """The latest. A new supervisor gives them to the host again."""
    calls: dict[str, int] = field(default_factory=dict)
    """The unfinished tool calls, each with the number of its latest event."""
    allowed: dict[str, str] = field(default_factory=dict)
    """The scopes that are allowed for the whole conversation, and who allowed each."""
    told: list[str] = field(default_factory=list)
    """The latest of its sessions' notices that are in the transcript."""
    owner_reads_since: float | None = None
    """As in its first session's record."""
    cancelled_by: str | None = None
    """Who asked for `cancelling`."""


class ConversationStore:
    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database

    def save(self, conversation: Conversation) -> None:
        keys = conversation.id, conversation.uid, conversation.name, conversation.session
        self._database.execute(
            "INSERT INTO conversations VALUES (?, ?, ?, ?, ?)"
            " ON CONFLICT (id) DO UPDATE SET session = excluded.session, record = excluded.record",
            (*keys, json.dumps(wire.encode(conversation))),
        )

    def remove(self, conversation: str) -> None:
        self._database.execute("DELETE FROM conversations WHERE id = ?", (conversation,))

    def transaction(self) -> sqlite3.Connection:
        return self._database

    def get(self, conversation: str) -> Conversation | None:
        return next(iter(self._select("id = ?", conversation)), None)

    def exists(self, conversation: str) -> bool:
        query = "SELECT 1 FROM conversations WHERE id = ?"
        return self._database.execute(query, (conversation,)).fetchone() is not None

    def awake(self, sessions: list[str]) -> list[str]:
        """The ids of those that have one of these sessions, or an open turn."""
        rows = self._database.execute(
            "SELECT id FROM conversations WHERE session IN (SELECT value FROM json_each(?))"
            " UNION SELECT conversation FROM turns WHERE message IS NOT NULL",
            (json.dumps(sessions),),
        )
        return [its_id for (its_id,) in rows]

    def called(self, id_or_name: str) -> list[Conversation]:
        return self._select("id = ?1 OR name = ?1", id_or_name)

    def ids(self, uid: int | None, project: int | None = None) -> list[str]:
        """With no uid, everybody's."""
        query = "SELECT id FROM conversations WHERE uid = coalesce(:uid, uid)"
        if project is not None:
            query += " AND json_extract(record, '$.project_id') = :project"
        rows = self._database.execute(f"{query} ORDER BY rowid", {"uid": uid, "project": project})
        return [its_id for (its_id,) in rows]

    def names(self, uid: int) -> set[str]:
        rows = self._database.execute("SELECT name FROM conversations WHERE uid = ?", (uid,))
        return {name for (name,) in rows}

    def add_turn(self, turn: TurnInfo, message: SendMessage, token: str | None) -> None:
        self._database.execute(
            "INSERT INTO turns VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)",
            (*vars(turn).values(), json.dumps(wire.encode(message)), token),
        )

    def start_turn(self, turn: TurnInfo, session: str, checkpoint: int | None) -> None:
        self._update(turn, "state = 'running', session = ?, checkpoint = ?", session, checkpoint)

    def end_turn(self, turn: TurnInfo, state: TurnState) -> None:
        self._update(turn, "state = ?, message = NULL", state)

    def message_of(self, turn: TurnInfo) -> SendMessage:
        query = "SELECT message FROM turns WHERE conversation = ? AND number = ?"
        (text,) = self._database.execute(query, (turn.conversation, turn.number)).fetchone()
        return wire.decode(SendMessage, json.loads(text))

    def is_by_token(self, turn: TurnInfo) -> bool:
        query = "SELECT token FROM turns WHERE conversation = ? AND number = ?"
        return bool(self._database.execute(query, (turn.conversation, turn.number)).fetchone()[0])

    def turns(self, conversation: str, after: int = 0, most: int = -1) -> list[TurnInfo]:
        return self._turns(conversation, "number > ? ORDER BY number LIMIT ?", after, most)

    def turn(self, conversation: str, number: int) -> TurnInfo | None:
        return next(iter(self._turns(conversation, "number = ?", number)), None)

    def latest_turn(self, conversation: str) -> int:
        query = "SELECT max(number) FROM turns WHERE conversation = ?"
        return int(self._database.execute(query, (conversation,)).fetchone()[0] or 0)

    def turn_with_key(self, conversation: str, key: str) -> TurnInfo | None:
        return next(iter(self._turns(conversation, "key = ?", key)), None)

    def open_turns(self, conversation: str) -> list[TurnInfo]:
        """The running one, if there is one, and then those that are queued."""
        return self._turns(conversation, "message IS NOT NULL ORDER BY number")

    def _turns(self, conversation: str, condition: str, *values: object) -> list[TurnInfo]:
        columns = "conversation, number, state, key, first_event, session, checkpoint"
        query = f"SELECT {columns} FROM turns WHERE conversation = ? AND {condition}"
        return [TurnInfo(*row) for row in self._database.execute(query, (conversation, *values))]

    def _update(self, turn: TurnInfo, changes: str, *values: object) -> None:
        statement = f"UPDATE turns SET {changes} WHERE conversation = ? AND number = ?"
        self._database.execute(statement, (*values, turn.conversation, turn.number))

    def _select(self, condition: str, *values: object) -> list[Conversation]:
        rows = self._database.execute(f"SELECT record FROM conversations WHERE {condition}", values)
        return [wire.decode(Conversation, json.loads(text)) for (text,) in rows]
