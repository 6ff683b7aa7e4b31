"""What sessions have used, on the wire."""

from dataclasses import dataclass
from enum import StrEnum


class Grouping(StrEnum):
    DAY = "day"
    PERSON = "person"
    PROJECT = "project"
    SESSION = "session"
    MODEL = "model"
    ACCOUNT = "account"
    PROVIDER = "provider"
    HOLDER = "holder"


USUAL_GROUPING = (Grouping.DAY, Grouping.PERSON, Grouping.PROJECT)


@dataclass(frozen=True)
class Usage:
    """A sum. The fields that it could have been grouped by, and was not, are null."""

    day: str | None
    """In UTC."""
    person: str | None
    project: str | None
    session: str | None
    sessions: int
    seconds: float
    calls: int
    estimated_calls: int
    """Those whose reply had no count, and which were judged by their size."""
    input_tokens: int
    cached_tokens: int
    output_tokens: int
    tokens: int
    """Input, cached and output together."""
    cost: float | None = None
    """In US dollars, of the brokered calls. Null if one's price is unknown, or if an agent ran
    and none of its calls was brokered."""
    known_cost: float = 0
    """The cost of the calls whose price is known."""
    unpriced_calls: int = 0
    cache_write_tokens: int = 0
    """The part of `input_tokens` that was written to the provider's cache."""
    reasoning_tokens: int = 0
    """The part of `output_tokens` that was reasoning."""
    model: str | None = None
    account: str | None = None
    provider: str | None = None
    holder: str | None = None
    """Whose key paid, as in `person:alice`, `project:shop` or `account:team`."""
    unmetered_sessions: int = 0
    """Those that ran an agent without a brokered key, as on a subscription."""
    reported_tokens: int | None = None
    """What the agents of those sessions said that they had used. It is in no other field."""
    reported_cost: float | None = None
    """The same, in US dollars."""
