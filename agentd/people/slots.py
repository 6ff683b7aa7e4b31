"""The slot table: who may use this daemon, and which uid their sessions run as."""

import json
import os
import sqlite3
import time
from dataclasses import asdict, dataclass, replace
from itertools import chain

from agentd.confine.plan import Owner
from agentd.errors import Conflict, Forbidden, NotFound
from agentd.people import accounts
from agentd.protocol.people import AddPerson, ChangePerson
from agentd.protocol.text import as_name, check_name
from agentd.settings import Config

# Not names that a person can have.
_OWN_SLOT, _BRIDGE_SLOT, _HOST_SLOT = "_agentd", "_bridge", "_conversations"
_CONSOLE_SLOT, _OIDC_SLOT, _WORKER_SLOT = "_console", "_oidc", "_worker"


@dataclass(frozen=True)
class Person:
    uid: int
    gid: int
    name: str
    login: str | None
    login_uid: int | None
    admin: bool
    git_name: str
    git_email: str
    toolchains: tuple[str, ...] | None
    suspended: bool = False

    @property
    def user(self) -> Owner:
        return Owner(self.uid, self.gid)

    def require_active(self) -> None:
        if self.suspended:
            remedy = f"an administrator lifts that with `agentctl person unsuspend {self.name}`"
            raise Forbidden("suspended", f"{self.name} is suspended", remedy)


class People:
    def __init__(self, database: sqlite3.Connection, config: Config) -> None:
        self._database = database
        self._config = config

    def all(self) -> list[Person]:
        return self._select("ORDER BY name")

    def find(self, name: str) -> Person | None:
        return next(iter(self._select("AND name = ?", name)), None)

    def get(self, name: str) -> Person:
        if name.startswith("@"):
            cause = f"{name[:80]!r} names a group, and only a person will do here"
            raise NotFound("no_such_person", cause, "`agentctl group list` shows its members")
        if not (found := self.find(name)):
            raise NotFound(
                "no_such_person",
                f"nobody called {name!r} has a slot",
                "an administrator adds one with `agentctl person add NAME`",
            )
        return found

    def by_uid(self, uid: int) -> Person | None:
        query = "SELECT * FROM people WHERE uid = ? AND (removed_at IS NULL OR name = ?)"
        return next(map(_person, self._database.execute(query, (uid, _OWN_SLOT))), None)

    def own_slot(self) -> Person:
        """The slot of agentd's own internal sessions."""
        return self._reserved(_OWN_SLOT)

    def bridge_slot(self) -> Person:
        """Only its uid is used, for the bridge's process."""
        return self._reserved(_BRIDGE_SLOT)

    def host_slot(self) -> Person:
        """The same, for the conversation host."""
        return self._reserved(_HOST_SLOT)

    def oidc_slot(self) -> Person:
        """The same, for the process that talks to the OpenID Connect provider."""
        return self._reserved(_OIDC_SLOT)

    def console_slot(self) -> Person:
        """The same, for a console that root starts."""
        return self._reserved(_CONSOLE_SLOT)

    def worker_slot(self) -> Person:
        """The same, for the cluster's worker."""
        return self._reserved(_WORKER_SLOT)

    def by_login(self, login_uid: int) -> Person | None:
        return next(iter(self._select("AND login_uid = ?", login_uid)), None)

    def add(self, request: AddPerson) -> Person:
        """Add a person. Repeating the same request changes nothing."""
        name = check_name(request.name, "person")
        account = accounts.choose(name, request.login)
        if existing := self.find(name):
            same_login = request.login is None or existing.login_uid == (account and account.uid)
            if same_login and existing.admin == request.admin:
                return existing
            raise Conflict(
                "person_exists",
                f"{name} already has a slot, with another Unix account or other rights",
                f"change it with `agentctl person set {name}`",
            )
        if self._config.rootless:
            raise Forbidden(
                "needs_root",
                "a daemon without root serves only the person who started it",
                "install agentd as a service to share it",
            )
        uid = self._free_uid(account)
        return self._insert(name, Owner(uid, uid), account, request)

    def add_daemon_user(self) -> None:
        """Give the user who started a private daemon a slot in it."""
        if not self.by_login(os.geteuid()):
            account = accounts.by_uid(os.geteuid())
            name = as_name(account.name)
            if self._config.rootless:
                user = Owner(os.geteuid(), os.getegid())
            else:
                user = Owner(uid := self._free_uid(account), uid)
            self._insert(name, user, account, AddPerson(name, admin=True))

    def change(self, person: Person, request: ChangePerson) -> Person:
        changes = {key: value for key, value in asdict(request).items() if value is not None}
        if request.login is not None:
            account = accounts.choose(person.name, request.login)
            self._check_login(account, person)
            changes |= {"login": account and account.name, "login_uid": account and account.uid}
        changed = replace(person, **changes)
        with self._database:
            self._database.execute(
                "UPDATE people SET login = :login, login_uid = :login_uid, admin = :admin,"
                " git_name = :git_name, git_email = :git_email, toolchains = :toolchains"
                " WHERE uid = :uid",
                _row(changed),
            )
        return changed

    def set_suspended(self, person: Person, suspended: bool) -> Person:
        with self._database:
            self._database.execute(
                "UPDATE people SET suspended = ?1, unsuspended_at = ?2"
                " WHERE uid = ?3 AND suspended != ?1",
                (suspended, None if suspended else time.time(), person.uid),
            )
            self._database.execute("DELETE FROM file_suspensions WHERE person = ?", (person.uid,))
        return replace(person, suspended=suspended)

    def note_suspended_by_file(self, person: Person) -> None:
        """It holds until the next `set_suspended`."""
        with self._database:
            self._database.execute("INSERT INTO file_suspensions VALUES (?)", (person.uid,))

    def suspended_by_file(self) -> set[int]:
        return {uid for (uid,) in self._database.execute("SELECT person FROM file_suspensions")}

    def away_since(self, moment: float) -> set[int]:
        """The uids of those who were suspended at any time since. Nothing of theirs expires."""
        query = "SELECT uid FROM people WHERE removed_at IS NULL"
        query += " AND (suspended OR unsuspended_at > ?)"
        return {uid for (uid,) in self._database.execute(query, (moment,))}

    def remove(self, person: Person) -> None:
        with self._database:
            self._database.execute("DELETE FROM members WHERE person = ?", (person.uid,))
            self._database.execute("DELETE FROM identities WHERE person = ?", (person.uid,))
            self._database.execute(
                "UPDATE people SET removed_at = ? WHERE uid = ?", (time.time(), person.uid)
            )

    def _reserved(self, name: str) -> Person:
        """A slot that is taken at its first use. It is marked removed, so it is unlisted."""
        if self._config.rootless:
            return self.all()[0]
        if row := self._database.execute("SELECT * FROM people WHERE name = ?", (name,)).fetchone():
            return _person(row)
        uid = self._free_uid(None)
        return self._insert(name, Owner(uid, uid), None, AddPerson(name), removed_at=time.time())

    def _insert(
        self,
        name: str,
        user: Owner,
        account: accounts.UnixAccount | None,
        request: AddPerson,
        removed_at: float | None = None,
    ) -> Person:
        self._check_login(account, None)
        git_name, git_email = accounts.git_identity(name, account)
        person = Person(
            uid=user.uid,
            gid=user.gid,
            name=name,
            login=account.name if account else None,
            login_uid=account.uid if account else None,
            admin=request.admin,
            git_name=request.git_name or git_name,
            git_email=request.git_email or git_email,
            toolchains=None,
        )
        with self._database:
            self._database.execute(
                "INSERT INTO people VALUES (:uid, :gid, :name, :login, :login_uid, :admin,"
                " :git_name, :git_email, :toolchains, :removed_at, :suspended, NULL)",
                _row(person) | {"removed_at": removed_at},
            )
        return person

    def _check_login(self, account: accounts.UnixAccount | None, person: Person | None) -> None:
        if account is None:
            return
        if (other := self.by_login(account.uid)) and other != person:
            cause = f"the Unix account {account.name} is already {other.name}'s"
            raise Conflict("login_taken", cause, "give each person their own Unix account")
        if not self._config.rootless and self._is_slot(account.uid):
            cause = f"uid {account.uid} is a slot, and sessions run as it"
            raise Conflict("login_taken", cause, "name the account that the person logs in with")

    def _is_slot(self, uid: int) -> bool:
        """A removed person's counts too."""
        return bool(self._database.execute("SELECT 1 FROM people WHERE uid = ?", (uid,)).fetchone())

    def _free_uid(self, account: accounts.UnixAccount | None) -> int:
        slots = self._config.settings.slots
        query = "SELECT coalesce(max(uid) + 1, ?1) FROM people WHERE uid BETWEEN ?1 AND ?2"
        [start] = self._database.execute(query, (slots.first_uid, slots.last_uid)).fetchone()
        delegated = accounts.subordinate_ranges()
        # Those after the last slot come first, so that adding many people takes linear time.
        for uid in chain(range(start, slots.last_uid + 1), range(slots.first_uid, start)):
            if any(uid in ids for ids in delegated) or (account and account.uid == uid):
                continue
            if not (self._is_slot(uid) or self.by_login(uid) or accounts.in_use(uid)):
                return uid
        raise Conflict(
            "no_free_slot",
            f"every uid from {slots.first_uid} to {slots.last_uid} is used or has been",
            "raise slots.last_uid in the settings",
        )

    def _select(self, condition: str, *values: object) -> list[Person]:
        query = f"SELECT * FROM people WHERE removed_at IS NULL {condition}"
        return [_person(row) for row in self._database.execute(query, values)]


def _row(person: Person) -> dict[str, object]:
    toolchains = None if person.toolchains is None else json.dumps(person.toolchains)
    return asdict(person) | {"toolchains": toolchains}


def _person(row: sqlite3.Row) -> Person:
    fields = dict(row)
    del fields["removed_at"], fields["unsuspended_at"]
    fields["admin"], fields["suspended"] = bool(row["admin"]), bool(row["suspended"])
    fields["toolchains"] = row["toolchains"] and tuple(json.loads(row["toolchains"]))
    return Person(**fields)
