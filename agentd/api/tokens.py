"""Tokens, and the links with which a browser signs in."""

from typing import Annotated

from fastapi import APIRouter

from agentd.api import audit
from agentd.api.peers import TheCaller, provided
from agentd.features.tokens.service import Tokens
from agentd.protocol.tokens import CreateToken, NewToken, TokenInfo

router = APIRouter(tags=["tokens"])

TheTokens = Annotated[Tokens, provided(Tokens)]


@router.get("/tokens")
@audit.read
async def list_tokens(caller: TheCaller, tokens: TheTokens) -> list[TokenInfo]:
    """List the caller's tokens and signed-in browsers, or everybody's for an administrator."""
    return tokens.visible_to(caller)


@router.post("/tokens", status_code=201)
@audit.change
async def create_token(caller: TheCaller, tokens: TheTokens, request: CreateToken) -> NewToken:
    """Make a token of the caller's. The answer is the only place where it is ever shown."""
    return tokens.create(caller, request)


@router.delete("/tokens/{token}")
@audit.revocation
async def revoke_token(caller: TheCaller, tokens: TheTokens, token: str) -> TokenInfo:
    """End a token at once, with its open streams and the tokens made from it. Give a name or id."""
    return tokens.revoke(caller, token)


@router.post("/sign-in/links", status_code=201)
@audit.change
async def create_link(caller: TheCaller, tokens: TheTokens) -> NewToken:
    """Make the token of a link that signs one browser in as the caller, within ten minutes."""
    return tokens.create_link(caller)


@router.post("/sign-in/link")
@audit.change
async def redeem_link(caller: TheCaller, tokens: TheTokens) -> NewToken:
    """Exchange the link's token with which this is called for a browser's."""
    return tokens.redeem_link(caller)
