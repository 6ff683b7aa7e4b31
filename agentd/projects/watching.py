"""Hearing when certain paths in a project change, through one inotify descriptor."""

import os
from collections.abc import Callable, Iterable
from contextlib import suppress

from agentd.kernel import inotify, waiting
from agentd.kernel.beneath import closing, openat2
from agentd.kernel.inotify import InotifyMask
from agentd.projects import guards, tree

Listener = Callable[[], None]

_CHANGES = (
    InotifyMask.CREATE
    | InotifyMask.DELETE
    | InotifyMask.MOVED_FROM
    | InotifyMask.MOVED_TO
    | InotifyMask.CLOSE_WRITE
)
_ANY = "/"  # no entry has this name


class Watcher:
    def __init__(self) -> None:
        self._inotify = inotify.create()
        self._names: dict[int, dict[Listener, set[str]]] = {}
        self._watches: dict[Listener, set[int]] = {}

    def close(self) -> None:
        """Only after every monitor has ended: one that cannot watch stops its session."""
        os.close(self._inotify)

    async def run(self) -> None:
        while True:
            events = inotify.parse(await waiting.read(self._inotify))
            for listener in {found for event in events for found in self._concerned(event)}:
                listener()

    def watch(self, listener: Listener, root: int, paths: Iterable[str]) -> None:
        """From now on call `listener` for these paths, the folders above them, and `.env` files.

        A final `/` stands for every entry of that folder. OSError means that the host's limit on
        watches is used up.
        """
        wanted: dict[str, set[str]] = {}
        for path in paths:
            for step in (*tree.ancestors(path), path):
                folder, name = os.path.split(step)
                wanted.setdefault(folder, set()).add(name or _ANY)
        watches = set()
        for folder, names in wanted.items():
            if tree.is_folder(root, folder):
                with suppress(FileNotFoundError, NotADirectoryError):
                    watches.add(self._add(listener, root, folder, names))
        self._drop(listener, self._watches.get(listener, set()) - watches)
        self._watches[listener] = watches

    def forget(self, listener: Listener) -> None:
        self._drop(listener, self._watches.pop(listener, set()))

    def _add(self, listener: Listener, root: int, folder: str, names: set[str]) -> int:
        with closing(openat2(root, folder or ".", os.O_PATH | os.O_DIRECTORY)) as handle:
            number = inotify.watch(self._inotify, handle, _CHANGES)
        self._names.setdefault(number, {})[listener] = names
        self._watches.setdefault(listener, set()).add(number)
        return number

    def _drop(self, listener: Listener, watches: set[int]) -> None:
        for number in watches:
            del self._names[number][listener]
            if not self._names[number]:
                del self._names[number]
                inotify.unwatch(self._inotify, number)

    def _concerned(self, event: inotify.InotifyEvent) -> list[Listener]:
        if event.change & InotifyMask.Q_OVERFLOW:
            return list(self._watches)
        always = guards.is_secrets_file(event.name)
        listeners = self._names.get(event.watch, {}).items()
        return [one for one, names in listeners if always or names & {event.name, _ANY}]
