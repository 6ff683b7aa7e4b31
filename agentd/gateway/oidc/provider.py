"""The authorization code flow with PKCE, by Authlib.

The provider's metadata and keys are fetched for each call, so a key that it withdraws is never used
again. An ID token is taken only from the provider itself, for a code that can be used once.
"""

import ssl
from typing import Any

from authlib.integrations.base_client import BaseApp, FrameworkIntegration
from authlib.integrations.base_client.async_app import AsyncOAuth2Mixin
from authlib.integrations.base_client.async_openid import AsyncOpenIDMixin
from authlib.integrations.base_client.errors import InvalidIDTokenError
from authlib.integrations.httpx_client import AsyncOAuth2Client

from agentd.gateway.oidc.messages import Begun, Grant, Registration, Verified


class Provider(AsyncOAuth2Mixin[Any], AsyncOpenIDMixin, BaseApp[Any]):
    client_cls = AsyncOAuth2Client

    def __init__(self, registration: Registration, tls: ssl.SSLContext) -> None:
        issuer = registration.issuer
        super().__init__(
            FrameworkIntegration("agentd"),
            issuer=issuer,
            server_metadata_url=issuer.rstrip("/") + "/.well-known/openid-configuration",
            client_id=registration.client_id,
            client_secret=registration.client_secret,
            client_kwargs={
                "scope": "openid email",
                "code_challenge_method": "S256",
                "redirect_uri": registration.redirect_uri,
                "proxy": registration.proxy,
                "verify": tls,
                "trust_env": False,
            },
        )

    async def begin(self) -> Begun:
        return Begun(**await self.create_authorization_url())

    async def verify(self, grant: Grant) -> Verified:
        token = await self.fetch_access_token(code=grant.code, code_verifier=grant.code_verifier)
        if not (claims := await self.parse_id_token(token, grant.nonce)):
            raise InvalidIDTokenError(description="the provider sent no ID token")
        subject = claims["sub"]
        # Some providers leave the address out of the ID token, as the standard lets them.
        if "email_verified" not in claims and "userinfo_endpoint" in self.server_metadata:
            claims = await self.userinfo(token={**token, "userinfo": claims})
        is_verified = claims.get("email_verified") in (True, "true")
        return Verified(subject=subject, email=claims.get("email"), email_verified=is_verified)
