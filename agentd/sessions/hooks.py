"""How a feature hears of a session's life and of the daemon's. `services.py` lists who does."""

from agentd.sessions.session import Session


class SessionHooks:
    """Each method is optional. If one fails, that is logged and the other hooks still run."""

    async def adopted(self, session: Session) -> None:
        """The session was started by an earlier daemon, and is still alive."""

    async def monitor(self, session: Session) -> None:
        """Runs once the session has started or been adopted, and is cancelled when it ends."""

    async def ended(self, session: Session) -> None:
        """The program and all that it started are gone.

        This must be idempotent: it also runs after a failed start, and again after a crash.
        """


class Service:
    """Each method is optional."""

    async def open(self) -> None:
        """The daemon is starting, and has not yet looked for sessions to adopt."""

    async def recovered(self, live: list[Session]) -> None:
        """These are all the sessions there are; whatever is held for others is stale."""

    async def close(self, *, sessions_remain: bool) -> None:
        """The daemon is stopping."""
