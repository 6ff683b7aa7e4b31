"""Calls about what sessions have used."""

from collections.abc import Sequence
from datetime import date

from agentd.client.connection import Calls
from agentd.protocol.usage import Grouping, Usage


class UsageCalls(Calls):
    def sums(
        self,
        by: Sequence[Grouping] = (),
        days: int | None = None,
        *,
        since: date | None = None,
        until: date | None = None,
        person: str | None = None,
        project: str | None = None,
        account: str | None = None,
        model: str | None = None,
    ) -> list[Usage]:
        span = {"days": days, "since": since, "until": until}
        only = {"person": person, "project": project, "account": account, "model": model}
        return self._call(list[Usage], "GET", "/usage", by=by, **span, **only)
