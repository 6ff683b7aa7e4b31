"""Signing in through an OpenID Connect provider. These routes need no caller."""

from typing import Annotated

from fastapi import APIRouter

from agentd.api import audit
from agentd.api.peers import provided
from agentd.features.sign_in.service import SignIns
from agentd.protocol.sign_in import Authorization, FinishSignIn, SignInMethods
from agentd.protocol.tokens import NewToken

router = APIRouter(prefix="/sign-in", tags=["tokens"])

TheSignIns = Annotated[SignIns, provided(SignIns)]


@router.get("")
@audit.anonymous
async def get_sign_in_methods(sign_ins: TheSignIns) -> SignInMethods:
    """Name the OpenID Connect provider, if the settings have one."""
    return SignInMethods(sign_ins.issuer)


@router.post("/authorization")
@audit.anonymous
async def begin_oidc(sign_ins: TheSignIns) -> Authorization:
    """Make the address at which a browser asks the provider, and the secrets that go with it."""
    return await sign_ins.begin()


@router.post("/code")
@audit.anonymous
async def finish_oidc(sign_ins: TheSignIns, request: FinishSignIn) -> NewToken:
    """Exchange the provider's code for a browser's token, if it proves who a person is."""
    return await sign_ins.finish(request)
