"""Reading the settings and the profiles again: all of them, or none."""

import signal
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

import anyio
from pydantic import BaseModel

from agentd.agents.catalog import Catalog
from agentd.errors import AgentdError, Conflict
from agentd.protocol.service import Reloaded
from agentd.sessions.events import Events
from agentd.settings import Config

NEED_A_RESTART = (
    *("state_dir", "runtime_dir", "cgroup", "userdb_dir", "backend", "isolation"),
    *("audit", "slots.gateway_uid"),
    *("cluster.server", "cluster.namespace", "cluster.host", "cluster.timeout"),
)
"""Settings, and whole sections, that are read only as the daemon starts."""


@dataclass(frozen=True)
class Reloader:
    config: Config
    catalog: Catalog
    events: Events
    listeners: Sequence[Callable[[], None]]
    """Called after a reload, for the services that keep a copy of some settings."""

    async def reload(self) -> Reloaded:
        try:
            changed = self._apply()
        except AgentdError as error:
            self.events.publish("daemon.reload_refused", cause=error.cause, remedy=error.remedy)
            raise
        for listener in self.listeners:
            listener()
        self.events.publish("daemon.reloaded", changed=changed)
        return Reloaded(tuple(changed))

    async def reload_on_sighup(self) -> None:
        with anyio.open_signal_receiver(signal.SIGHUP) as hangups:
            async for _ in hangups:
                with suppress(AgentdError):  # it has been logged
                    await self.reload()

    def _apply(self) -> list[str]:
        settings = self.config.load()
        changed = list(_differences(self.config.settings, settings))
        if fixed := [key for key in changed if needs_a_restart(key)]:
            raise Conflict(
                "needs_restart",
                f"{', '.join(fixed)} cannot change while the daemon runs, so nothing has",
                "restart it, as with `systemctl restart agentd`, or take that change back",
            )
        self.catalog.reload()
        self.config.settings = settings
        return changed


def needs_a_restart(key: str) -> bool:
    return key in NEED_A_RESTART or key.partition(".")[0] in NEED_A_RESTART


def _differences(old: BaseModel, new: BaseModel) -> Iterator[str]:
    for key, before in old:
        after = getattr(new, key)
        if isinstance(before, BaseModel) and isinstance(after, BaseModel):
            yield from (f"{key}.{inner}" for inner in _differences(before, after))
        elif key == "providers":
            yield from (f"{key}.{n}" for n in before | after if before.get(n) != after.get(n))
        elif before != after:
            yield key
