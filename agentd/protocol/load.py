"""What live sessions are using, on the wire."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Load:
    session: str
    cpu_seconds: float | None
    """Since its start. Null, like `memory`, where the session has no cgroup."""
    memory: int | None
    """Bytes."""
    tokens: int
    """Counts only the model calls that went through the key broker."""
    cost: float | None = None
    """Of those calls, in US dollars. Null if there are none, or if one's price is unknown."""
