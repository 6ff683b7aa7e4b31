"""Secrets, and the providers that have keys among them. No route returns a value."""

from typing import Annotated

from fastapi import APIRouter

from agentd.api import audit
from agentd.api.peers import TheCaller, provided
from agentd.features.secrets.keys import ProviderKeys
from agentd.features.secrets.service import Secrets
from agentd.protocol.secrets import ProviderInfo, Scope, SecretInfo, SetSecret

router = APIRouter(tags=["secrets"])

TheSecrets = Annotated[Secrets, provided(Secrets)]
TheKeys = Annotated[ProviderKeys, provided(ProviderKeys)]


@router.get("/providers")
@audit.read
async def list_providers(caller: TheCaller, keys: TheKeys) -> list[ProviderInfo]:
    """List the model providers of the settings, the built-in ones first."""
    return keys.providers()


@router.get("/secrets")
@audit.read
async def list_secrets(caller: TheCaller, secrets: TheSecrets) -> list[SecretInfo]:
    """List the names and holders of the secrets that the caller may see, never their values."""
    return secrets.visible_to(caller)


@router.put("/secrets/{scope}/{holder}/{name}")
@audit.change
async def set_secret(
    caller: TheCaller, secrets: TheSecrets, scope: Scope, holder: str, name: str, request: SetSecret
) -> SecretInfo:
    """Store a secret, replacing any of that name.

    One with a provider's name is that provider's key, which stays in the gateway. So does a
    code host's token, which is a secret with `git`.
    """
    return await secrets.set(caller, scope, holder, name, request.value, request.git)


@router.delete("/secrets/{scope}/{holder}/{name}")
@audit.revocation
async def remove_secret(
    caller: TheCaller, secrets: TheSecrets, scope: Scope, holder: str, name: str
) -> SecretInfo:
    """Delete a secret. Running sessions lose the use of a provider's key before this answers."""
    return await secrets.remove(caller, scope, holder, name)
