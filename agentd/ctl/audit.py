"""`agentctl audit`."""

import json
from contextlib import suppress
from datetime import datetime
from functools import partial
from typing import Any

import click

from agentd.client import Client
from agentd.client.audit import AuditCalls
from agentd.ctl import output
from agentd.ctl.options import Parsed
from agentd.errors import Conflict, NotFound
from agentd.protocol.audit import DEFAULT_LIMIT, AuditVerdict
from agentd.protocol.text import one_line
from agentd.protocol.times import FORMS, Period, parse_period

_ONLY_IN_JSON = ("view", "variables", "terms", "uid", "cwd", "unrecorded", "project_id")
_PERIOD = Parsed("when", partial(parse_period, zone=None))

_as_json = json.JSONEncoder(ensure_ascii=False).encode


@click.command()
@click.option("--person", metavar="NAME", help="Only what was done by or as this person.")
@click.option(
    "--session", metavar="SESSION", help="Only what concerns this session or conversation."
)
@click.option("--action", metavar="START", help="Only actions with this prefix.")
@click.option("-p", "--project", metavar="NAME", help="Only what concerns this project.")
@click.option("--since", type=_PERIOD, help=f"From this day or time, in your time zone: {FORMS}.")
@click.option("--until", type=_PERIOD, help="Up to and including this day or time.")
@click.option("--before", type=int, metavar="NUMBER", help="Only records older than this one.")
@click.option(
    "-n", "--limit", type=int, metavar="N", help="The latest N. By default 100, or all of a range."
)
@click.option("--verify", is_flag=True, help="Check that nothing was edited, removed or cut off.")
@click.option("--expect", metavar="HEAD", help="Also verify the head that an earlier check gave.")
@output.json_option
@click.pass_obj
def audit(
    client: Client,
    /,
    since: Period | None,
    until: Period | None,
    verify: bool,
    expect: str | None,
    as_json: bool,
    **wanted: Any,
) -> None:
    """Read the audit log, or check it.

    For administrators. A project's owner may read what happened in it.

    \b
    Examples:
      agentctl audit --project shop --since tuesday --until tuesday
      agentctl audit --person alice --action network
      agentctl audit --verify
    """
    calls = AuditCalls(client.connection)
    if verify or expect:
        _report(calls.verify(expect), as_json=as_json)
        return
    if wanted["session"]:
        wanted["session"] = _id_of(client, wanted["session"])
    is_range = bool(since or until)
    if is_capped := not is_range and wanted["limit"] is None:
        wanted["limit"] = DEFAULT_LIMIT + 1
    records = calls.plain(since.start if since else None, until.end if until else None, **wanted)
    if wanted["project"] is not None and not records:
        client.projects.get(wanted["project"])  # a mistyped name must not look like a quiet day
    if wanted["person"] is not None and not records:
        try:
            client.people.get(wanted["person"])
        except NotFound as error:  # not a failure, since they may have been removed
            output.tell(error.cause)
    if has_more := is_capped and len(records) > DEFAULT_LIMIT:
        del records[0]
    if as_json:  # a record to a line: indenting is ten times slower
        print("[" + ",\n ".join(map(json.dumps, records)) + "]")
    else:
        for record in records:
            print(one_line(_line(record, local=is_range)))
    if has_more:
        output.tell(f"these are the latest {DEFAULT_LIMIT}; for more, use --since or -n")


def _id_of(client: Client, name: str) -> str:
    with suppress(NotFound):
        return client.conversations.get(name).id
    with suppress(NotFound):
        return client.sessions.get(name).id
    return name  # what has been pruned can still be found in the log by its id


def _line(record: dict[str, Any], *, local: bool) -> str:
    """With `local`, its time is in the zone that the range was given in."""
    time = f"{record['time'][:19]}Z"
    if local:
        time = datetime.fromisoformat(time).astimezone().isoformat().replace("+00:00", "Z")
    who = " as ".join(filter(None, (record["actor"], record["acting_as"])))
    details = " ".join(
        f"{name}={_as_json(value)}"
        for name, value in record["details"].items()
        if name not in _ONLY_IN_JSON and value not in (None, [], {})
    )
    return f"{record['number']}  {time}  {who}  {record['action']}  {details}"


def _report(verdict: AuditVerdict, *, as_json: bool) -> None:
    if as_json:
        output.print_json(verdict)
    elif verdict.intact:
        print(f"{verdict.records} records, intact\nhead {verdict.head}")
    else:
        print("\n".join(map(one_line, verdict.problems)))
    if not verdict.intact:
        remedy = "compare it with a backup, and find out who can write the state folder"
        raise Conflict("audit_damaged", "the audit log is not as it was written", remedy)
