"""Calls about what sessions have used."""

from collections.abc import Sequence

from agentd.client.connection import Calls
from agentd.protocol.usage import Grouping, Usage


class UsageCalls(Calls):
    def sums(self, by: Sequence[Grouping] = (), days: int | None = None) -> list[Usage]:
        return self._call(list[Usage], "GET", "/usage", by=by, days=days)
