"""What a person does with their own webhook."""

import sqlite3
import time
from contextlib import suppress
from dataclasses import dataclass, field, replace

from agentd.errors import NotFound, TooMany
from agentd.features.notifications import formats
from agentd.features.notifications.dispatcher import Dispatcher
from agentd.features.notifications.kinds import Notification
from agentd.features.notifications.outbox import Channel, Outbox, Queue
from agentd.features.notifications.sender import NotDelivered, Sender
from agentd.features.notifications.webhooks import Webhook, Webhooks
from agentd.gateway.interfaces import own_addresses
from agentd.gateway.webhook_urls import WebhookUrl, require_listed
from agentd.people.slots import People, Person
from agentd.protocol.daemon import Event
from agentd.protocol.hosts import Rule
from agentd.protocol.notifications import NotificationKind, SetWebhook, WebhookInfo
from agentd.sessions.hooks import Service


@dataclass(frozen=True)
class WebhookService(Service):
    webhooks: Webhooks
    outbox: Outbox
    sender: Sender
    dispatcher: Dispatcher
    people: People
    _testing: set[int] = field(default_factory=set)

    async def open(self) -> None:
        self._forget_the_removed()

    def hear(self, event: Event) -> None:
        if event.type == "person.removed":
            self._forget_the_removed()

    def describe(self, person: Person) -> WebhookInfo:
        webhook = self._of(person)
        return WebhookInfo(
            person.name,
            str(WebhookUrl.parse(webhook.url).destination),
            webhook.format,
            tuple(NotificationKind) if webhook.kinds is None else webhook.kinds,
            self.outbox.count(_queue(person)),
            *self.outbox.results(person.uid),
        )

    def store(self, person: Person, request: SetWebhook) -> WebhookInfo:
        webhook = self._of(person) if request.secret_url is None else self._new(request.secret_url)
        kinds = None if request.kinds is None else tuple(dict.fromkeys(request.kinds))
        webhook = replace(webhook, format=request.format or webhook.format, kinds=kinds)
        self.outbox.start_over(_queue(person), time.time())
        self.webhooks.set(person.uid, webhook)
        self.dispatcher.wake(_queue(person))
        return self.describe(person)

    def remove(self, person: Person) -> WebhookInfo:
        info = self.describe(person)
        self.webhooks.remove(person.uid)
        with suppress(sqlite3.OperationalError):  # they are then dropped as they fall due
            self.outbox.clear(_queue(person))
        return info

    async def test(self, person: Person) -> WebhookInfo:
        """Once, and at once. Raises what kept it from being delivered."""
        self._of(person)
        if person.uid in self._testing:
            raise TooMany("test_under_way", "your last test is still under way", "wait for its end")
        text, details = f"agentd can notify {person.name} here", {"person": person.name}
        test = Notification("test", time.time(), text, (person.uid,), details)
        self._testing.add(person.uid)
        try:
            await self.sender.send(_queue(person), test, [person])
        except NotDelivered as failure:
            self.dispatcher.record(_queue(person), failure, "failed")
            raise
        finally:
            self._testing.remove(person.uid)
        self.dispatcher.record(_queue(person), None, "sent")
        return self.describe(person)

    def _new(self, text: str) -> Webhook:
        url = WebhookUrl.parse(text := text.strip())
        allowed = [Rule.parse(rule) for rule in self.sender.allowed()]
        require_listed(allowed, url.destination, own_addresses())
        return Webhook(text, formats.format_of(url.plain), None)

    def _of(self, person: Person) -> Webhook:
        if webhook := self.webhooks.of(person.uid):
            return webhook
        remedy = "give its URL to `agentctl notify set`, on standard input"
        raise NotFound("no_webhook", f"{person.name} has no webhook", remedy)

    def _forget_the_removed(self) -> None:
        for uid in self.webhooks.uids():
            if self.people.by_uid(uid) is None:
                with suppress(OSError):  # the next start tries again
                    self.webhooks.remove(uid)


def _queue(person: Person) -> Queue:
    return Queue(person.uid, Channel.PERSONAL)
