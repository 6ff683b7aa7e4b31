"""Calls about the caller's own webhook."""

from agentd.client.connection import Calls
from agentd.protocol.notifications import SetWebhook, WebhookInfo

_PATH = "/notifications/webhook"


class NotificationCalls(Calls):
    def get(self) -> WebhookInfo:
        return self._call(WebhookInfo, "GET", _PATH)

    def set(self, request: SetWebhook) -> WebhookInfo:
        return self._call(WebhookInfo, "PUT", _PATH, request)

    def remove(self) -> WebhookInfo:
        return self._call(WebhookInfo, "DELETE", _PATH)

    def test(self) -> WebhookInfo:
        return self._call(WebhookInfo, "POST", f"{_PATH}/test")
