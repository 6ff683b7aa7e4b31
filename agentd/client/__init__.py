"""A typed client for agentd. It needs only the standard library.

Each refusal is raised as one of `agentd.errors`, with its code, cause and remedy.
"""

from functools import cached_property
from typing import TYPE_CHECKING

from agentd.client.connection import Connection, NoDaemon

if TYPE_CHECKING:
    from agentd.client.daemon import DaemonCalls
    from agentd.client.messages import MessageCalls
    from agentd.client.people import PeopleCalls
    from agentd.client.projects import ProjectCalls
    from agentd.client.sessions import SessionCalls
    from agentd.client.terminal import TerminalCalls

__all__ = ["Client", "NoDaemon"]


class Client:
    """The calls, by subject. Each subject is imported when first used, to keep start-up short."""

    def __init__(self, socket_path: str | None = None, *, act_as: str | None = None) -> None:
        self.connection = Connection(socket_path, act_as)

    @cached_property
    def daemon(self) -> "DaemonCalls":
        from agentd.client.daemon import DaemonCalls

        return DaemonCalls(self.connection)

    @cached_property
    def people(self) -> "PeopleCalls":
        from agentd.client.people import PeopleCalls

        return PeopleCalls(self.connection)

    @cached_property
    def projects(self) -> "ProjectCalls":
        from agentd.client.projects import ProjectCalls

        return ProjectCalls(self.connection)

    @cached_property
    def sessions(self) -> "SessionCalls":
        from agentd.client.sessions import SessionCalls

        return SessionCalls(self.connection)

    @cached_property
    def terminal(self) -> "TerminalCalls":
        from agentd.client.terminal import TerminalCalls

        return TerminalCalls(self.connection)

    @cached_property
    def messages(self) -> "MessageCalls":
        from agentd.client.messages import MessageCalls

        return MessageCalls(self.connection)
