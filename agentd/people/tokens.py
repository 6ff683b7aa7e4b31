"""The tokens that have been issued. Only their digests are kept."""

import hashlib
import json
import sqlite3
import time
from dataclasses import asdict, dataclass
from secrets import token_hex

from agentd.protocol.tokens import TokenKind, TokenScope

PREFIX = "agentd_"


@dataclass(frozen=True)
class Token:
    id: str
    person: int
    name: str
    kind: TokenKind
    scope: TokenScope
    projects: tuple[int, ...] | None
    parent: str | None
    created_at: float
    expires_at: float


class TokenStore:
    """No method returns a token that has expired."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database

    def add(self, token: Token) -> str:
        """Returns its secret."""
        secret = PREFIX + token_hex(32)
        projects = None if token.projects is None else json.dumps(token.projects)
        row = asdict(token) | {"digest": _digest(secret), "projects": projects}
        with self._database:
            self._database.execute("DELETE FROM tokens WHERE expires_at <= ?", (time.time(),))
            insert = f"INSERT INTO tokens ({', '.join(row)}) VALUES (:{', :'.join(row)})"
            self._database.execute(insert, row)
        return secret

    def by_secret(self, secret: str) -> Token | None:
        return next(iter(self._select("digest = ?", _digest(secret))), None)

    def of(self, uid: int | None) -> list[Token]:
        """One person's, or everybody's."""
        return self._select("person = coalesce(?, person) ORDER BY created_at", uid)

    def remove(self, token: Token) -> None:
        with self._database:
            self._database.execute("DELETE FROM tokens WHERE id = ?", (token.id,))

    def _select(self, condition: str, *values: object) -> list[Token]:
        query = f"SELECT * FROM tokens WHERE expires_at > ? AND {condition}"
        return [_token(row) for row in self._database.execute(query, (time.time(), *values))]


def _digest(secret: str) -> bytes:
    return hashlib.sha256(secret.encode()).digest()


def _token(row: sqlite3.Row) -> Token:
    fields = dict(row)
    del fields["digest"]
    fields["kind"], fields["scope"] = TokenKind(row["kind"]), TokenScope(row["scope"])
    fields["projects"] = row["projects"] and tuple(json.loads(row["projects"]))
    return Token(**fields)
