"""Saying what a slow start is waiting for."""

from collections.abc import Iterator
from contextlib import AbstractContextManager

from agentd.client import Client
from agentd.ctl import output


def progress(client: Client, doing: str = "starting") -> AbstractContextManager[None]:
    def updates() -> Iterator[str]:
        for event in client.daemon.events():
            if event.type == "checkpoint.progress":
                yield f"taking a checkpoint of {event.project}: {event.data['done'] or 'listing'}"
            elif event.type == "checkpoint.taken":
                yield doing

    return output.progress(doing, updates)
