"""`apply` and `export`.

A file is written in one transaction, by the code that the single commands use, so it meets their
refusals. A dry run is the same transaction, rolled back. All that is not in the database (homes,
events, audit records, running sessions) follows the commit.
"""

from collections.abc import Awaitable, Callable, Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import groupby

import anyio
import anyio.lowlevel

from agentd.features.admin.people import loses_access
from agentd.features.admin.projects import editor_warning
from agentd.features.admin.rights import Revoker, stop_notice
from agentd.features.audit.entry import AuditEntry
from agentd.features.team import people, projects, text
from agentd.features.team.merging import Difference, differences, merged, without_secrets
from agentd.features.team.mistakes import Mistakes, dotted, refusal
from agentd.features.team.reader import TeamParts, TeamReader
from agentd.features.team.run import Run
from agentd.features.team.schema import PersonTable, ProjectTable, Team
from agentd.people.callers import Caller
from agentd.people.slots import Person
from agentd.projects.registry import Project
from agentd.protocol.team import AppliedTeam, ApplyTeam, ChangeKind, ExportedTeam
from agentd.protocol.text import listed
from agentd.sessions.events import Events
from agentd.sessions.session import Session
from agentd.store.database import Database

_SINGULAR = {"people": "person", "groups": "group", "accounts": "account", "projects": "project"}
_PAST = {ChangeKind.ADD: "added", ChangeKind.CHANGE: "changed", ChangeKind.REMOVE: "removed"}
_BUDGETS_AT_ONCE = 50

Step = Callable[[], Awaitable[object]]


class _DryRun(Exception):
    """Rolls the transaction back."""


@dataclass(frozen=True)
class _Written:
    run: Run
    after: Team
    changes: list[Difference]
    people_before: dict[int, Person]
    subjects_before: dict[int, str | None]
    projects_before: dict[str, Project]


@dataclass(frozen=True)
class TeamService:
    database: Database
    parts: TeamParts
    revoker: Revoker
    events: Events

    async def export(self, caller: Caller, *, env_values: bool) -> ExportedTeam:
        caller.require_admin("export the team")
        team, notices = TeamReader(self.parts).team(), []
        if not env_values:
            team, withheld = without_secrets(team)
            if withheld:
                names = listed(list(dict.fromkeys(key[-1] for key in withheld)))
                notices.append(f"left out, as they may be secret: the values of {names}")
        return ExportedTeam(await anyio.to_thread.run_sync(text.write, team), tuple(notices))

    async def apply(
        self, identify: Callable[[], Caller], request: ApplyTeam, entry: AuditEntry | None
    ) -> AppliedTeam:
        """Without an audit entry it is a dry run. The caller is looked up again after a wait."""
        identify().require_admin("apply a team's file")
        mistakes = Mistakes()
        file = await anyio.to_thread.run_sync(text.parse, request.toml, mistakes)
        (caller := identify()).require_admin("apply a team's file")
        if request.prune and not file.model_fields_set and not mistakes:
            raise refusal("the file is empty, so --prune would suspend everybody")
        async with anyio.create_task_group() as tasks:
            with suppress(_DryRun):
                async with self.revoker.changing_rights() as losing_a_right:
                    written = self._write(caller, file, request.prune, mistakes)
                    ending = self._ending(written, losing_a_right())
                    stopped = stop_notice(ending, dry_run=entry is None)
                    if entry is None:
                        raise _DryRun
                    # Beside the stops of those who have lost a right, which may take a while.
                    self.database.on_commit(partial(tasks.start_soon, self._settle, written, entry))
        return await anyio.to_thread.run_sync(_describe, written, stopped, entry is None)

    def _write(self, caller: Caller, file: Team, prune: bool, mistakes: Mistakes) -> _Written:
        before, notices = TeamReader(self.parts), list[str]()
        present, subjects = before.team(), self.parts.people.identities.subjects()
        file = self._completed(caller, file, before.people.values(), present, prune, notices)
        target = merged(present, file, prune=prune)
        run = Run(
            self.database, self.parts, caller, mistakes, prune, file, present, target, notices
        )
        people.store_people(run)
        people.store_groups(run)
        people.store_accounts(run)
        people.store_default_accounts(run)
        projects.store_projects(run)
        people.store_suspensions(run)
        mistakes.raise_any()
        after = TeamReader(self.parts).team()
        return _Written(
            run, after, differences(present, after), before.people, subjects, before.projects
        )

    def _ending(self, written: _Written, losing_a_right: Collection[Session]) -> list[Session]:
        """The sessions that end once this is committed."""
        before = written.people_before
        locked_out = {
            person.uid
            for person in self.parts.people.people.all()
            if loses_access(before.get(person.uid, person), person)
        }
        return [
            each
            for each in self.revoker.sessions.listed()
            if each.record.uid in locked_out or each in losing_a_right
        ]

    def _completed(
        self,
        caller: Caller,
        file: Team,
        everybody: Iterable[Person],
        present: Team,
        prune: bool,
        notices: list[str],
    ) -> Team:
        """The file, with what follows from who is applying it and from who suspended whom."""
        tables: dict[str, PersonTable] = dict(file.people)
        by_file = self.parts.people.people.suspended_by_file()
        for person in everybody:
            name, table = person.name, tables.get(person.name)
            if person.uid == caller.uid or person.login_uid == 0:
                if table is None:
                    tables[name] = present.people[name]
                elif "admin" not in table.model_fields_set:
                    tables[name] = table.model_copy(update={"admin": person.admin})
                if prune and (table is None or table.admin != tables[name].admin):
                    notices.append(
                        f"{name} keeps all rights: --prune locks out neither you nor root"
                    )
            elif person.suspended and table is not None:
                if "suspended" in table.model_fields_set:
                    continue
                if person.uid in by_file:
                    tables[name] = table.model_copy(update={"suspended": False})
                else:
                    key = dotted(("people", name, "suspended"))
                    notices.append(f"{name} was suspended by hand; {key} = false would lift that")
        return file.model_copy(update={"people": tables})

    async def _settle(self, written: _Written, entry: AuditEntry) -> None:
        """Others are served between the steps, of which there may be thousands."""

        async def take(step: Step) -> None:
            try:
                await step()
            except OSError as error:  # a home is prepared again at each start
                written.run.notices.append(f"a home could not be prepared: {error.strerror}")

        entry.note_effect()
        async with anyio.create_task_group() as tasks:
            for step in self._steps(written, entry):
                tasks.start_soon(take, step)
                await anyio.lowlevel.checkpoint()

    def _steps(self, written: _Written, entry: AuditEntry) -> Iterator[Step]:
        """What may take access away comes first."""
        run, parts = written.run, self.parts
        changed = {key: list(its) for key, its in groupby(written.changes, lambda c: c.key[:2])}
        new_people = []
        for person in parts.people.people.all():
            if ("people", person.name) in changed:
                before = written.people_before.get(person.uid)
                if before is None:
                    new_people.append(person)
                else:
                    subject = written.subjects_before.get(person.uid)
                    yield partial(parts.people.settle, before, person, subject)
        for name, table in written.after.projects.items():
            old = run.present.projects.get(name, table).hosts
            if old != table.hosts:
                yield partial(self._pass_on_hosts, name, table.hosts - old, old - table.hosts)
        yield from (partial(_record, entry, change) for change in written.changes)
        yield from (partial(parts.people.settle, None, person) for person in new_people)
        yield from (partial(self._announce, written, its) for its in changed.values())
        for project in parts.projects.projects.all():
            yield partial(self._announce_roles, written.projects_before.get(project.name), project)
        for start in range(0, len(run.budget_changes), _BUDGETS_AT_ONCE):
            some = run.budget_changes[start : start + _BUDGETS_AT_ONCE]
            yield partial(parts.budgets.put_in_force, some)

    async def _pass_on_hosts(self, name: str, added: Iterable[str], gone: Iterable[str]) -> None:
        project = self.parts.projects.projects.get(name, None, admin=True)
        await self.parts.egress.pass_on(project, added=sorted(added), removed=sorted(gone))

    async def _announce(self, written: _Written, changes: list[Difference]) -> None:
        """Publish the events that the single commands would, for one group, account or project."""
        first, after = changes[0], written.after
        happened = _PAST[first.action if len(first.key) == 2 else ChangeKind.CHANGE]
        match first.key[:2]:
            case "groups", name if name in after.groups:
                members = sorted(after.groups[name].members)
                self.events.publish(f"group.{happened}", group=name, members=members)
            case "groups", name:
                self.events.publish("group.removed", group=name)
            case "accounts", name:
                self.events.publish(f"account.{happened}", account=name)
            case ("default_account",):
                self.events.publish("account.changed", account=first.after or first.before)
            case "projects", name:
                self.events.publish(
                    f"project.{happened}", person=after.projects[name].owner, project=name
                )

    async def _announce_roles(self, before: Project | None, after: Project) -> None:
        """To each person whose role has changed, by name or through a group."""
        old_groups, old = (before.group_roles, before.members) if before else ({}, {})
        for name in sorted({*old_groups, *after.group_roles}):
            was, now = (
                held and held.role for held in (old_groups.get(name), after.group_roles.get(name))
            )
            if was != now:
                self.events.publish(
                    "project.shared", project=after.name, group=name, role=now and now.value
                )
        self.parts.projects.publish_role_of(
            after, (uid for uid, _ in old.items() ^ after.members.items())
        )


async def _record(entry: AuditEntry, difference: Difference) -> None:
    change, (section, *rest) = difference.describe(), difference.key
    subject = {_SINGULAR[section]: rest[0]} if rest else {}
    details = {"key": change.key, "before": change.before, "after": change.after}
    details = {name: value for name, value in details.items() if value is not None}
    facts = {**subject, "request": entry.number, **details}
    entry.recorder.attempt(f"team.{_PAST[change.action]}", entry.actor, entry.acting_as, facts)


def _describe(written: _Written, stopped: list[str], dry_run: bool) -> AppliedTeam:
    run = written.run
    notices = [*run.notices, *_warning(run.present, written.after, dry_run), *stopped]
    pruned = run.target if run.prune else merged(run.present, run.file, prune=True)
    return AppliedTeam(
        changes=tuple(change.describe() for change in written.changes),
        kept=tuple(change.describe() for change in differences(run.target, pruned)),
        notices=tuple(dict.fromkeys(notices)),
        dry_run=dry_run,
    )


def _warning(before: Team, after: Team, dry_run: bool) -> list[str]:
    """One for all who have become editors, by name or by joining a group."""
    new = {
        name: filter(None, _writers(after, name) - _writers(before, name) - {project.owner})
        for name, project in after.projects.items()
    }
    return editor_warning({name: sorted(editors) for name, editors in new.items()}, dry_run=dry_run)


def _writers(team: Team, project: str) -> set[str | None]:
    table = team.projects.get(project, ProjectTable.blank())
    groups = (team.groups[name[1:]].members for name in table.editors if name.startswith("@"))
    return {table.owner, *(name for name in table.editors if not name.startswith("@"))}.union(
        *groups
    )
