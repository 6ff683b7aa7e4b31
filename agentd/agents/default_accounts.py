"""The default account of the daemon, and of each person. A project's is among its saved options."""

import sqlite3

from agentd.agents.accounts import Account, Accounts
from agentd.errors import NotFound
from agentd.protocol.sessions import NO_ACCOUNT


class DefaultAccounts:
    """A value is an account's name, or None if there is no default. It goes with its account."""

    def __init__(self, database: sqlite3.Connection, accounts: Accounts) -> None:
        self._database = database
        self._accounts = accounts

    def of_daemon(self) -> str | None:
        return self._get(None)

    def of_person(self, uid: int) -> str | None:
        """NO_ACCOUNT for a person who has opted out of the other defaults."""
        return self._get(uid)

    def people_with(self, name: str) -> list[int]:
        query = (
            "SELECT person FROM default_accounts JOIN accounts ON id = account"
            " WHERE name = ? AND person NOT NULL"
        )
        return [uid for (uid,) in self._database.execute(query, (name,))]

    def set_for_daemon(self, name: str | None) -> None:
        self._set(None, name)

    def set_for_person(self, uid: int, name: str | None) -> None:
        self._set(uid, name)

    def check(self, name: str, uid: int, *, admin: bool) -> None:
        """Raise unless this can be that person's default."""
        account = self._accounts.named(name)
        if name != NO_ACCOUNT and not (account and (admin or account.members.admit(uid))):
            cause = f"there is no account {name[:80]!r} that is shared with that person"
            remedy = "see `agentctl account list`; a manager shares one with `account set --user`"
            raise NotFound("no_such_account", cause, remedy)

    def _named(self, name: str) -> Account:
        if account := self._accounts.named(name):
            return account
        cause = f"there is no account {name[:80]!r}"
        raise NotFound("no_such_account", cause, "see `agentctl account list`")

    def _get(self, uid: int | None) -> str | None:
        query = (
            "SELECT coalesce(name, ?) FROM default_accounts LEFT JOIN accounts ON id = account"
            " WHERE person IS ?"
        )
        return next((name for (name,) in self._database.execute(query, (NO_ACCOUNT, uid))), None)

    def _set(self, uid: int | None, name: str | None) -> None:
        account = None if name is None or name == NO_ACCOUNT else self._named(name)
        with self._database:
            self._database.execute("DELETE FROM default_accounts WHERE person IS ?", (uid,))
            if name is not None:
                row = uid, account and account.id
                self._database.execute("INSERT INTO default_accounts VALUES (?, ?)", row)
