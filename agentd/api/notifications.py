"""The caller's own webhook. No route returns its URL."""

from typing import Annotated

from fastapi import APIRouter

from agentd.api import audit
from agentd.api.peers import TheCaller, provided
from agentd.features.notifications.service import WebhookService
from agentd.protocol.notifications import SetWebhook, WebhookInfo

router = APIRouter(prefix="/notifications/webhook", tags=["notifications"])

TheWebhooks = Annotated[WebhookService, provided(WebhookService)]


@router.get("")
@audit.read
async def get_webhook(caller: TheCaller, webhooks: TheWebhooks) -> WebhookInfo:
    """Show where the caller's notifications go, how many are pending, and the last failure."""
    return webhooks.describe(caller.require_person())


@router.put("")
@audit.change
async def set_webhook(caller: TheCaller, webhooks: TheWebhooks, request: SetWebhook) -> WebhookInfo:
    """Choose the URL to which the caller's notifications are posted, and which kinds are."""
    return webhooks.store(caller.require_person(), request)


@router.delete("")
@audit.revocation
async def remove_webhook(caller: TheCaller, webhooks: TheWebhooks) -> WebhookInfo:
    """Delete the caller's webhook, and the notifications that are pending for it."""
    return webhooks.remove(caller.require_person())


@router.post("/test")
@audit.change
async def test_webhook(caller: TheCaller, webhooks: TheWebhooks) -> WebhookInfo:
    """Post one message to the caller's webhook now. A failure is answered with 502."""
    return await webhooks.test(caller.require_person())
