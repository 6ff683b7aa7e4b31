"""Calls that administer the daemon."""

from agentd.client.connection import Calls
from agentd.protocol.service import BackupInfo, MakeBackup, Reloaded, Report, Restore


class ServiceCalls(Calls):
    def doctor(self) -> Report:
        return self._call(Report, "POST", "/doctor")

    def reload(self) -> Reloaded:
        return self._call(Reloaded, "POST", "/reload")

    def metrics(self) -> str:
        """In Prometheus's text format."""
        return b"".join(self._connection.stream("GET", "/metrics", None, {}, [])).decode()

    def backup(self, request: MakeBackup) -> BackupInfo:
        return self._call(BackupInfo, "POST", "/backups", request)

    def restore(self, request: Restore) -> None:
        """Returns once the daemon serves the restored state."""
        self._call(object, "POST", "/restore", request)
        # The daemon accepts no connection during the restore, so any call waits for its end.
        self._call(object, "GET", "/status")
