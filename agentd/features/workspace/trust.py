"""What a person may see and decide about a shared folder: its leases, and what they trust in it."""

import sqlite3
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial

from agentd.agents.catalog import Catalog
from agentd.errors import Conflict, Forbidden, NotFound
from agentd.features.admin.projects import ProjectService
from agentd.features.workspace import guard_rules
from agentd.features.workspace.checkout import Checkout
from agentd.features.workspace.held_review import Held, HeldReview
from agentd.people.callers import Caller
from agentd.projects import guard_mounts, trust
from agentd.projects.held.folders import Change
from agentd.projects.leases import Journal, manager
from agentd.projects.registry import Project
from agentd.protocol.projects import Kind, Role
from agentd.protocol.sharing import LeaseInfo, ReviewTrust, TrustItem, TrustReview
from agentd.sessions.admission import Admission


@dataclass(frozen=True)
class TrustService:
    database: sqlite3.Connection
    journal: Journal
    catalog: Catalog
    admission: Admission
    sharing: ProjectService
    held: HeldReview

    def leases(self, caller: Caller, name: str | None) -> list[LeaseInfo]:
        projects = [self.sharing.find(caller, name)] if name else self.sharing.visible_to(caller)
        visible = {project.name for project in projects}
        live = self.sharing.sessions.live
        return [
            LeaseInfo(
                project=place.project,
                path=lease.path,
                kind=lease.kind.value,
                count=len(lease.sessions),
                holders=tuple(self._holder(caller, session) for session in lease.sessions),
            )
            for place in map(Checkout.called, self.journal.projects())
            if place.project in visible
            for lease in manager.listing(self.journal, place.key, live.__contains__)
        ]

    async def review(self, caller: Caller, request: ReviewTrust) -> TrustReview:
        """Accept, revoke, apply and discard as asked, then say how things stand."""
        person = caller.require_person()
        with ExitStack() as opened:
            project = self.admission.project(caller, request.project, request.cwd)
            survey = partial(
                self._items, project, person.uid, request, project.open(opened).descriptor
            )
            may_apply = caller.admin or project.owner == person.uid
            if (request.apply or request.held_by not in (None, person.name)) and not may_apply:
                cause = f"only the owner of {project.name} may apply held changes, or see others'"
                remedy = f"ask them to run `agentctl trust -p {project.name} --from {person.name}`"
                raise Forbidden("not_owner", cause, remedy)
            holder = self.sharing.people.get(request.held_by) if request.held_by else person
            accepted = trust.Acceptances(self.database, project.id, person.uid)
            publish = partial(
                self.sharing.events.publish,
                person=person.name,
                project=project.name,
                actor=caller.actor,
            )
            items = survey()
            chosen = [_as_seen(items, name, digest) for name, digest in request.accept.items()]
            for item in chosen:
                publish("trust.accepted", path=item.name, digest=item.digest)
            accepted.accept(chosen)
            accepted.revoke(request.revoke)
            for name in request.revoke:
                publish("trust.revoked", path=name)
            if request.apply or request.discard:
                applied = await self.held.decide(project, holder, request.apply, request.discard)
                for path, digest in request.apply.items():
                    publish("trust.applied", path=path, digest=digest, held_by=holder.name)
                for path in request.discard:
                    publish("trust.discarded", path=path, held_by=holder.name)
                seen = {
                    p: c for one in filter(accepted.covers, items) for p, c in one.files.items()
                }
                seen |= _contents(applied, project)
                items = survey()
                accepted.accept(one for one in items if _is_all_seen(one, seen))
                await self.held.changes.refresh(project.id)
        listed = [_describe(item, accepted) for item in items]
        if not request.held or not (may_apply or project.role_of(person.uid) is Role.EDITOR):
            return TrustReview(project.name, tuple(listed), may_apply)
        listed += [one.item for one in await self.held.listing(project, holder)]
        others = [one for one in self.sharing.people.all() if may_apply and one.uid != holder.uid]
        holders = [one.name for one in others if await self.held.listing(project, one)]
        return TrustReview(project.name, tuple(listed), may_apply, tuple(holders))

    def _items(
        self, project: Project, uid: int, request: ReviewTrust, root: int
    ) -> list[trust.Item]:
        profiles = self.catalog.all()
        loaders = [self.catalog.get(request.agent)] if request.agent else profiles
        folders = guard_rules.bases(
            project.path, request.cwd if project.kind is Kind.CODE else None
        )
        wanted = replace(
            guard_rules.for_trust(profiles, loaders, folders),
            hide=self.sharing.projects.customs.of(project.id).hide,
            hide_secrets=project.role_of(uid) is Role.READER,
        )
        return guard_mounts.needing_trust(root, wanted)

    def _holder(self, caller: Caller, session_id: str) -> str:
        record = self.sharing.sessions.live[session_id].record
        may_see = caller.admin or record.uid == caller.uid
        return f"{record.person}/{record.name}" if may_see else record.person


def _as_seen(items: list[trust.Item], name: str, digest: str) -> trust.Item:
    item = next((item for item in items if item.name == name), None)
    if item is None:
        cause = f"{name[:80]!r} is not a file that needs your trust"
        raise NotFound("no_such_path", cause, "`agentctl trust --list` shows those that do")
    if item.problem:
        cause = f"{name} cannot be reviewed: {item.problem}"
        raise Conflict("unreviewable", cause, "have a plain, smaller file or folder put there")
    if item.digest != digest:
        cause = f"{name} has changed since you were shown it"
        raise Conflict("content_changed", cause, "run `agentctl trust` again")
    return item


def _contents(applied: list[Held], project: Project) -> dict[str, bytes]:
    return {
        f"{held.guarded.path}/{held.change.name}": held.change.mine.content
        for held in applied
        if held.guarded.root == project.path
        and isinstance(held.change, Change)
        and held.change.mine
    }


def _is_all_seen(item: trust.Item, seen: dict[str, bytes]) -> bool:
    """Whoever has applied a change to what they had accepted is not asked about it again."""
    return not item.problem and all(seen.get(path) == data for path, data in item.files.items())


def _describe(item: trust.Item, accepted: trust.Acceptances) -> TrustItem:
    if item.problem:
        return TrustItem(item.name, "unreviewable", item.digest, item.problem)
    if accepted.covers(item):
        return TrustItem(item.name, "accepted", item.digest, "")
    last = accepted.last_text(item)
    state = "new" if last is None else "changed"
    return TrustItem(item.name, state, item.digest, trust.difference(item, last))
