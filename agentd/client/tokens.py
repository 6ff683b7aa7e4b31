"""Calls about tokens."""

from agentd.client.connection import Calls, route
from agentd.protocol.sign_in import Authorization, FinishSignIn, SignInMethods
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

    def sign_in_methods(self) -> SignInMethods:
        return self._call(SignInMethods, "GET", "/sign-in")

    def begin_oidc(self) -> Authorization:
        return self._call(Authorization, "POST", "/sign-in/authorization")

    def finish_oidc(self, request: FinishSignIn) -> NewToken:
        return self._call(NewToken, "POST", "/sign-in/code", request)
