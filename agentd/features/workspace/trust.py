"""What a person may see and decide about a shared folder: its leases, and what they trust in it."""

import sqlite3
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial

from anyio.to_thread import run_sync

from agentd.agents.catalog import Catalog
from agentd.errors import Conflict, Forbidden, NotFound
from agentd.features.admin.projects import ProjectService
from agentd.features.workspace import guard_rules
from agentd.features.workspace.checkout import Checkout
from agentd.features.workspace.held_review import Held, HeldReview
from agentd.features.workspace.scanner import GuardScanner
from agentd.people.callers import Caller
from agentd.people.slots import Person
from agentd.projects import trust
from agentd.projects.held.folders import HeldEdit
from agentd.projects.leases import Journal, manager
from agentd.projects.registry import Project
from agentd.protocol.projects import Kind, Role
from agentd.protocol.sharing import HeldInfo, LeaseInfo, ReviewTrust, TrustItem, TrustReview
from agentd.sessions.admission import Admission


@dataclass(frozen=True)
class TrustService:
    database: sqlite3.Connection
    journal: Journal
    catalog: Catalog
    admission: Admission
    sharing: ProjectService
    held: HeldReview
    scanner: GuardScanner

    def leases(self, caller: Caller, name: str | None) -> list[LeaseInfo]:
        projects = [self.sharing.find(caller, name)] if name else self.sharing.visible_to(caller)
        visible = {project.name for project in projects}
        live = self.sharing.sessions.live
        return [
            LeaseInfo(
                project=checkout.project,
                path=lease.path,
                kind=lease.kind.value,
                count=len(lease.sessions),
                holders=tuple(self._holder(caller, session) for session in lease.sessions),
            )
            for checkout in map(Checkout.called, self.journal.projects())
            if checkout.project in visible
            for lease in manager.listing(self.journal, checkout.key, live.__contains__)
        ]

    async def holders(self, caller: Caller) -> list[HeldInfo]:
        """Quick, since it only looks for the marks that the last comparison left."""
        everybody, me = self.sharing.people.all(), caller.require_person()
        stores = [
            (HeldInfo(project.name, person.name), self.held.changes.store(project.id, person))
            for project in self.sharing.visible_to(caller)
            for person in (everybody if caller.admin or project.owner == me.uid else [me])
        ]
        return await run_sync(lambda: [info for info, store in stores if store.has_changes()])

    async def review(self, caller: Caller, request: ReviewTrust) -> TrustReview:
        """Accept, revoke, apply and discard as asked, then say how things stand."""
        person = caller.require_person()
        project = self.admission.project(caller, request.project, request.cwd)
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

        items = await self._items(project, person.uid, request)
        chosen = [_as_seen(items, name, digest) for name, digest in request.accept.items()]
        for item in chosen:
            publish("trust.accepted", path=item.name, digest=item.digest)
        accepted.accept(chosen)
        accepted.revoke(request.revoke)
        for name in request.revoke:
            publish("trust.revoked", path=name)

        if request.apply or request.discard:
            discard = {path: request.discard_digests.get(path) for path in request.discard}
            applied = await self.held.decide(project, holder, person, request.apply, discard)
            for path, digest in request.apply.items():
                publish("trust.applied", path=path, digest=digest, held_by=holder.name)
            for path in request.discard:
                publish("trust.discarded", path=path, held_by=holder.name)
            before = {item.name: item for item in items if accepted.includes(item)}
            items = await self._items(project, person.uid, request)
            written = _written(applied, project)
            accepted.accept(
                one for one in items if _is_all_seen(one, before.get(one.name), written)
            )
            await self.held.changes.refresh(project.id)

        review = TrustReview(project.name, tuple(_describe(i, accepted) for i in items), may_apply)
        if request.held and (may_apply or project.role_of(person.uid) is Role.EDITOR):
            return await self._with_held(review, project, holder, person)
        return review

    async def _with_held(
        self, review: TrustReview, project: Project, holder: Person, viewer: Person
    ) -> TrustReview:
        held = [one.item for one in await self.held.listing(project, holder, viewer)]
        people = self.sharing.people.all() if review.may_apply else []
        others = [
            one.name
            for one in people
            if one.uid != holder.uid and await self.held.listing(project, one, viewer)
        ]
        return replace(review, items=(*review.items, *held), others=tuple(others))

    async def _items(self, project: Project, uid: int, request: ReviewTrust) -> list[trust.Item]:
        profiles = self.catalog.all()
        loaders = [self.catalog.get(request.agent)] if request.agent else profiles
        folders = guard_rules.bases(
            project.path, request.cwd if project.kind is Kind.CODE else None
        )
        hidden = guard_rules.hidden_from(uid, self.sharing.projects, project, project.path)
        wanted = guard_rules.for_trust(hidden, profiles, loaders, folders)
        with ExitStack() as opened:
            root = project.open(opened).descriptor
            return await self.scanner.needing_trust(uid, root, wanted)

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


def _written(applied: list[Held], project: Project) -> dict[str, bytes]:
    return {
        f"{held.guarded.path}/{held.change.name}": held.change.mine.content
        for held in applied
        if held.guarded.root == project.path
        and isinstance(held.change, HeldEdit)
        and held.change.mine
    }


def _is_all_seen(item: trust.Item, before: trust.Item | None, written: dict[str, bytes]) -> bool:
    """Whoever has just applied an item, or a change to one they had accepted, is not asked again.

    A file that was shown under another name than the one that agents load does not count.
    """
    if item.problem or item.path != (before.path if before else item.name):
        return False
    seen = {**before.files, **written} if before else written
    return all(seen.get(path) == data for path, data in item.files.items())


def _describe(item: trust.Item, accepted: trust.Acceptances) -> TrustItem:
    if item.problem:
        return TrustItem(item.name, "unreviewable", item.digest, item.problem)
    if accepted.includes(item):
        return TrustItem(item.name, "accepted", item.digest, "")
    last = accepted.last_text(item)
    state = "new" if last is None else "changed"
    return TrustItem(item.name, state, item.digest, trust.difference(item, last))
