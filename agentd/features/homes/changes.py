"""Telling a person when the hooks, permissions or MCP servers in their home have changed.

They hold in every project. What the person last accepted is kept beside the home, out of the
sessions' reach. The home as agentd first finds it counts as accepted.
"""

import json
import os
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from contextlib import asynccontextmanager
from dataclasses import astuple
from pathlib import Path
from typing import Literal, TypeVar

import anyio

from agentd.agents import home_config
from agentd.agents.catalog import Catalog
from agentd.agents.home_config import ConfigChange, ConfigFile, ConfigKind, Snapshot
from agentd.errors import Conflict, NotFound
from agentd.features.homes.import_worker import Written, fingerprint
from agentd.kernel.beneath import FOLDER, closing, read_file, write_file
from agentd.people.homes import Homes
from agentd.people.slots import People, Person
from agentd.projects.git.entry_points import HOME_CONFIG
from agentd.protocol import diffs
from agentd.protocol.home import HomeChange, RevertedHome
from agentd.protocol.home_import import MAX_FILE
from agentd.protocol.text import one_line
from agentd.sessions.events import Events
from agentd.sessions.hooks import SessionHooks
from agentd.sessions.session import Session
from agentd.sessions.start import SandboxSpec, StartContext

T = TypeVar("T")

MAX_NAMED = 5

_SEEDED = ConfigFile(ConfigKind.FILE, HOME_CONFIG)  # agentd's own, so no change


class HomeChanges(SessionHooks):
    def __init__(self, homes: Homes, people: People, catalog: Catalog, events: Events) -> None:
        self._homes = homes
        self._people = people
        self._catalog = catalog
        self._events = events
        self._locks: defaultdict[int, anyio.Lock] = defaultdict(anyio.Lock)
        self._told: dict[int, set[tuple[str, str]]] = {}
        """By uid, the paths and digests that the person has heard of."""

    async def check(self, ctx: StartContext, spec: SandboxSpec, home: Path) -> None:
        """Before a session starts. One with an agent gets a notice until the person decides."""
        if not ctx.live or home != self._homes.path(ctx.person):
            return
        is_due = ctx.profile.command or not self._file(ctx.person).exists()
        if is_due and (changes := await self._alone(ctx.person, self._changes)):
            self._announce(ctx.person, changes, None)
            spec.notices.append(_notice(changes))

    async def ended(self, session: Session) -> None:
        record = session.record
        person = self._people.by_uid(record.uid)
        if person is None or session.failed_to_start or (record.read_only and record.namespaces):
            return
        if new := self._announce(person, await self._alone(person, self._changes), session):
            record.notices.append(_notice(new))

    async def listed(self, person: Person) -> list[HomeChange]:
        return await self._alone(person, lambda _: [*map(_describe, self._changes(person))])

    async def accept(self, person: Person, digests: dict[str, str]) -> None:
        await self._alone(person, lambda _: self._accept(person, digests))
        self._events.publish("home.accepted", person=person.name, paths=_named(digests))

    async def revert(self, person: Person, paths: Sequence[str]) -> RevertedHome:
        aside = f".agentd/reverted/{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(2).hex()}"
        await self._alone(person, lambda _: self._revert(person, paths, aside))
        self._told[person.uid] = {t for t in self._told.get(person.uid, ()) if t[0] not in paths}
        self._events.publish("home.reverted", person=person.name, paths=_named(paths))
        return RevertedHome(tuple(paths), aside)

    @asynccontextmanager
    async def importing(self, person: Person) -> AsyncIterator[list[Written]]:
        """What the block writes, and adds to the list, is the person's own change."""
        async with self._locks[person.uid]:
            await anyio.to_thread.run_sync(self._changes, person)  # a new home counts as accepted
            written: list[Written] = []
            yield written
            await anyio.to_thread.run_sync(self._accept_written, person, written)

    def _accept_written(self, person: Person, written: list[Written]) -> None:
        """A session's change stays one, whether it came before the import or raced with it."""
        changes, accepted = self._changes(person), self._load(person)
        watched, by_path = home_config.watched_by(self._catalog.all()), {w.path: w for w in written}
        with closing(os.open(self._homes.path(person), FOLDER)) as home:
            for change in changes:
                keys, ours = watched.get(change.path, ()), by_path.get(change.path)
                expected = _fingerprint(change.accepted)
                if ours and ours.merged_into in (None, expected):
                    expected = ours.result
                # An import can push a file that it left alone past what is kept a copy of.
                elif not (change.accepted and change.now and change.now.kind is ConfigKind.UNREAD):
                    continue
                if expected == _fingerprint_now(home, change, keys):
                    _take(accepted, change)
        self._save(person, accepted)

    async def _alone(self, person: Person, work: Callable[[Person], T]) -> T:
        async with self._locks[person.uid]:
            return await anyio.to_thread.run_sync(work, person)

    def _announce(
        self, person: Person, changes: list[ConfigChange], session: Session | None
    ) -> list[ConfigChange]:
        """Publish those that are news, and return them."""
        told = self._told.get(person.uid, set())
        self._told[person.uid] = {(change.name, change.digest) for change in changes}
        if new := [change for change in changes if (change.name, change.digest) not in told]:
            self._events.publish(
                "home.changed",
                person=person.name,
                session=session.id if session else None,
                paths=_named(change.name for change in new),
            )
        return new

    def _changes(self, person: Person) -> list[ConfigChange]:
        with closing(os.open(self._homes.prepare(person), FOLDER)) as home:
            now = home_config.snapshot(home, home_config.watched_by(self._catalog.all()))
        now = {path: entry for path, entry in now.items() if entry != _SEEDED}
        if not self._file(person).exists():
            self._save(person, now)
        return home_config.compare(self._load(person), now)

    def _accept(self, person: Person, digests: dict[str, str]) -> None:
        changes, accepted = self._chosen(person, digests), self._load(person)
        for change in changes:
            if change.digest != digests[change.name]:
                cause = f"~/{change.name} has changed since you were shown it"
                raise Conflict("content_changed", cause, "run `agentctl home changes` again")
            _take(accepted, change)
        self._save(person, accepted)

    def _revert(self, person: Person, paths: Sequence[str], aside: str) -> None:
        changes, watched = self._chosen(person, paths), home_config.watched_by(self._catalog.all())
        remedy = "put it right from a session, then run `agentctl home accept`"
        # A folder that is moved aside takes the accepted files in it along.
        folders = tuple(f"{change.path}/" for change in changes)
        inside = {path: e for path, e in self._load(person).items() if path.startswith(folders)}
        wanted = inside | {change.path: change.accepted for change in changes}
        for path, entry in wanted.items():
            if entry and entry.kind is ConfigKind.UNREAD:
                cause = f"no copy of ~/{one_line(path)} was kept, as it was too large"
                raise Conflict("cannot_revert", cause, remedy)
        try:
            with closing(os.open(self._homes.path(person), FOLDER)) as home:
                home_config.revert(home, (person.uid, person.gid), wanted, watched, aside)
        except OSError as error:
            cause = f"cannot revert {one_line(str(error.filename))}: {error.strerror}"
            raise Conflict("cannot_revert", cause, remedy) from error

    def _chosen(self, person: Person, paths: Iterable[str]) -> list[ConfigChange]:
        changes = {change.name: change for change in self._changes(person)}
        if unknown := next((path for path in paths if path not in changes), None):
            cause = f"{unknown[:80]!r} is not among the changes to your home"
            raise NotFound("no_such_path", cause, "`agentctl home changes` lists them")
        return [changes[path] for path in paths]

    def _file(self, person: Person) -> Path:
        return self._homes.path(person).with_suffix(".accepted")

    def _load(self, person: Person) -> Snapshot:
        stored = json.loads(self._file(person).read_bytes())
        return {path: ConfigFile(ConfigKind(kind), *rest) for path, (kind, *rest) in stored.items()}

    def _save(self, person: Person, accepted: Snapshot) -> None:
        stored = {path: astuple(entry) for path, entry in accepted.items()}
        file, ours = self._file(person), (os.geteuid(), os.getegid())
        with closing(os.open(file.parent, FOLDER)) as folder:
            write_file(folder, file.name, json.dumps(stored).encode(), ours)


def _take(accepted: Snapshot, change: ConfigChange) -> None:
    accepted.pop(change.path, None)
    if change.now:
        accepted[change.path] = change.now


def _fingerprint(entry: ConfigFile | None) -> str:
    is_link = entry is not None and entry.kind is ConfigKind.LINK
    return fingerprint(os.fsencode(entry.text) if entry else None, is_link=is_link)


def _fingerprint_now(home: int, change: ConfigChange, keys: Sequence[str]) -> str | None:
    if not (change.now and change.now.kind is ConfigKind.UNREAD):
        return _fingerprint(change.now)
    try:
        return fingerprint(read_file(home, change.path, MAX_FILE), keys)
    except OSError:
        return None


def _named(paths: Iterable[str]) -> list[str]:
    return [one_line(path) for path in paths][:MAX_NAMED]


def _notice(changes: Sequence[ConfigChange]) -> str:
    names = ", ".join(f"~/{path}" for path in _named(change.name for change in changes))
    more = f" and {len(changes) - MAX_NAMED} more" if len(changes) > MAX_NAMED else ""
    return (
        f"settings that apply in all your projects have changed: {names}{more}; see"
        " `agentctl home changes`, then `home accept` or `home revert`"
    )


def _describe(change: ConfigChange) -> HomeChange:
    labels = f"{change.name} (accepted)", change.name
    diff = diffs.unified(_text(change.accepted), _text(change.now), *labels)
    state: Literal["added", "changed", "removed"]
    state = "added" if change.accepted is None else "changed" if change.now else "removed"
    return HomeChange(change.name, state, change.digest, diff)


def _text(entry: ConfigFile | None) -> str:
    if entry is None:
        return ""
    text = os.fsencode(entry.text).decode(errors="backslashreplace")
    return f"a link to {text}\n" if entry.kind is ConfigKind.LINK else text
