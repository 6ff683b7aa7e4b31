"""One request's place in the audit log."""

from dataclasses import dataclass, field
from typing import Any

from agentd.features.audit.recorder import AuditRecorder
from agentd.sessions.records import Record


@dataclass
class AuditEntry:
    recorder: AuditRecorder
    action: str
    actor: str
    acting_as: str | None
    by: dict[str, str]
    """The token that the request came with, if any."""
    details: dict[str, Any] = field(default_factory=dict)
    number: int | None = None
    """Of its record, once that is written."""
    subject: dict[str, Any] = field(default_factory=dict)
    """The session that the request has made."""
    took_effect: bool = False
    """Set once the request has reached the agent. An error after that is not a refusal."""

    def note_effect(self) -> None:
        self.took_effect = True

    def require(self) -> None:
        """Write the record, or raise so that the request is not carried out."""
        details = self.by | self.subject | self.details | self.subject
        self.number = self.recorder.require(self.action, self.actor, self.acting_as, details)

    def require_for(self, record: Record) -> None:
        """Like `require`, for a request whose session is registered and not yet launched."""
        project = {"project": record.project, "project_id": record.project_id}
        self.subject = {"session": record.id, **project, "agent": record.request.agent}
        self.require()
