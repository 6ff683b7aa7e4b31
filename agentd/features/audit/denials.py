"""What the gateway refused: kept, announced, audited, and told to the person at the end."""

import shlex

from agentd.features.audit.recorder import AuditRecorder
from agentd.features.network.egress import Egress
from agentd.gateway.messages import Total, Tried
from agentd.gateway.rules import is_within
from agentd.people.callers import Caller
from agentd.protocol.hosts import Rule
from agentd.protocol.network import Denial
from agentd.sessions.events import Events
from agentd.sessions.hooks import SessionHooks
from agentd.sessions.records import Note, Record, Records
from agentd.sessions.registry import Sessions
from agentd.sessions.session import Session

_MAX_TOLD = 10
_DISMISSED = Note("dismissed_hosts", list[str])


class Denials(SessionHooks):
    def __init__(
        self,
        network: Egress,
        audit: AuditRecorder,
        events: Events,
        sessions: Sessions,
        records: Records,
    ) -> None:
        self._network = network
        self._gateway = network.gateway
        self._host_store = network.host_store
        self._audit = audit
        self._events = events
        self._sessions = sessions
        self._records = records
        self._gateway.listeners.append(self._heard)

    async def listed(self, caller: Caller, session: Session | None) -> list[Denial]:
        await self._gateway.client.settle()
        if session:
            return self._host_store.denials(session=session.id)
        return self._host_store.denials(
            uid=None if caller.admin else caller.uid, projects=caller.projects
        )

    async def undecided(self, caller: Caller) -> list[Denial]:
        """Those of the caller's own live sessions that are neither allowed by now nor dismissed."""
        await self._gateway.client.settle()
        refused = self._host_store.denials(
            uid=caller.require_person().uid, projects=caller.projects
        )
        found: list[Denial] = []
        for its_id in dict.fromkeys(denial.session for denial in refused):
            if session := self._sessions.live.get(its_id):
                dismissed = set(_DISMISSED.get(session.record) or ())
                found += (
                    each for each in self._still_refused(session) if each.host not in dismissed
                )
        return found

    def dismiss(self, session: Session) -> None:
        session.require_live()
        _DISMISSED.set(session.record, [each.host for each in self._still_refused(session)])
        self._records.save(session.record)
        session.publish("network.dismissed")

    async def ended(self, session: Session) -> None:
        record = session.record
        denials = self._still_refused(session)
        if not denials:
            return
        hosts = ", ".join(dict.fromkeys(denial.host for denial in denials[:_MAX_TOLD]))
        if len(denials) > _MAX_TOLD:
            hosts += f" and more (see `agentctl denials {session.id}`)"
        wanted = dict.fromkeys(denial.allow for denial in denials[:_MAX_TOLD])
        command = shlex.join(["agentctl", "allow", "-p", record.project, *wanted])
        notices = [f"it was refused {hosts}", f"to allow that from now on: {command}"]
        if any(":" not in rule for rule in wanted):  # a look-up, which does not tell the port
            notices.append("a name alone allows ports 80 and 443; for another, write NAME:PORT")
        record.notices += [notice for notice in notices if notice not in record.notices]

    def _still_refused(self, session: Session) -> list[Denial]:
        denials = self._host_store.denials(session=session.id)
        if not denials:
            return []
        allowed = [Rule.parse(entry.host) for entry in self._network.hosts_of(session)]
        return [denial for denial in denials if not is_within(Rule.parse(denial.allow), allowed)]

    def _heard(self, record: Record, run: str, total: Total) -> None:
        if not isinstance(total, Tried):
            return
        is_news = not self._host_store.has_tried(total)
        self._host_store.enter(run, total)
        if not is_news:
            return
        if not total.verdict.is_refusal:
            self._audit.note(f"network.{total.verdict}", record, host=total.destination)
            return
        facts = {"host": total.destination, "reason": total.verdict.value, "allow": total.wanted}
        self._audit.note("network.denied", record, **facts)
        self._events.publish(
            "network.denied",
            person=record.person,
            slot=record.uid,
            project=record.project,
            session=record.id,
            **facts,
        )
