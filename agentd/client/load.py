"""Calls about what live sessions are using."""

from agentd.client.connection import Calls
from agentd.protocol.load import Load


class LoadCalls(Calls):
    def all(self, *, project: str | None = None) -> list[Load]:
        return self._call(list[Load], "GET", "/load", project=project)
