"""Secrets. No route returns a value."""

from typing import Annotated

from fastapi import APIRouter

from agentd.api.peers import TheCaller, provided
from agentd.features.secrets.service import Secrets
from agentd.protocol.secrets import Scope, SecretInfo, SetSecret

router = APIRouter(prefix="/secrets", tags=["secrets"])

TheSecrets = Annotated[Secrets, provided(Secrets)]


@router.get("")
async def list_secrets(caller: TheCaller, secrets: TheSecrets) -> list[SecretInfo]:
    return secrets.visible_to(caller)


@router.put("/{scope}/{holder}/{name}")
async def set_secret(
    caller: TheCaller, secrets: TheSecrets, scope: Scope, holder: str, name: str, request: SetSecret
) -> SecretInfo:
    """The names `anthropic`, `openai` and `gemini` are providers' keys, which are brokered."""
    return await secrets.set(caller, scope, holder, name, request.value)


@router.delete("/{scope}/{holder}/{name}")
async def remove_secret(
    caller: TheCaller, secrets: TheSecrets, scope: Scope, holder: str, name: str
) -> SecretInfo:
    """A key is out of use when this answers, in running sessions too."""
    return await secrets.remove(caller, scope, holder, name)
