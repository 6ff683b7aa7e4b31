"""The ports that are kept from sessions, because a web console listens there or has done so.

A browser gives its token to whatever answers at a console's address. So a port stays kept after
its console has ended.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from agentd.errors import Conflict, Invalid
from agentd.kernel import landlock
from agentd.sessions.records import Note
from agentd.sessions.registry import Sessions
from agentd.settings import Config

CLOSED_PORTS = Note("closed_ports", list[int])
"""Those that Landlock closed to a session without namespaces. It can close no more later."""


@dataclass(frozen=True)
class ConsolePorts:
    config: Config
    sessions: Sessions
    observers: list[Callable[[], None]] = field(default_factory=list)

    def kept(self) -> tuple[int, ...]:
        """All of them if the settings have a console, and otherwise those that one has used."""
        settings = self.config.settings
        is_set_up = settings.console_url or settings.console.model_fields_set
        ports = settings.console.all_ports
        return tuple(port for port in ports if is_set_up or self._mark(port, "console").exists())

    def closed_by_landlock(self) -> tuple[int, ...]:
        """Landlock knows no addresses, so closing 443 would close every site."""
        has_rules = landlock.abi() >= landlock.TCP_SINCE
        return tuple(port for port in self.kept() if has_rules and port >= 1024)

    def offered(self) -> tuple[int, ...]:
        """Last come those where a session's page may have left a service worker in a browser."""
        ports = self.config.settings.console.ports
        return tuple(sorted(ports, key=lambda port: self._mark(port, "session").exists()))

    def published(self, port: int) -> None:
        if port in self.config.settings.console.ports:
            self._note(port, "session")

    def keep(self, port: int) -> None:
        if port not in self.config.settings.console.all_ports:
            cause = f"the daemon does not keep sessions from port {port}"
            remedy = "add it to the setting console.ports, or ask for port 0"
            raise Invalid("bad_port", cause, remedy)
        self._note(port, "console")
        for observer in self.observers:
            observer()
        records = (session.record for session in self.sessions.live.values())
        if port in self.closed_by_landlock() and any(
            not record.namespaces and port not in (CLOSED_PORTS.get(record) or ())
            for record in records
        ):
            cause = f"sessions that are running could take port {port}, and pose as the console"
            remedy = "stop them, or let them end; those that start or resume from now on cannot"
            raise Conflict("port_exposed", cause, remedy)

    def _mark(self, port: int, user: str) -> Path:
        return self.config.settings.state_dir / "console-ports" / f"{port}.{user}"

    def _note(self, port: int, user: str) -> None:
        mark = self._mark(port, user)
        mark.parent.mkdir(0o700, exist_ok=True)
        mark.touch(0o600)
