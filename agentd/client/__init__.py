"""A typed client for agentd. On a socket, it needs only the standard library.

Each refusal is raised as one of `agentd.errors`, with its code, cause and remedy.
"""

from functools import cached_property
from typing import TYPE_CHECKING

from agentd.client.connection import Connection, NoDaemon

if TYPE_CHECKING:
    from agentd.client.accounts import AccountCalls
    from agentd.client.agents import AgentCalls
    from agentd.client.audit import AuditCalls
    from agentd.client.budgets import BudgetCalls
    from agentd.client.cluster import ClusterCalls
    from agentd.client.conversations import ConversationCalls
    from agentd.client.daemon import DaemonCalls
    from agentd.client.disk import DiskCalls
    from agentd.client.folder import FolderCalls
    from agentd.client.grants import GrantCalls
    from agentd.client.groups import GroupCalls
    from agentd.client.guests import GuestCalls
    from agentd.client.history import HistoryCalls
    from agentd.client.home import HomeCalls
    from agentd.client.jobs import JobCalls
    from agentd.client.load import LoadCalls
    from agentd.client.logins import LoginCalls
    from agentd.client.messages import MessageCalls
    from agentd.client.network import NetworkCalls
    from agentd.client.notifications import NotificationCalls
    from agentd.client.people import PeopleCalls
    from agentd.client.projects import ProjectCalls
    from agentd.client.schedules import ScheduleCalls
    from agentd.client.secrets import SecretCalls
    from agentd.client.service import ServiceCalls
    from agentd.client.sessions import SessionCalls
    from agentd.client.shell import ShellCalls
    from agentd.client.suggestions import SuggestionCalls
    from agentd.client.team import TeamCalls
    from agentd.client.terminal import TerminalCalls
    from agentd.client.tokens import TokenCalls
    from agentd.client.usage import UsageCalls

__all__ = ["Client", "NoDaemon"]


class Client:
    """The calls, by subject. Each subject is imported when first used, to keep start-up short."""

    def __init__(
        self,
        socket_path: str | None = None,
        *,
        act_as: str | None = None,
        token: str | None = None,
        speak_for: str | None = None,
        ca_file: str | None = None,
    ) -> None:
        """In place of a socket's path, give a console's URL and a token."""
        if socket_path and "://" in str(socket_path):
            from agentd.client.remote import RemoteConnection

            remote = RemoteConnection(socket_path, act_as, token, speak_for, ca_file)
            self.connection: Connection = remote
        else:
            self.connection = Connection(socket_path, act_as, token, speak_for)

    @cached_property
    def accounts(self) -> "AccountCalls":
        from agentd.client.accounts import AccountCalls

        return AccountCalls(self.connection)

    @cached_property
    def agents(self) -> "AgentCalls":
        from agentd.client.agents import AgentCalls

        return AgentCalls(self.connection)

    @cached_property
    def audit(self) -> "AuditCalls":
        from agentd.client.audit import AuditCalls

        return AuditCalls(self.connection)

    @cached_property
    def budgets(self) -> "BudgetCalls":
        from agentd.client.budgets import BudgetCalls

        return BudgetCalls(self.connection)

    @cached_property
    def cluster(self) -> "ClusterCalls":
        from agentd.client.cluster import ClusterCalls

        return ClusterCalls(self.connection)

    @cached_property
    def conversations(self) -> "ConversationCalls":
        from agentd.client.conversations import ConversationCalls

        return ConversationCalls(self.connection)

    @cached_property
    def daemon(self) -> "DaemonCalls":
        from agentd.client.daemon import DaemonCalls

        return DaemonCalls(self.connection)

    @cached_property
    def disk(self) -> "DiskCalls":
        from agentd.client.disk import DiskCalls

        return DiskCalls(self.connection)

    @cached_property
    def folder(self) -> "FolderCalls":
        from agentd.client.folder import FolderCalls

        return FolderCalls(self.connection)

    @cached_property
    def grants(self) -> "GrantCalls":
        from agentd.client.grants import GrantCalls

        return GrantCalls(self.connection)

    @cached_property
    def groups(self) -> "GroupCalls":
        from agentd.client.groups import GroupCalls

        return GroupCalls(self.connection)

    @cached_property
    def guests(self) -> "GuestCalls":
        from agentd.client.guests import GuestCalls

        return GuestCalls(self.connection)

    @cached_property
    def history(self) -> "HistoryCalls":
        from agentd.client.history import HistoryCalls

        return HistoryCalls(self.connection)

    @cached_property
    def home(self) -> "HomeCalls":
        from agentd.client.home import HomeCalls

        return HomeCalls(self.connection)

    @cached_property
    def jobs(self) -> "JobCalls":
        from agentd.client.jobs import JobCalls

        return JobCalls(self.connection)

    @cached_property
    def load(self) -> "LoadCalls":
        from agentd.client.load import LoadCalls

        return LoadCalls(self.connection)

    @cached_property
    def logins(self) -> "LoginCalls":
        from agentd.client.logins import LoginCalls

        return LoginCalls(self.connection)

    @cached_property
    def messages(self) -> "MessageCalls":
        from agentd.client.messages import MessageCalls

        return MessageCalls(self.connection)

    @cached_property
    def network(self) -> "NetworkCalls":
        from agentd.client.network import NetworkCalls

        return NetworkCalls(self.connection)

    @cached_property
    def notifications(self) -> "NotificationCalls":
        from agentd.client.notifications import NotificationCalls

        return NotificationCalls(self.connection)

    @cached_property
    def people(self) -> "PeopleCalls":
        from agentd.client.people import PeopleCalls

        return PeopleCalls(self.connection)

    @cached_property
    def projects(self) -> "ProjectCalls":
        from agentd.client.projects import ProjectCalls

        return ProjectCalls(self.connection)

    @cached_property
    def schedules(self) -> "ScheduleCalls":
        from agentd.client.schedules import ScheduleCalls

        return ScheduleCalls(self.connection)

    @cached_property
    def secrets(self) -> "SecretCalls":
        from agentd.client.secrets import SecretCalls

        return SecretCalls(self.connection)

    @cached_property
    def service(self) -> "ServiceCalls":
        from agentd.client.service import ServiceCalls

        return ServiceCalls(self.connection)

    @cached_property
    def sessions(self) -> "SessionCalls":
        from agentd.client.sessions import SessionCalls

        return SessionCalls(self.connection)

    @cached_property
    def shell(self) -> "ShellCalls":
        from agentd.client.shell import ShellCalls

        return ShellCalls(self.connection)

    @cached_property
    def suggestions(self) -> "SuggestionCalls":
        from agentd.client.suggestions import SuggestionCalls

        return SuggestionCalls(self.connection)

    @cached_property
    def team(self) -> "TeamCalls":
        from agentd.client.team import TeamCalls

        return TeamCalls(self.connection)

    @cached_property
    def terminal(self) -> "TerminalCalls":
        from agentd.client.terminal import TerminalCalls

        return TerminalCalls(self.connection)

    @cached_property
    def tokens(self) -> "TokenCalls":
        from agentd.client.tokens import TokenCalls

        return TokenCalls(self.connection)

    @cached_property
    def usage(self) -> "UsageCalls":
        from agentd.client.usage import UsageCalls

        return UsageCalls(self.connection)
