"""Calls about the audit log."""

from agentd.client.connection import Calls
from agentd.protocol.audit import AuditRecord, AuditVerdict


class AuditCalls(Calls):
    def records(
        self,
        *,
        person: str | None = None,
        session: str | None = None,
        action: str | None = None,
        limit: int | None = None,
    ) -> list[AuditRecord]:
        wanted = {"person": person, "session": session, "action": action, "limit": limit}
        return self._call(list[AuditRecord], "GET", "/audit", None, **wanted)

    def verify(self, expect: str | None = None) -> AuditVerdict:
        return self._call(AuditVerdict, "GET", "/audit/verify", expect=expect)
