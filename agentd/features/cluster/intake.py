"""Which jobs this host takes, and with which rights they run."""

import json
import os
import time
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cache

from pydantic import TypeAdapter, ValidationError

from agentd import __version__
from agentd.errors import AgentdError, Forbidden, Invalid
from agentd.features.cluster import messages
from agentd.features.cluster.hosts import Hosts
from agentd.features.cluster.messages import Describe, Description, Ticket
from agentd.features.jobs.attempts import Attempts
from agentd.features.jobs.orders import Order
from agentd.features.jobs.store import JobStore
from agentd.features.jobs.submission import check_form, needs_this_host
from agentd.projects.registry import Projects
from agentd.protocol import wire
from agentd.protocol.cluster import Capacity
from agentd.protocol.jobs import Fault, SubmitJobs

_MAX_OPTIONS = 2 * 2**20
"""Well above what a request can hold."""


@dataclass(frozen=True)
class Intake:
    hosts: Hosts
    projects: Projects
    attempts: Attempts
    jobs: JobStore

    @property
    def is_draining(self) -> bool:
        return bool(self.jobs.database.execute("SELECT 1 FROM cluster_draining").fetchone())

    def set_draining(self, draining: bool) -> None:
        with self.jobs.database as database:
            database.execute("DELETE FROM cluster_draining")
            if draining:
                database.execute("INSERT INTO cluster_draining VALUES (?)", (time.time(),))

    def capacity(self) -> Capacity:
        queues = [messages.host_queue(self.hosts.own_name), messages.CLONES_QUEUE]
        queues += (messages.project_queue(project.name) for project in self.projects.all())
        return Capacity(tuple(queues), 0 if self.is_draining else self._parallel)

    def has_room(self, name: str, claiming: Iterable[str]) -> bool:
        """`claiming` has the person of each claim that has no answer yet."""
        find = self.hosts.people.find
        promised = [each.uid for each in filter(None, map(find, claiming))]
        person = find(name)  # a stranger's job needs no room to be refused
        return not self.is_draining and (not person or self.attempts.has_room(person.uid, promised))

    def refusal(self, origin: str, name: str, project: str | None) -> Fault | None:
        """Why this host runs no such job, whatever its options."""
        here = self.hosts.own_name
        if not self.hosts.may_submit(origin, name):
            cause = f"{here} has no person {name} for whom {origin} may submit jobs"
            remedy = f"add the person there, and to `people` under [cluster.hosts.{origin}]"
            return Fault("host_not_trusted", cause, remedy)
        try:
            (person := self.hosts.people.get(name)).require_active()
            if project:
                self.projects.get(project, person.uid)
        except AgentdError as error:
            return Fault(error.code, f"on {here}, {error.cause}", error.remedy)
        return None

    def admit(self, origin: str, ticket: Ticket, attempt: int, content: bytes) -> Order:
        """An order from another host runs as a token's request does: with no host account."""
        try:
            order = _orders().validate_json(content)
        except ValidationError:
            remedy = "run the same version of agentd on all hosts"
            raise Invalid("bad_order", "its order was not understood", remedy) from None
        if origin == self.hosts.own_name:
            return order
        if fault := self.refusal(origin, ticket.person, ticket.project):
            raise Forbidden(fault.code, fault.cause, fault.remedy)
        options = order.spec.session
        announced = ticket.job, attempt, ticket.project
        is_as_announced = (order.job, order.attempt, order.project) == announced
        has_one_place = bool(order.project) != bool(order.repo)
        is_sound = is_as_announced and has_one_place and _could_be_a_request(order)
        if not is_sound or self._is_anothers(order.job, origin) or needs_this_host(options):
            cause = f"{origin} has sent an order that no other host may give"
            raise Forbidden("bad_order", cause, "take that host off the list")
        repos = (order.repo,) if order.repo else ()
        check_form(SubmitJobs(order.spec, repos=repos))
        person = self.hosts.people.get(ticket.person)
        project = self.projects.get(order.project, person.uid) if order.project else None
        cwd = os.path.join(project.path, options.cwd) if project and options.cwd else None
        return replace(
            order,
            uid=person.uid,
            actor=f"{order.actor[:64]}@{origin}",
            token=f"host:{origin}",
            project_id=project.id if project else None,
            spec=replace(order.spec, session=replace(options, cwd=cwd, search_path=())),
            origin=origin,
        )

    async def describe(self, host: str, question: Describe) -> Description:
        usable = (p for p in question.projects if not self.refusal(host, question.person, p))
        return Description(
            time=time.time(),
            version=__version__,
            draining=self.is_draining,
            running=len(self.attempts.journal.attempts),
            parallel=self._parallel,
            projects=tuple(usable),
        )

    def _is_anothers(self, job: str, origin: str) -> bool:
        orders = (attempt.order for attempt in self.attempts.journal.attempts.values())
        return bool(self.jobs.get(job)) or any(o.job == job and o.origin != origin for o in orders)

    @property
    def _parallel(self) -> int:
        return self.hosts.config.settings.jobs.parallel


def _could_be_a_request(order: Order) -> bool:
    """The API lets no NUL in, at which the kernel would end a path that we have checked whole."""
    options = replace(order, spec=replace(order.spec, text=None, input=None))
    text = json.dumps(wire.encode(options), ensure_ascii=False, separators=(",", ":"))
    return len(text) <= _MAX_OPTIONS and r"\u0000" not in text.replace(r"\\", "")


@cache
def _orders() -> TypeAdapter[Order]:
    return TypeAdapter(Order)
