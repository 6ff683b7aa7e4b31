"""Calls about secrets."""

from agentd.client.connection import Calls, route
from agentd.protocol.secrets import GitScope, ProviderInfo, Scope, SecretInfo, SetSecret


class SecretCalls(Calls):
    def all(self) -> list[SecretInfo]:
        return self._call(list[SecretInfo], "GET", "/secrets")

    def set(
        self, scope: Scope, holder: str, name: str, value: str, git: GitScope | None = None
    ) -> SecretInfo:
        path = route("secrets", scope, holder, name)
        return self._call(SecretInfo, "PUT", path, SetSecret(value, git))

    def remove(self, scope: Scope, holder: str, name: str) -> SecretInfo:
        return self._call(SecretInfo, "DELETE", route("secrets", scope, holder, name))

    def providers(self) -> list[ProviderInfo]:
        """A secret with the name of one of these is its key."""
        return self._call(list[ProviderInfo], "GET", "/providers")
