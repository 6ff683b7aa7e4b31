"""What a project's owner sees of its records: who did what and when, and no content."""

from dataclasses import replace
from typing import Any

from agentd.store.audit import ChainRecord

# A detail that is not listed is withheld, so a new one is safe by default.
_SHOWN = frozenset(
    (
        *("session", "name", "conversation", "project", "project_id", "agent", "account"),
        *("plan", "channel", "worktree", "branch", "limits", "exit_code", "ended_by", "limits_hit"),
        *("request", "of", "code", "person", "group", "owner", "role", "guest", "crew"),
        *("host", "hosts", "allow_hosts", "network", "port", "direction", "reason", "save"),
        *("scope", "holder", "secret", "repository", "refs", "ref_count", "query", "number"),
        *("turn", "kind", "status", "decision", "by", "automatic", "reported_by", "count"),
        *("checkpoint", "last_turn", "rewind", "force", "auto_approve", "period", "unit"),
    )
)
# In these actions, a listed name holds content: what the agent asked for, or a part of a path.
_CONTENT = {
    "agent.permission": ("request", "scope"),
    **dict.fromkeys(("copy_files", "add_grant", "revoke_grant"), ("name",)),
}


def for_owner(record: ChainRecord) -> ChainRecord:
    """Without its hashes too, against which one could test a guess at what is withheld."""
    action = record.details.get("of", record.action)  # a refusal repeats its request's subject
    details = _shown(action, record.details)
    if isinstance(query := details.get("query"), dict):
        details["query"] = _shown(action, query)
    if withheld := [name for name in record.details if name not in details]:
        details["withheld"] = withheld
    return replace(record, details=details, previous="", hash="")


def _shown(action: str, details: dict[str, Any]) -> dict[str, Any]:
    return {
        name: value
        for name, value in details.items()
        if name in _SHOWN and name not in _CONTENT.get(action, ())
    }
