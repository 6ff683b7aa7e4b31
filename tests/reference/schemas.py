"""A database as each released version left it, for every later version to open."""

import sqlite3
from contextlib import closing

from agentd.protocol.people import ChangePerson
from agentd.store import database
from tests.reference import RELEASED


def fixtures():
    return sorted(RELEASED.glob("schema-*.sql"))


def current_fixture():
    return RELEASED / f"schema-{max(database.migrations()):04}.sql"


def record(daemon):
    """Put a daemon to some use, and dump what it has stored."""
    client = daemon.client()
    for person in client.people.all():
        client.people.change(person.name, ChangePerson(git_email=f"{person.name}@example.org"))
    project = daemon.add_project(
        "alice", {"prompt": "Be brief."}, editors=["bob"], readers=["carol"]
    )
    daemon.ctl("project", "set", project.name, "--prompt-file", project.path / "prompt")
    daemon.env["PATH"] = "/usr/bin:/bin"
    daemon.sh("bob", project, "exit 3", "-n", "failed", check=False)
    daemon.ctl("stop", daemon.run("alice", project, "sleep", "600", options=("-n", "stopped")))

    with closing(sqlite3.connect(daemon.state / database.FILE_NAME)) as state:
        (version,) = state.execute("PRAGMA user_version").fetchone()
        dump = "\n".join([*state.iterdump(), f"PRAGMA user_version = {version};\n"])
    return dump.replace(str(daemon.base), "/srv/example")


def shape(path):
    """The tables and indexes, however they came to be."""
    with closing(sqlite3.connect(path)) as state:
        return sorted(state.execute("SELECT type, name, coalesce(sql, '') FROM sqlite_master"))
