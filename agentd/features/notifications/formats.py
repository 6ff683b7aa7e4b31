"""A notification as each kind of receiver takes it."""

import json
import re
from collections.abc import Iterable
from dataclasses import dataclass

from agentd.features.notifications.kinds import Notification
from agentd.people.slots import Person
from agentd.protocol.notifications import WebhookFormat

_SERVICES = {
    WebhookFormat.SLACK: r"hooks\.slack(-gov)?\.com/services/.*",
    WebhookFormat.DISCORD: r"(\w+\.)?discord(app)?\.com/api/(v\d+/)?webhooks/\d+/[^/]+",
    WebhookFormat.MATTERMOST: r".*/hooks/[a-z0-9]{26}",
    WebhookFormat.NTFY: r"ntfy\..*",
}
_DISCORD_MARKUP = re.compile(r"[_*~`|\\]")


@dataclass(frozen=True)
class Body:
    text: str
    media_type: str = "application/json"


def format_of(url: str) -> WebhookFormat:
    address = url.partition("://")[2].partition("?")[0]
    known = (name for name, pattern in _SERVICES.items() if re.fullmatch(pattern, address))
    return next(known, WebhookFormat.JSON)


def render(format: WebhookFormat, notification: Notification, to: Iterable[Person]) -> Body:
    """No one body suits them all: Mattermost refuses our `type`, and ntfy shows JSON as it is."""
    text, link = notification.text, f"\n{notification.url}" if notification.url else ""
    match format:
        case WebhookFormat.SLACK | WebhookFormat.MATTERMOST:
            return Body(json.dumps({"text": text + link}))
        case WebhookFormat.DISCORD:
            return Body(json.dumps({"content": _DISCORD_MARKUP.sub(r"\\\g<0>", text) + link}))
        case WebhookFormat.NTFY:
            return Body(text + link, "text/plain; charset=utf-8")
        case WebhookFormat.JSON:
            people = [{"person": p.name, "login": p.login, "email": p.git_email} for p in to]
            head = {"type": notification.type, "id": notification.id, "at": notification.at}
            tail = {"text": text, "url": notification.url, "to": people}
            return Body(json.dumps(head | notification.details | tail))
