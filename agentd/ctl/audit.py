"""`agentctl audit`."""

import json
from contextlib import suppress
from typing import Any

import click

from agentd.client import Client
from agentd.client.audit import AuditCalls
from agentd.ctl import output
from agentd.errors import Conflict, NotFound
from agentd.protocol.audit import AuditRecord, AuditVerdict
from agentd.protocol.text import one_line

_ONLY_IN_JSON = ("view", "variables", "terms", "uid", "cwd", "unrecorded")


@click.command()
@click.option("--person", metavar="NAME", help="Only what was done by or as this person.")
@click.option(
    "--session", metavar="SESSION", help="Only what concerns this session or conversation."
)
@click.option("--action", metavar="START", help="Only actions with this prefix.")
@click.option("-n", "--limit", type=int, metavar="N", help="How many records. By default, 100.")
@click.option("--verify", is_flag=True, help="Check that nothing was edited, removed or cut off.")
@click.option("--expect", metavar="HEAD", help="Also verify the head that an earlier check gave.")
@output.json_option
@click.pass_obj
def audit(
    client: Client, /, verify: bool, expect: str | None, as_json: bool, **wanted: Any
) -> None:
    """Administrators: read the audit log, or check it.

    \b
    Examples:
      agentctl audit --person alice --action network
      agentctl audit --verify
    """
    calls = AuditCalls(client.connection)
    if verify or expect:
        _report(calls.verify(expect), as_json=as_json)
        return
    if wanted["session"]:
        wanted["session"] = _id_of(client, wanted["session"])
    records = calls.records(**wanted)
    if as_json:
        output.print_json(records)
        return
    for record in records:
        print(one_line(_line(record)))


def _id_of(client: Client, name: str) -> str:
    with suppress(NotFound):
        return client.conversations.get(name).id
    with suppress(NotFound):
        return client.sessions.get(name).id
    return name  # what has been pruned can still be found in the log by its id


def _line(record: AuditRecord) -> str:
    who = f"{record.actor} as {record.acting_as}" if record.acting_as else record.actor
    details = (
        f"{name}={json.dumps(value, ensure_ascii=False)}"
        for name, value in record.details.items()
        if name not in _ONLY_IN_JSON and value not in (None, [], {})
    )
    return f"{record.number}  {record.time[:19]}Z  {who}  {record.action}  {' '.join(details)}"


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
