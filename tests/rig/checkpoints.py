"""Sessions that have checkpoints, and ways to look at what they changed."""

import json
import os
import pty
import sqlite3
import stat
import subprocess
import time
from contextlib import closing, suppress

from agentd.protocol.history import AskDiff
from agentd.protocol.sessions import StartSession

AUTHOR = {f"GIT_{who}_{what}": "a" for who in ("AUTHOR", "COMMITTER") for what in ("NAME", "EMAIL")}


def state_of(folder, skip=(".git",)):
    """Every name beneath a folder, with its mode, its owner and its bytes or target."""
    state = {}
    for path in folder.rglob("*"):
        name = path.relative_to(folder)
        if set(skip).isdisjoint(name.parts):
            info = path.lstat()
            content = path.read_bytes() if stat.S_ISREG(info.st_mode) else None
            target = os.readlink(path) if path.is_symlink() else None
            state[str(name)] = oct(info.st_mode), info.st_uid, content, target
    return state


def work(team, person, project, script, **options):
    """A session with checkpoints, run to its end. Returns its id."""
    argv = "bash", "-ec", script
    request = StartSession(project.name, argv=argv, env=AUTHOR, checkpoint=True, **options)
    result = team.client(person).sessions.run(request)
    assert result.session.exit_code == 0, result
    return result.session.id


def begin(team, person, project, script, **options):
    """A terminal session that runs the script and then stays. Returns its id."""
    argv = "sh", "-ec", f"{script}; echo DONE; exec sh"
    request = StartSession(project.name, argv=argv, env=AUTHOR, **options)
    session = team.client(person).sessions.start(request).id
    team.screen_with(session, "DONE")
    time.sleep(0.025)  # a change within a clock tick of the next start could be either session's
    return session


def changes(team, session):
    found = team.client().history.diff(session, AskDiff(patch=False)).changes
    return {change.path: change.action for change in found}


def overlap_with_copies(daemon, session, other, count):
    """Record that many more sessions like `other`, as if each had run while `session` did."""
    with closing(sqlite3.connect(daemon.state / "agentd.db", timeout=60)) as database, database:
        query = "SELECT * FROM sessions WHERE id = ?"
        _, _, _, started_at, ended_at, _ = database.execute(query, (session,)).fetchone()
        _, name, uid, _, _, text = database.execute(query, (other,)).fetchone()
        times = {"started_at": started_at, "ended_at": ended_at}
        records = (json.loads(text) | times | {"id": os.urandom(6).hex()} for _ in range(count))
        rows = ((each["id"], name, uid, *times.values(), json.dumps(each)) for each in records)
        database.executemany("INSERT INTO sessions VALUES (?, ?, ?, ?, ?, ?)", rows)


def on_terminal(team, *arguments, **options):
    """All that an agentctl command writes to a terminal."""
    master, terminal = pty.openpty()
    streams = {"stdin": subprocess.DEVNULL, "stdout": terminal, "stderr": terminal}
    environment = team.env | {"NO_COLOR": "1", "TERM": "dumb"} | options.pop("env", {})
    with subprocess.Popen(team.command(*arguments, **options), env=environment, **streams):
        os.close(terminal)
        written = b""
        with open(master, "rb", buffering=0) as screen, suppress(OSError):
            while data := screen.read(2**16):
                written += data
    return written.decode()
