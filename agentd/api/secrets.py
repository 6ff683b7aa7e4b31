"""Secrets. No route returns a value."""

from typing import Annotated

from fastapi import APIRouter

from agentd.api import audit
from agentd.api.peers import TheCaller, provided
from agentd.features.secrets.service import Secrets
from agentd.protocol.secrets import Scope, SecretInfo, SetSecret

router = APIRouter(prefix="/secrets", tags=["secrets"])

TheSecrets = Annotated[Secrets, provided(Secrets)]


@router.get("")
@audit.read
async def list_secrets(caller: TheCaller, secrets: TheSecrets) -> list[SecretInfo]:
    """List the names and holders of the secrets that the caller may see, never their values."""
    return secrets.visible_to(caller)


@router.put("/{scope}/{holder}/{name}")
@audit.change
async def set_secret(
    caller: TheCaller, secrets: TheSecrets, scope: Scope, holder: str, name: str, request: SetSecret
) -> SecretInfo:
    """Store a secret, replacing any of that name.

    `anthropic`, `openai` and `gemini` name providers' keys, which stay in the gateway. So does a
    code host's token, which is a secret with `git`.
    """
    return await secrets.set(caller, scope, holder, name, request.value, request.git)


@router.delete("/{scope}/{holder}/{name}")
@audit.revocation
async def remove_secret(
    caller: TheCaller, secrets: TheSecrets, scope: Scope, holder: str, name: str
) -> SecretInfo:
    """Delete a secret. Running sessions lose the use of a provider's key before this answers."""
    return await secrets.remove(caller, scope, holder, name)
