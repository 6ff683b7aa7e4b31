"""Sessions in the audit log: each start with its plan, each end, and what happens between."""

import sys
from collections import Counter, defaultdict
from collections.abc import AsyncIterable, AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from datetime import timedelta
from itertools import islice

import anyio
import structlog

from agentd.confine.plan import Bind, Guard, Mask, Plan
from agentd.errors import Invalid, TooMany, Unavailable
from agentd.features.audit.quota import AuditQuota
from agentd.features.audit.search import Query
from agentd.features.secrets.service import Secrets
from agentd.protocol.audit import AuditVerdict
from agentd.sessions.hooks import SessionHooks
from agentd.sessions.links import CONVERSATION
from agentd.sessions.records import Record
from agentd.sessions.session import Session
from agentd.sessions.start import SandboxSpec, StartContext
from agentd.settings import Config
from agentd.store.audit import AuditLog, Mark, as_json

log = structlog.get_logger()

# A record's size in characters. Each detail gets MIN_ROOM even when the others have used it up.
ROOM = 16_000
MIN_ROOM = 200
MAX_DETAILS = 50
MAX_NESTING = 100
MAX_PROBLEMS = 100


class AuditRecorder(SessionHooks):
    def __init__(self, config: Config, secrets: Secrets) -> None:
        settings = config.settings
        keep = timedelta(seconds=settings.audit.keep)
        self._log = AuditLog(settings.state_dir / "audit", settings.audit.size, keep)
        self._secrets = secrets
        self.quota = AuditQuota(settings.audit.size)
        self._report_quota = AuditQuota(settings.audit.size)
        self._dropped: Counter[str] = Counter()
        self._searching: defaultdict[str, anyio.Lock] = defaultdict(anyio.Lock)

    def require(
        self, action: str, actor: str, acting_as: str | None, details: Mapping[str, object]
    ) -> int:
        """Record what is about to be done, or raise so that it is not. Returns its number."""
        self.quota.charge(actor, self._log.append(action, actor, acting_as, _fitted(details)))
        return self._log.head.number

    def attempt(
        self, action: str, actor: str, acting_as: str | None, details: Mapping[str, object]
    ) -> int | None:
        """Record an action that goes ahead even if this fails. Returns its number, if any."""
        with suppress(Unavailable):
            return self.require(action, actor, acting_as, details)
        log.error("not audited", action=action, actor=actor, session=details.get("session"))
        return None

    def note(self, action: str, record: Record, **details: object) -> None:
        """Record an event of a session's, with whoever started the session as the actor."""
        self.attempt(action, record.actor, _acting_as(record), _about(record) | details)

    def note_reported(self, action: str, record: Record, **details: object) -> None:
        """Record what a session says of itself, where nothing can be refused to slow it down.

        These records have a quota of their own, so a flood does not stop the person's requests.
        """
        try:
            self._report_quota.require(record.actor)
            self.note_dropped(record)
            fitted = _fitted(_about(record) | {"reported_by": "session"} | details)
            size = self._log.append(action, record.actor, _acting_as(record), fitted)
            self._report_quota.charge(record.actor, size)
        except (TooMany, Unavailable):
            self._dropped[record.id] += 1

    def note_dropped(self, record: Record) -> None:
        """Record how many of a session's reports were left out since the last that was not."""
        if count := self._dropped[record.id]:
            details = _about(record) | {"count": count}
            with suppress(Unavailable):
                size = self._log.append(
                    "agent.unrecorded", record.actor, _acting_as(record), details
                )
                self._report_quota.charge(record.actor, size)
                del self._dropped[record.id]

    def require_start(
        self, ctx: StartContext, spec: SandboxSpec, plan: Plan, timeout: float | None
    ) -> None:
        """Record the plan that the launcher is about to get, or refuse the start."""
        assert ctx.live
        record = ctx.live.session.record
        view: dict[str, list[str]] = {}
        for step in plan.steps:
            if isinstance(step, Bind) and not step.target.startswith("/etc/"):
                view.setdefault(step.access, []).append(step.source.path)
            elif isinstance(step, Guard | Mask):
                view.setdefault("guard" if isinstance(step, Guard) else "hide", []).append(
                    step.target
                )
        limits = {name: value for name, value in vars(plan.limits).items() if value}
        details = {
            "agent": ctx.request.agent,
            "uid": plan.user.uid,
            "argv": self._secrets.redacted(ctx.caller, ctx.live.session, plan.argv),
            "cwd": plan.cwd,
            "variables": sorted(plan.environment),
            "view": view,
            "limits": limits | ({"timeout": timeout} if timeout else {}),
            "terms": spec.policy_notes,
        }
        self.require("session.started", record.actor, _acting_as(record), _about(record) | details)

    async def ended(self, session: Session) -> None:
        record = session.record
        if not session.failed_to_start:
            ending = {"exit_code": record.exit_code, "ended_by": record.ended_by}
            self.note("session.exited", record, **ending, limits_hit=record.limits_hit)

    @asynccontextmanager
    async def search(self, actor: str, query: Query) -> AsyncIterator[AsyncIterable[bytes]]:
        """The records that match, as a JSON array in pieces. An actor's searches take turns."""
        argv = sys.executable, "-P", "-m", Query.__module__
        async with self._searching[actor], await anyio.open_process(argv, stderr=None) as child:
            assert child.stdin and child.stdout
            await child.stdin.send(f"{as_json((self._log.files(), vars(query)))}\n".encode())
            yield child.stdout

    async def verify(self, expect: str | None) -> AuditVerdict:
        try:
            expected = None if expect is None else Mark.parse(expect)
        except ValueError:
            remedy = "give the head that an earlier `agentctl audit --verify` printed"
            raise Invalid("bad_head", f"{expect!r} is not NUMBER:HASH", remedy) from None
        found = await anyio.to_thread.run_sync(self._log.verify, self._log.head, expected)
        problems = tuple(found.problems[:MAX_PROBLEMS])
        return AuditVerdict(not problems, found.records, str(found.head), problems)


def _fitted(details: Mapping[str, object]) -> dict[str, object]:
    """Each detail whole if there is room, or else the start of its JSON."""
    if len(details) <= MAX_DETAILS and _fits(as_json(details), ROOM // 2):
        return dict(details)
    fitted: dict[str, object] = {}
    room = ROOM
    for name, value in islice(details.items(), MAX_DETAILS):
        text = as_json(value)
        most = max(min(room, ROOM // 2), MIN_ROOM)
        fitted[name[:64]] = value if _fits(text, most) else f"{text[:most]}... ({len(text)} in all)"
        room -= min(len(text), most)
    return fitted


def _fits(text: str, room: int) -> bool:
    return len(text) <= room and text.count("[") + text.count("{") <= MAX_NESTING


def _about(record: Record) -> dict[str, object]:
    about: dict[str, object] = {
        "session": record.id,
        "name": record.name,
        "project": record.project,
        "project_id": record.project_id,
    }
    if record.token:
        about["by_token"] = record.token
    its_id = CONVERSATION.get(record)
    return about | {"conversation": its_id} if its_id else about


def _acting_as(record: Record) -> str | None:
    return None if record.actor == record.person else record.person
