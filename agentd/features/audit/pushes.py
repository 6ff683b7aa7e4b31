"""Each push with a brokered token, in the audit log."""

from dataclasses import dataclass

from agentd.features.audit.recorder import AuditRecorder
from agentd.gateway.messages import Push, Total
from agentd.sessions.records import Note, Record, Records


@dataclass(frozen=True)
class _Latest:
    """Kept in the session's record, since a gateway tells a new supervisor of every push again."""

    run: str
    number: int


_NOTE = Note("latest_push", _Latest)


@dataclass(frozen=True)
class Pushes:
    audit: AuditRecorder
    records: Records

    def heard(self, record: Record, run: str, total: Total) -> None:
        if not isinstance(total, Push):
            return
        latest = _NOTE.get(record)
        if latest and latest.run == run and latest.number >= total.number:
            return
        details = total.model_dump(exclude={"kind", "session", "number"}, exclude_none=True)
        self.audit.note("git.refused" if total.reason else "git.pushed", record, **details)
        _NOTE.set(record, _Latest(run, total.number))
        self.records.save(record)
