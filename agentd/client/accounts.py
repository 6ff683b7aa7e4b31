"""Calls about shared provider accounts."""

from agentd.client.connection import Calls, route
from agentd.protocol.logins import (
    AccountInfo,
    AccountUsage,
    AddAccount,
    ChangeAccount,
    OpenUsage,
    UsageTerminal,
)


class AccountCalls(Calls):
    def all(self) -> list[AccountInfo]:
        return self._call(list[AccountInfo], "GET", "/accounts")

    def get(self, name: str) -> AccountInfo:
        return self._call(AccountInfo, "GET", route("accounts", name))

    def add(self, request: AddAccount) -> AccountInfo:
        return self._call(AccountInfo, "POST", "/accounts", request)

    def change(self, name: str, request: ChangeAccount) -> AccountInfo:
        return self._call(AccountInfo, "PATCH", route("accounts", name), request)

    def remove(self, name: str) -> AccountInfo:
        return self._call(AccountInfo, "DELETE", route("accounts", name))

    def usage(self, name: str) -> AccountUsage:
        return self._call(AccountUsage, "GET", route("accounts", name, "usage"))

    def open_terminal(self, name: str, request: OpenUsage) -> tuple[UsageTerminal, int]:
        """With the master of a pty. Closing it ends the CLI."""
        path = route("accounts", name, "terminal")
        opened, (master,) = self._connection.call_with_descriptors(
            UsageTerminal, "POST", path, request
        )
        return opened, master
