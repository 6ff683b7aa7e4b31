"""Calls about the audit log."""

import json
from datetime import datetime
from typing import Any

from agentd.client.connection import Calls
from agentd.errors import Unavailable
from agentd.protocol import wire
from agentd.protocol.audit import AuditRecord, AuditVerdict


class AuditCalls(Calls):
    def records(
        self,
        *,
        person: str | None = None,
        session: str | None = None,
        action: str | None = None,
        limit: int | None = None,
        project: str | None = None,
        since: datetime | None = None,
        until: datetime | None = None,
        before: int | None = None,
    ) -> list[AuditRecord]:
        """The latest `limit`: by default 100, or all from `since` up to but not at `until`.

        For the next page, give the number of the oldest record so far as `before`.
        """
        wanted = {"person": person, "session": session, "action": action, "project": project}
        found = self.plain(since, until, limit=limit, before=before, **wanted)
        return wire.decode(list[AuditRecord], found)

    def plain(
        self, since: datetime | None = None, until: datetime | None = None, **wanted: object
    ) -> list[dict[str, Any]]:
        """The same as dictionaries, which is several times as fast."""
        for name, moment in (("since", since), ("until", until)):
            wanted[name] = moment and (moment if moment.tzinfo else moment.astimezone()).isoformat()
        try:
            # Not by `_call`, to which an answer that broke off at once would mean None.
            answer = b"".join(self._connection.stream("GET", "/audit", None, wanted, []))
            return list(json.loads(answer))
        except json.JSONDecodeError:
            remedy = "try again, and see the daemon's log"
            raise Unavailable("search_failed", "the search broke off", remedy) from None

    def verify(self, expect: str | None = None) -> AuditVerdict:
        return self._call(AuditVerdict, "GET", "/audit/verify", expect=expect)
