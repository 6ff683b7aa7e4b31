"""A session from before there were tokens is closed to them if it got something of the host."""

import json
import sqlite3
from contextlib import closing

import pytest

from agentd.sessions import host_access
from agentd.sessions.records import Records
from agentd.store.database import open_database
from tests.reference import RELEASED

GRANT = {"name": "notes", "path": "/srv/notes", "target": "/agent/grants/notes", "write": False}
FORWARD = {"direction": "to_host", "port": 5432, "listen": 5432}


def allowed(rule, source="request"):
    return {"network": {"mode": "allowlist", "sources": {rule: source}}}


@pytest.mark.parametrize(
    ("notes", "defaults", "is_closed"),
    [
        ({}, {}, False),
        (allowed("example.org"), {}, False),
        (allowed("127.0.0.1:5432", "settings"), {}, False),
        (allowed("127.0.0.1:5432"), {}, True),
        (allowed("[::1]:5432"), {}, True),
        ({"grants": [GRANT]}, {}, True),
        ({"grants": []}, {}, True),  # a process may still have the revoked folder open
        ({"added_forwards": [FORWARD]}, {}, True),
        ({}, {"read": ["/srv/notes"]}, True),
    ],
)
def test_the_upgrade_notes_what_a_session_got(tmp_path, notes, defaults, is_closed):
    with closing(sqlite3.connect(tmp_path / "db")) as released, released:
        released.executescript((RELEASED / "schema-0011.sql").read_text())
        its_id, text = released.execute("SELECT id, record FROM sessions").fetchone()
        record = json.loads(text)
        record |= {"asked": record["request"], "request": record["request"] | defaults}
        record["notes"] |= notes
        released.execute(
            "UPDATE sessions SET record = ? WHERE id = ?", (json.dumps(record), its_id)
        )

    with closing(open_database(tmp_path / "db")) as database:
        assert bool(host_access.refusal(Records(database, tmp_path).get(its_id))) is is_closed
