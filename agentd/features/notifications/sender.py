"""One attempt to deliver a notification: through the gateway, or to the settings' command."""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from http import HTTPStatus

import anyio

from agentd import __version__
from agentd.errors import Invalid, Unavailable
from agentd.features.notifications import formats
from agentd.features.notifications.kinds import Notification
from agentd.features.notifications.outbox import Channel, Queue
from agentd.features.notifications.webhooks import Webhook, Webhooks
from agentd.gateway import upstream
from agentd.gateway.client import GatewayClient
from agentd.gateway.messages import WEBHOOK_TIMEOUT, PostWebhook
from agentd.gateway.webhook_urls import WebhookUrl
from agentd.people.slots import Person
from agentd.protocol.hosts import Rule
from agentd.protocol.notifications import WebhookFormat
from agentd.settings import Config

_TRY_AGAIN = (HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.TOO_EARLY, HTTPStatus.TOO_MANY_REQUESTS)
# As sendmail reads a delivery program's status.
_PERMANENT_EXITS = set(range(os.EX_USAGE, os.EX_CONFIG + 1)) - {os.EX_TEMPFAIL}


class NotDelivered(Unavailable):
    status = 502

    def __init__(
        self, code: str, cause: str, remedy: str, *, is_permanent: bool, retry_after: int = 0
    ) -> None:
        super().__init__(code, cause, remedy)
        self.is_permanent = is_permanent
        self.retry_after = retry_after


@dataclass(frozen=True)
class Sender:
    config: Config
    webhooks: Webhooks
    gateway: GatewayClient

    def allowed(self) -> tuple[str, ...]:
        """The rules for a person's webhook. Of the ceiling only the names count, because the
        addresses in it are for projects whose owners allow them."""
        settings = self.config.settings
        names = (
            rule for rule in settings.network.ceiling if isinstance(Rule.parse(rule).host, str)
        )
        return (*settings.network.allow, *names, *settings.notify.allow)

    def takes(self, queue: Queue, kind: str) -> bool:
        """Whether the channel is set, and wants that kind."""
        if queue.channel is Channel.PERSONAL:
            webhook = self.webhooks.of(queue.uid)
            return webhook is not None and (webhook.kinds is None or kind in webhook.kinds)
        settings = self.config.settings.notify
        is_set = settings.command if queue.channel is Channel.COMMAND else settings.webhook
        return bool(is_set) and kind in settings.kinds

    async def send(self, queue: Queue, notification: Notification, to: Sequence[Person]) -> None:
        """The channel must be set. Raises `NotDelivered`."""
        settings = self.config.settings.notify
        if queue.channel is Channel.COMMAND:
            body = formats.render(WebhookFormat.JSON, notification, to)
            return await _run(settings.command, body.text)
        is_personal = queue.channel is Channel.PERSONAL
        webhook = self.webhooks.of(queue.uid) if is_personal else None
        webhook = webhook or Webhook(settings.webhook or "", settings.format, None)
        try:
            url = WebhookUrl.parse(webhook.url)
        except Invalid as error:  # the settings' URL has passed only a pattern
            raise NotDelivered(error.code, error.cause, error.remedy, is_permanent=True) from None
        body = formats.render(webhook.format, notification, to)
        headers = url.headers | {
            "Content-Type": body.media_type,
            "Idempotency-Key": notification.id,
            "User-Agent": f"agentd/{__version__}",
        }
        await self._post(
            PostWebhook(
                url=url.plain,
                headers=headers,
                body=body.text,
                # An administrator wrote the settings' URL, so its address is not ours to judge.
                allowed=self.allowed() if is_personal else None,
                network=None if is_personal else upstream.as_curl(url.plain, os.environ),
            )
        )

    async def _post(self, request: PostWebhook) -> None:
        answer = await self.gateway.post_webhook(request)
        if answer is None:
            remedy = "ask an administrator to look at the daemon's log"
            raise NotDelivered("no_gateway", "the gateway is down", remedy, is_permanent=False)
        status = answer.status
        is_permanent = status < HTTPStatus.INTERNAL_SERVER_ERROR and status not in _TRY_AGAIN
        if answer.code:
            raise NotDelivered(answer.code, answer.cause, answer.remedy, is_permanent=is_permanent)
        if status >= HTTPStatus.MULTIPLE_CHOICES:
            remedy = "check the URL and its format" if is_permanent else "try again later"
            if status < HTTPStatus.BAD_REQUEST:
                remedy = "redirects are not followed, so set the URL that this one leads to"
            raise NotDelivered(
                f"http_{status}",
                f"the server answered HTTP {status}",
                remedy,
                is_permanent=is_permanent,
                retry_after=answer.retry_after,
            )


async def _run(command: tuple[str, ...], event: str) -> None:
    status = None
    try:
        with anyio.fail_after(WEBHOOK_TIMEOUT):
            async with await anyio.open_process(command, stdout=None, stderr=None) as process:
                assert process.stdin
                with suppress(anyio.BrokenResourceError):  # it need not read the event
                    await process.stdin.send(f"{event}\n".encode())
        status, cause = process.returncode, f"it exited with status {process.returncode}"
    except OSError as error:
        cause = str(error) or f"it took over {WEBHOOK_TIMEOUT} s"
    if status != 0:
        remedy, is_permanent = "check notify.command", status in _PERMANENT_EXITS
        raise NotDelivered("command_failed", cause, remedy, is_permanent=is_permanent)
