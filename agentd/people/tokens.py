"""The tokens that have been issued. Only their digests are kept."""

import hashlib
import json
import math
import sqlite3
import time
from dataclasses import asdict, dataclass
from secrets import token_hex

from agentd.errors import Forbidden, Unauthorized
from agentd.protocol.tokens import TokenKind, TokenScope

PREFIX = "agentd_"


@dataclass(frozen=True)
class Token:
    id: str
    person: int
    name: str
    kind: TokenKind
    scope: TokenScope
    created_at: float
    expires_at: float
    projects: tuple[int, ...] | None = None
    parent: str | None = None
    speaks_for: tuple[int, ...] = ()
    maker: int | None = None
    """The administrator who made it for a bot or another person, and with whose rights it ends."""

    def require_all_projects(self, to: str) -> None:
        if self.projects is not None:
            cause = f"a token that is limited to projects may not {to}"
            raise Forbidden("token_scope", cause, "use one that was made without -p")


class TokenStore:
    """No method returns a token that has expired, or whose person has been removed."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database
        self._revoked: set[str] = set()
        """Those that a full disk has kept in the table."""

    def add(self, token: Token) -> str:
        """Returns its secret."""
        if token.parent and not self.by_id(token.parent):  # it ended while its request waited
            raise bad_token()
        secret = PREFIX + token_hex(32)
        row = asdict(token) | {"digest": _digest(secret)}
        row |= {name: json.dumps(row[name]) for name in ("projects", "speaks_for")}
        with self._database:
            self._database.execute("DELETE FROM tokens WHERE expires_at <= ?", (time.time(),))
            insert = f"INSERT INTO tokens ({', '.join(row)}) VALUES (:{', :'.join(row)})"
            self._database.execute(insert, row)
        return secret

    def by_secret(self, secret: str) -> Token | None:
        return next(iter(self._select("digest = ?", _digest(secret))), None)

    def by_id(self, token_id: str) -> Token | None:
        return next(iter(self._select("id = ?", token_id)), None)

    def of(self, uid: int | None) -> list[Token]:
        """One person's, or everybody's. The oldest comes first."""
        return self._select("TRUE") if uid is None else self._select("person = ?", uid)

    def made_by(self, uid: int) -> list[Token]:
        return self._select("maker = ?", uid)

    def with_descendants(self, token: Token) -> list[Token]:
        found = {token.id: token}
        for each in self.of(token.person):
            if each.parent in found:
                found[each.id] = each
        return list(found.values())

    def next_expiry(self) -> float:
        query = "SELECT min(expires_at) FROM tokens WHERE expires_at > ?"
        return self._database.execute(query, (time.time(),)).fetchone()[0] or math.inf

    def remove(self, token: Token) -> None:
        """With its descendants. If this raises, they are still refused until the daemon ends."""
        ids = {each.id for each in self.with_descendants(token)}
        self._revoked |= ids
        with self._database:
            self._database.execute("DELETE FROM tokens WHERE id = ?", (token.id,))
        self._revoked -= ids

    def _select(self, condition: str, *values: object) -> list[Token]:
        query = f"""SELECT tokens.* FROM tokens JOIN people ON uid = person
            WHERE removed_at IS NULL AND expires_at > ? AND {condition} ORDER BY tokens.rowid"""
        rows = self._database.execute(query, (time.time(), *values))
        return [_token(row) for row in rows if row["id"] not in self._revoked]


def bad_token(cause: str = "the token is unknown, expired or revoked") -> Unauthorized:
    remedy = "make one with `agentctl token create`, and send it as `Authorization: Bearer`"
    return Unauthorized("bad_token", cause, remedy)


def _digest(secret: str) -> bytes:
    return hashlib.sha256(secret.encode()).digest()


def _token(row: sqlite3.Row) -> Token:
    fields = dict(row)
    del fields["digest"]
    fields["kind"], fields["scope"] = TokenKind(row["kind"]), TokenScope(row["scope"])
    for name in ("projects", "speaks_for"):
        ids = json.loads(row[name])
        fields[name] = None if ids is None else tuple(ids)
    return Token(**fields)
