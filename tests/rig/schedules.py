"""Adding schedules, bringing their time forward, and signing deliveries."""

import base64
import hmac
import sqlite3
import time
from contextlib import closing

from agentd.protocol.jobs import SubmitJobs
from agentd.protocol.schedules import AddSchedule
from agentd.store.database import FILE_NAME
from tests.rig.daemon import unique
from tests.rig.jobs import command

YEARLY = f"0 0 1 {(time.gmtime().tm_mon + 5) % 12 + 1} *"
"""Half a year from now."""


def add(client, *projects, spec=None, name=None, cron=YEARLY):
    jobs = SubmitJobs(spec or command("true"), tuple(project.name for project in projects))
    return client.schedules.add(AddSchedule(name or unique("schedule"), jobs, cron))


def come_due(daemon, *schedules):
    """Move their next time to a moment from now, and return it."""
    due = time.time() + 0.3
    with closing(sqlite3.connect(daemon.state / FILE_NAME)) as database, database:
        rows = [(due, each.id) for each in schedules]
        database.executemany("UPDATE schedules SET due = ? WHERE id = ?", rows)
    # Adding a schedule makes the daemon look at the table again.
    alice = daemon.client("alice")
    alice.schedules.remove(add(alice, daemon.add_project("alice")).id)
    return due


def standard(secret, payload, its_id=None, at=None):
    its_id, at = its_id or unique("message"), int(at or time.time())
    key = base64.b64decode(secret.removeprefix("whsec_"))
    digest = hmac.digest(key, f"{its_id}.{at}.".encode() + payload, "sha256")
    signature = f"v1,{base64.b64encode(digest).decode()}"
    return {"webhook-id": its_id, "webhook-timestamp": str(at), "webhook-signature": signature}


def github(secret, payload):
    digest = hmac.digest(secret.encode(), payload, "sha256")
    return {"x-hub-signature-256": f"sha256={digest.hex()}"}
