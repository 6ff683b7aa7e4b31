"""Searching the audit log. A program of its own, so that a long search costs the daemon nothing.

It reads the files' paths and a Query as a line of JSON, and writes the records as a JSON array.

Parsing is slow, so each filter first drops the lines that lack its text, which is safe because we
wrote them all in one form. Every line is looked at: the clock may have stepped back, so the log is
not sorted by time.
"""

import json
import re
import signal
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path

from agentd.features.audit.owners_view import for_owner
from agentd.store.audit import ChainRecord, as_json, parse_record

_BLOCK = 2**18
_TIME = len('"time":"')

# The details that name a project. A call from one project to another concerns both.
_PROJECT_KEYS = ("project", "guest", "crew")
_SEVERAL = '"projects":['
_ACTIONS_ON_PROJECTS = ("_project", "_project_hosts", "_project_defaults", "_worktree", "_setup")
# A record's number, that of the request which it refuses, and the first of its other details.
_SUBJECT = re.compile(r'\{"number":(\d+)[^{]*+\{(?:"request":(\w+),"of":"\w+",)?("\w+":"[^"]*")?')
# Of a session in the project, a request whose body names the project, or its registration.
_OLD_RECORD = r"""
    \n\{{"number":(\d+), [^{{]*+ \{{
    (?: ("session":"\w+"),"name":"[^"]*","project":{name} (?:,("conversation":"\w+"))?+
    |   "project":{name}
    |   (?<="add_project","details":\{{) .*? "name":{name}
    ) (?!,"project_id")
"""


@dataclass(frozen=True)
class Query:
    person: str | None = None
    session: str | None = None
    action: str | None = None
    project: str | None = None
    since: str | None = None
    until: str | None = None
    """Both as the log writes a time. `until` itself is left out."""
    limit: int | None = None
    owned: int | None = None
    """For an owner, the id of the project: its name may have been another's before."""
    suggestions: tuple[int, ...] = ()
    """The numbers of the project's."""
    before: int | None = None
    """Only records with a lower number."""


@dataclass(frozen=True)
class Search:
    files: list[Path]
    query: Query

    def lines(self) -> Iterable[str]:
        """The records as JSON, oldest first."""
        if self.query.limit is None:
            return self._checked(line for file in self.files for line in self._candidates(file))
        newest_first = (
            line for file in reversed(self.files) for line in reversed([*self._candidates(file)])
        )
        return reversed([*islice(self._checked(newest_first), self.query.limit)])

    def _candidates(self, file: Path) -> Iterator[str]:
        query = self.query
        for block in _blocks(file):
            lines = block.split("\n")
            if query.action:
                lines = _holding(lines, _detail("action", query.action).removesuffix('"'))
            if query.session is not None:
                lines = _naming(lines, query.session, "session", "conversation")
            if query.person is not None:
                lines = _naming(lines, query.person, "actor", "acting_as")
            if query.since or query.until:
                lines = _between(lines, query.since or "", query.until or "~")
            if query.owned is not None:
                named = _detail("project", query.project), _detail("project_id", query.owned)
                found = _holding(lines, ",".join(named))
                lines = _among(lines, {*found, *_listing(block, query.project)})
            elif query.project is not None:
                found = self._of_project(lines, query.project)
                lines = _among(lines, {*found, *_listing(block, query.project)})
            yield from lines

    def _checked(self, lines: Iterable[str]) -> Iterator[str]:
        """The text that a line was kept for may have stood deep in its details."""
        query = self.query
        for line in lines:
            if not (record := parse_record(line)):
                continue
            about = record.details.get("session"), record.details.get("conversation")
            if (
                (query.before is None or record.number < query.before)
                and query.person in (None, record.actor, record.acting_as)
                and query.session in (None, *about)
                and record.action.startswith(query.action or "")
                and self._is_of_project(record, line)
            ):
                yield line if query.owned is None else as_json(vars(for_owner(record)))

    def _is_of_project(self, record: ChainRecord, line: str) -> bool:
        if self.query.owned is not None:
            ids = record.details.get("project_id"), *_list_in(record, "project_ids")
            return self.query.owned in ids
        named = *map(record.details.get, _PROJECT_KEYS), *_list_in(record, "projects")
        return self.query.project in (None, *named) or self._old.concerns(record, line)

    def _of_project(self, lines: list[str], project: str) -> list[str]:
        found = _naming(lines, project, *_PROJECT_KEYS)
        if unnamed := [line for line in lines if '"project":' not in line]:
            found += self._old.candidates(unnamed)
        return found

    @cached_property
    def _old(self) -> "_OldRequests":
        return _OldRequests(self.files, self.query.project or "", self.query.suggestions)


class _OldRequests:
    """Before 0.3.0, a request's record named only what the request did, such as a session.

    The log itself tells which sessions, conversations and requests were the project's.
    """

    def __init__(self, files: list[Path], project: str, suggestions: Iterable[int]) -> None:
        self._project = project
        self._suggestions = [str(number) for number in suggestions]
        self._known: set[str] = set()
        pattern = re.compile(_OLD_RECORD.format(name=re.escape(as_json(project))), re.VERBOSE)
        for file in files:
            for block in _blocks(file):
                if project in block:
                    self._known.update(*pattern.findall(f"\n{block}"))
        self._likely = self._known | {_detail("name", project), _detail("scope", "project")}
        self._likely.update(_detail("number", number) for number in self._suggestions)

    def candidates(self, lines: list[str]) -> list[str]:
        subjects = filter(None, map(_SUBJECT.match, lines))
        return [each.string for each in subjects if not self._likely.isdisjoint(each.groups())]

    def concerns(self, record: ChainRecord, line: str) -> bool:
        if (subject := _SUBJECT.match(line)) and not self._known.isdisjoint(subject.groups()):
            return True
        details = record.details
        action = str(details.get("of", record.action))
        if action.endswith(_ACTIONS_ON_PROJECTS):
            return details.get("name") == self._project
        if action.endswith("_suggestion"):
            return details.get("number") in self._suggestions
        return (details.get("scope"), details.get("holder")) == ("project", self._project)


def _blocks(path: Path) -> Iterator[str]:
    """Each of whole lines. Retention may have taken the file meanwhile."""
    with suppress(FileNotFoundError), path.open("rb") as file:
        while block := file.read(_BLOCK) + file.readline():
            yield block.decode("ascii", "replace")


def _detail(name: str, value: object) -> str:
    return f'"{name}":{as_json(value)}'


def _holding(lines: list[str], text: str) -> list[str]:
    return [line for line in lines if text in line]


def _naming(lines: list[str], value: str, *names: str) -> list[str]:
    """Those that have the value under one of the names."""
    lines = _holding(lines, f":{as_json(value)}")
    return _among(lines, {line for name in names for line in _holding(lines, _detail(name, value))})


def _listing(block: str, project: str | None) -> list[str]:
    """The lines that may have it among several projects."""
    lines = block.split("\n") if _SEVERAL in block else []
    return _holding(_holding(lines, _SEVERAL), as_json(project))


def _among(lines: list[str], found: set[str]) -> list[str]:
    return [line for line in lines if line in found] if found else []


def _list_in(record: ChainRecord, name: str) -> list[object]:
    """Empty if it was cut, and so has become a text."""
    return value if isinstance(value := record.details.get(name), list) else []


def _between(lines: list[str], since: str, until: str) -> list[str]:
    """The time follows the first comma, and what follows the time decides no comparison."""
    return [line for line in lines if since <= line[line.find(",") + 1 + _TIME :] < until]


def main() -> None:
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    files, query = json.loads(sys.stdin.readline())
    search = Search([*map(Path, files)], Query(**query))
    with open(sys.stdout.fileno(), "w", _BLOCK, "utf-8") as output:
        output.write("[")
        for position, line in enumerate(search.lines()):
            output.write(f",\n{line}" if position else line)
        output.write("]")


if __name__ == "__main__":
    main()
