"""The shared provider accounts, and their logins. People are known by their slot's uid."""

import json
import os
import sqlite3
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from agentd.agents.credentials import Credential
from agentd.agents.profile import Login
from agentd.errors import Conflict
from agentd.kernel.beneath import FOLDER, closing, write_file
from agentd.kernel.folders import converge
from agentd.protocol.text import check_name


@dataclass(frozen=True)
class Members:
    managers: frozenset[int]
    users: frozenset[int]
    everyone: bool
    groups: frozenset[str] = frozenset()
    """Those whose members are users too."""
    in_groups: frozenset[int] = field(default=frozenset(), compare=False)
    """Those members, when the account was read."""

    def admit(self, uid: int | None) -> bool:
        return self.everyone or uid in self.managers or uid in self.users or uid in self.in_groups


@dataclass(frozen=True)
class Account:
    id: int
    name: str
    agent: str | None
    members: Members
    keeper: int | None
    """Who signed it in."""
    search_path: tuple[str, ...]
    """Where the keeper's install of the CLI is."""


class Accounts:
    """A credential is a file that only the daemon reads: a database would keep its old copies."""

    def __init__(self, database: sqlite3.Connection, state_dir: Path) -> None:
        self._database = database
        self._folder = converge(state_dir / "accounts", 0o700)

    def all(self) -> list[Account]:
        return self._select("ORDER BY name")

    def named(self, name: str) -> Account | None:
        return next(iter(self._select("WHERE name = ?", name)), None)

    def by_id(self, number: int) -> Account | None:
        return next(iter(self._select("WHERE id = ?", number)), None)

    def add(self, name: str, agent: str | None, members: Members) -> Account:
        """Repeating the same request changes nothing."""
        if existing := self.named(check_name(name, "account")):
            if (existing.agent, existing.members) == (agent, members):
                return existing
            cause = f"there is already an account called {name}"
            raise Conflict("account_exists", cause, "choose another name, or use `account set`")
        with self._database:
            insert = "INSERT INTO accounts (name, agent, everyone) VALUES (?, ?, 0)"
            number = self._database.execute(insert, (name, agent)).lastrowid
            assert number
            self._write_members(number, members)
        return self._select("WHERE id = ?", number)[0]

    def set_members(self, account: Account, members: Members) -> None:
        with self._database:
            self._write_members(account.id, members)

    def set_keeper(self, account: Account, uid: int, search_path: Sequence[str]) -> None:
        with self._database:
            update = "UPDATE accounts SET keeper = ?, search_path = ? WHERE id = ?"
            self._database.execute(update, (uid, json.dumps(search_path), account.id))

    def remove(self, account: Account) -> None:
        self._path(account).unlink(missing_ok=True)
        with self._database:
            self._database.execute("DELETE FROM accounts WHERE id = ?", (account.id,))

    def is_signed_in(self, account: Account) -> bool:
        return self._path(account).exists()

    def credential(self, account: Account, login: Login) -> Credential | None:
        if not self.is_signed_in(account):
            return None
        return Credential.parse(login, self._path(account).read_bytes())

    def save_credential(self, account: Account, credential: Credential) -> None:
        with closing(os.open(self._folder, FOLDER)) as folder:
            ours = os.geteuid(), os.getegid()
            write_file(folder, self._path(account).name, credential.content, ours)

    def _path(self, account: Account) -> Path:
        return self._folder / f"{account.id}.json"

    def _write_members(self, number: int, members: Members) -> None:
        execute = self._database.execute
        execute("UPDATE accounts SET everyone = ? WHERE id = ?", (members.everyone, number))
        execute("DELETE FROM account_members WHERE account = ?", (number,))
        for uid in members.managers | members.users:
            row = number, uid, uid in members.managers
            execute("INSERT INTO account_members VALUES (?, ?, ?)", row)
        execute("DELETE FROM account_groups WHERE account = ?", (number,))
        for group in members.groups:
            insert = "INSERT INTO account_groups SELECT ?, id FROM groups WHERE name = ?"
            execute(insert, (number, group))

    def _select(self, condition: str, *values: object) -> list[Account]:
        rows = self._database.execute(f"SELECT * FROM accounts {condition}", values).fetchall()
        return [self._account(row) for row in rows]

    def _account(self, row: sqlite3.Row) -> Account:
        query = "SELECT person, manager FROM account_members WHERE account = ?"
        listed = self._database.execute(query, (row["id"],)).fetchall()
        query = "SELECT name, person FROM account_groups JOIN groups ON id = group_id"
        query += " LEFT JOIN group_members USING (group_id) WHERE account = ?"
        grouped = self._database.execute(query, (row["id"],)).fetchall()
        members = Members(
            managers=frozenset(uid for uid, is_manager in listed if is_manager),
            users=frozenset(uid for uid, is_manager in listed if not is_manager),
            everyone=bool(row["everyone"]),
            groups=frozenset(name for name, _ in grouped),
            in_groups=frozenset(uid for _, uid in grouped if uid is not None),
        )
        search_path = tuple(json.loads(row["search_path"]))
        return Account(row["id"], row["name"], row["agent"], members, row["keeper"], search_path)
