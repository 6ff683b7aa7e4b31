"""The names that the daemon knows now, for completion and for correcting a typo."""

import re
from collections.abc import Callable

from agentd.client import Client
from agentd.errors import AgentdError

_MIN_SIMILARITY = 0.66  # low enough to match a three-letter name with one wrong letter


def _sessions(client: Client) -> list[str]:
    return [session.name for session in client.sessions.all(ended_too=True)]


def _live_sessions(client: Client) -> list[str]:
    return [session.name for session in client.sessions.all()]


def _conversations(client: Client) -> list[str]:
    return [conversation.name for conversation in client.conversations.all()]


_SOURCES: dict[str, Callable[[Client], list[str]]] = {
    "session": _sessions,
    "live_session": _live_sessions,
    "conversation": _conversations,
    "project": lambda client: [project.name for project in client.projects.all()],
    "person": lambda client: [person.name for person in client.people.all()],
    "group": lambda client: [group.name for group in client.groups.all()],
    "@group": lambda client: [f"@{group.name}" for group in client.groups.all()],
    "agent": lambda client: [agent.name for agent in client.agents.all()],
    "account": lambda client: [account.name for account in client.accounts.all()],
    "provider": lambda client: [provider.name for provider in client.secrets.providers()],
    "job": lambda client: [job.id for job in client.jobs.all()],
    "schedule": lambda client: [schedule.name for schedule in client.schedules.all()],
    "branch": lambda client: [worktree.branch for worktree in client.history.worktrees()],
}
_KINDS_BY_CODE = {
    "no_such_session": "session",
    "no_such_conversation": "conversation",
    "no_such_project": "project",
    "no_such_person": "person",
    "no_such_group": "group",
    "no_such_agent": "agent",
    "no_such_account": "account",
    "no_such_provider": "provider",
    "no_such_schedule": "schedule",
    "no_such_worktree": "branch",
}


def known(client: Client, kind: str) -> list[str]:
    """The names of this kind. Empty if the daemon is down or refuses."""
    try:
        return sorted(set(_SOURCES[kind](client))) if kind in _SOURCES else []
    except AgentdError:
        return []


def nearest(typed: str, names: list[str]) -> str | None:
    import difflib

    by_lower = {name.lower(): name for name in names if name != typed}
    close = difflib.get_close_matches(typed.lower(), by_lower, n=1, cutoff=_MIN_SIMILARITY)
    begun = [name for name in by_lower if typed and name.startswith(typed.lower())]
    return next((by_lower[name] for name in (*close, *begun)), None)


def meant(client: Client, error: AgentdError) -> str | None:
    """The existing name nearest to one that was not found, which the error's cause quotes."""
    kind, typed = _KINDS_BY_CODE.get(error.code), re.search(r"'([^']+)'", error.cause)
    return nearest(typed[1], known(client, kind)) if kind and typed else None
