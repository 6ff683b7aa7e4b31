"""Notifications, on the wire. A webhook's URL travels to the daemon, and never back."""

from dataclasses import dataclass, field
from enum import StrEnum

from agentd.protocol.wire import Request


class NotificationKind(StrEnum):
    WAITING = "session.waiting"
    BUDGET_WARNING = "budget.warning"
    BUDGET_SPENT = "budget.spent"
    JOBS_SUCCEEDED = "job.succeeded"
    JOBS_FAILED = "job.failed"
    SCHEDULE_PROPOSED = "schedule.proposed"
    SCHEDULE_BLOCKED = "schedule.blocked"


class WebhookFormat(StrEnum):
    JSON = "json"
    SLACK = "slack"
    MATTERMOST = "mattermost"
    DISCORD = "discord"
    NTFY = "ntfy"


@dataclass(frozen=True)
class SetWebhook(Request):
    secret_url: str | None = field(default=None, repr=False)
    """Left out, the URL stays as it is, and so does its format."""
    format: WebhookFormat | None = None
    """By default, that of the service which the URL belongs to, or else `json`."""
    kinds: tuple[NotificationKind, ...] | None = None
    """By default all, those of later versions too."""


@dataclass(frozen=True)
class DeliveryFailure:
    at: float
    code: str
    cause: str
    remedy: str


@dataclass(frozen=True)
class WebhookInfo:
    person: str
    host: str
    """The URL's host and port. The rest of it is never shown."""
    format: str
    kinds: tuple[str, ...]
    pending: int
    """The notifications that are still to be sent."""
    last_sent_at: float | None
    last_failure: DeliveryFailure | None
