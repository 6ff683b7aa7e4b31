"""Calls about who uses the disk."""

from agentd.client.connection import Calls
from agentd.protocol.disk import DiskReport


class DiskCalls(Calls):
    def report(self) -> DiskReport:
        return self._call(DiskReport, "GET", "/disk")
