"""Who each person is at the OpenID Connect provider.

A person is known by issuer and subject, which a provider never gives to another. An email address
can pass to another, so it is only an invitation: the first who proves it takes the person's slot.
"""

import re
import sqlite3
from dataclasses import astuple, dataclass

from agentd.errors import Conflict, Invalid

_EMAIL = re.compile(r"[^@\s]{1,64}@[^@\s]{1,189}")
_SUBJECT = re.compile(r"[ -~]{1,255}")


@dataclass(frozen=True)
class Identity:
    email: str | None = None
    issuer: str | None = None
    subject: str | None = None


class Identities:
    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database

    def of(self, uid: int) -> Identity:
        query = "SELECT email, issuer, subject FROM identities WHERE person = ?"
        return Identity(*self._database.execute(query, (uid,)).fetchone() or ())

    def subjects(self) -> dict[int, str | None]:
        return dict(self._database.execute("SELECT person, subject FROM identities").fetchall())

    def bound_to(self, issuer: str, subject: str) -> int | None:
        return self._person("issuer = ? AND subject = ?", issuer, subject)

    def invited(self, issuer: str, email: str) -> int | None:
        """An invitation can be used once at each provider, so that a team can move to another."""
        return self._person("email = ? AND issuer IS NOT ?", email, issuer)

    def set(self, uid: int, identity: Identity) -> None:
        _check(identity)
        try:
            with self._database:
                self._database.execute("DELETE FROM identities WHERE person = ?", (uid,))
                insert = "INSERT INTO identities VALUES (?, ?, ?, ?)"
                self._database.execute(insert, (uid, *astuple(identity)))
        except sqlite3.IntegrityError:
            cause = f"somebody else signs in as {identity.email or identity.subject}"
            remedy = "find them in `agentctl person list --json`, and take it from them first"
            raise Conflict("identity_taken", cause, remedy) from None

    def _person(self, condition: str, *values: str) -> int | None:
        query = f"SELECT person FROM identities WHERE {condition}"
        return next((uid for (uid,) in self._database.execute(query, values)), None)


def _check(identity: Identity) -> None:
    email, subject = identity.email, identity.subject
    if email and not (_EMAIL.fullmatch(email) and email.isprintable()):
        cause = f"{email[:80]!r} is not an email address"
        raise Invalid("bad_email", cause, "give one such as alice@example.org")
    if subject and not _SUBJECT.fullmatch(subject):
        cause = f"{subject[:80]!r} is not a subject, which has at most 255 characters of ASCII"
        raise Invalid("bad_subject", cause, "copy it from the page that refused them")
