"""What a person may see and decide about a shared folder: its leases, and what they trust in it."""

import sqlite3
from contextlib import ExitStack
from dataclasses import dataclass, replace

from agentd.agents.catalog import Catalog
from agentd.errors import Conflict, NotFound
from agentd.features.admin.projects import ProjectService
from agentd.features.workspace import guard_rules
from agentd.features.workspace.checkout import Checkout
from agentd.people.callers import Caller
from agentd.projects import guard_mounts, trust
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

    def review(self, caller: Caller, request: ReviewTrust) -> TrustReview:
        """Accept and revoke as asked, then say how things stand."""
        person = caller.require_person()
        with ExitStack() as opened:
            project = self.admission.project(caller, request.project, request.cwd)
            items = self._items(project, person.uid, request, project.open(opened).descriptor)
        accepted = trust.Acceptances(self.database, project.id, person.uid)
        chosen = [_as_seen(items, name, digest) for name, digest in request.accept.items()]
        about = {"person": person.name, "project": project.name}
        for item in chosen:
            self.sharing.events.publish(
                "trust.accepted", **about, actor=caller.actor, path=item.name, digest=item.digest
            )
        accepted.accept(chosen)
        accepted.revoke(request.revoke)
        for name in request.revoke:
            self.sharing.events.publish("trust.revoked", **about, actor=caller.actor, path=name)
        return TrustReview(project.name, tuple(_describe(item, accepted) for item in items))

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


def _describe(item: trust.Item, accepted: trust.Acceptances) -> TrustItem:
    if item.problem:
        return TrustItem(item.name, "unreviewable", item.digest, item.problem)
    if accepted.covers(item):
        return TrustItem(item.name, "accepted", item.digest, "")
    last = accepted.last_text(item)
    state = "new" if last is None else "changed"
    return TrustItem(item.name, state, item.digest, trust.difference(item, last))
