"""When a session's wait may be told. A session can forge its state, so the pace is ours to set."""

import time

from agentd.features.notifications.outbox import Channel, Pending
from agentd.protocol.sessions import State
from agentd.sessions.registry import Sessions
from agentd.settings import Config

MIN_INTERVAL = 5.0
"""Between two waits of one session, on one channel."""


class Waits:
    def __init__(self, config: Config, sessions: Sessions) -> None:
        self._config = config
        self._sessions = sessions
        self._quiet_until: dict[tuple[str, Channel], float] = {}

    def goes_on(self, session_id: str) -> bool:
        session = self._sessions.live.get(session_id)
        return session is not None and session.state is State.WAITING

    def first_due(self, session_id: str, channel: Channel, since: float) -> float:
        """Whoever is at the keyboard answers within the delay, and is not disturbed."""
        delay = self._config.settings.notify.delay if channel is Channel.PERSONAL else 0
        return max(since + delay, self._quiet_until.get((session_id, channel), 0))

    def note_attempt(self, pending: Pending) -> None:
        if session_id := pending.notification.waiting:
            now = time.time()
            self._quiet_until = {key: at for key, at in self._quiet_until.items() if at > now}
            self._quiet_until[session_id, pending.queue.channel] = now + MIN_INTERVAL
