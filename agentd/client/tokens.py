"""Calls about tokens."""

from agentd.client.connection import Calls, route
from agentd.protocol.tokens import CreateToken, NewToken, TokenInfo


class TokenCalls(Calls):
    def all(self) -> list[TokenInfo]:
        return self._call(list[TokenInfo], "GET", "/tokens")

    def create(self, request: CreateToken) -> NewToken:
        return self._call(NewToken, "POST", "/tokens", request)

    def revoke(self, name: str) -> TokenInfo:
        return self._call(TokenInfo, "DELETE", route("tokens", name))

    def create_link(self) -> NewToken:
        return self._call(NewToken, "POST", "/sign-in/links")

    def redeem_link(self) -> NewToken:
        """For a client whose token is a link's."""
        return self._call(NewToken, "POST", "/sign-in/link")
