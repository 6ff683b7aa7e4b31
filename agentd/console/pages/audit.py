"""Audit: the log, filtered by the address. For administrators, and for owners their projects'."""

import json
from datetime import UTC
from functools import partial

from starlette.responses import Response

from agentd.console.visits import Pages, Visit, address_with
from agentd.errors import Invalid
from agentd.protocol.audit import AuditRecord
from agentd.protocol.times import Period, parse_period

PAGE = 50
FILTERS = ("person", "project", "action", "session", "since", "until")

_NOT_IN_SUMMARY = ("project_id", "by_token", "withheld", "unrecorded", "view", "terms")
_MAX_SUMMARY = 200

pages = Pages()


@pages.get("/audit")
def audit(visit: Visit) -> Response:
    me, admin = visit.status.person, visit.status.admin
    projects = [each.name for each in visit.client.projects.all() if admin or each.owner == me]
    filters = {name: visit.query.get(name, "").strip() for name in FILTERS}
    if projects and not admin:
        filters["project"] = filters["project"] or projects[0]
    records, error = [], None
    if admin or filters["project"]:
        try:
            records = _newest_first(visit, filters)
        except Invalid as refusal:
            error = refusal
    return visit.page(
        "audit/audit.html",
        records=records[:PAGE],
        has_older=len(records) > PAGE,
        is_newest=not visit.query.get("before"),
        error=error,
        filters=filters,
        projects=projects,
        people=[each.name for each in visit.client.people.all()],
        here=partial(address_with, visit.path, filters),
        summary=_summary,
        as_text=_as_text,
    )


@pages.post("/audit/verify")
def verify(visit: Visit) -> Response:
    return visit.page("audit/verdict.html", verdict=visit.client.audit.verify())


def _newest_first(visit: Visit, filters: dict[str, str]) -> list[AuditRecord]:
    """A page of them, and one more if there are older ones."""
    since, until = _period(filters["since"]), _period(filters["until"])
    if since and until and since.start >= until.end:
        raise Invalid("bad_range", "the range ends before it begins", "swap From and To")
    try:
        before = int(given) if (given := visit.query.get("before")) else None
    except ValueError:
        cause = "the address does not name a record"
        raise Invalid("bad_range", cause, "filter again to see the newest") from None
    return visit.client.audit.records(
        person=filters["person"] or None,
        project=filters["project"] or None,
        action=filters["action"] or None,
        session=filters["session"] or None,
        since=since.start if since else None,
        until=until.end if until else None,
        before=before,
        limit=PAGE + 1,
    )[::-1]


def _period(text: str) -> Period | None:
    """In UTC, so that an address means the same to all who open it."""
    try:
        return parse_period(text, UTC) if text else None
    except ValueError as error:
        cause, _, remedy = str(error).rpartition("; ")
        raise Invalid("bad_range", cause, remedy) from None


def _summary(record: AuditRecord) -> str:
    """The project is left out, as the page shows it apart."""
    left_out: tuple[object, ...] = None, "", [], {}, record.details.get("project")
    return " · ".join(
        f"{name} {_as_text(value)}"
        for name, value in record.details.items()
        if name not in _NOT_IN_SUMMARY and value not in left_out
    )[:_MAX_SUMMARY]


def _as_text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
