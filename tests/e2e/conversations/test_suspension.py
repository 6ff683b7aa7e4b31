"""Suspending a person ends all that they have open, and loses nothing. Removing an owner."""

import itertools
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from agentd.errors import AgentdError
from agentd.protocol.defaults import Defaults
from agentd.protocol.people import AddPerson, ChangePerson
from agentd.protocol.sessions import StartSession
from agentd.store.database import FILE_NAME
from tests.rig.daemon import LOGINS, TIMEOUT, eventually, give, unique
from tests.rig.gated import sh
from tests.rig.probes import called_by, refusal_of
from tests.rig.scripted import Talk, add_scripted_agent
from tests.rig.viewer import Viewer

_logins = itertools.count(42100)


@dataclass(frozen=True)
class Owner:
    name: str
    login: int
    project: object


def add_owner(daemon, *, admin=False):
    """A new person, with a project that bob edits."""
    name, login = unique("dana"), next(_logins)
    daemon.client().people.add(AddPerson(name, str(login), admin))
    path = give(daemon.folder(files={"file": "old\n"}), login)
    return Owner(name, login, daemon.add_project(name, path=path, editors=["bob"]))


def start(daemon, person, project, script="exec sleep 600", **options):
    request = StartSession(project.name, argv=("sh", "-c", script), **options)
    return daemon.client(person).sessions.start(request).id


def query(daemon, wrapper, statement):
    """The first column, from a database that is in the wrapper's mount namespace."""
    script = "import sqlite3, sys\nwith sqlite3.connect(sys.argv[1]) as database:\n"
    script += "    print(*(row[0] for row in database.execute(sys.argv[2])))"
    argv = [*wrapper, sys.executable, "-Ic", script, daemon.state / FILE_NAME, statement]
    return subprocess.check_output(argv, text=True).split()


def helper_uids(daemon):
    """A person's tmux server and relay are among its helpers."""
    pids = Path(daemon.client().daemon.status().cgroup, "helpers/cgroup.procs").read_text().split()
    found = subprocess.run(["ps", "-o", "uid=", *pids], capture_output=True)
    return set(map(int, found.stdout.split()))


def test_all_that_a_suspended_person_has_open_ends_and_all_that_they_had_comes_back(daemon):
    dana, root = add_owner(daemon), daemon.client()
    script = "echo kept >~/notes; echo new >file; echo ready; exec sleep 600"
    session, bobs = (
        start(daemon, dana.name, dana.project, script),
        start(daemon, "bob", dana.project),
    )
    talk = Talk(daemon, dana.project, dana.name)
    running, queued = talk.send("py: say('in'); wait_for('never')"), talk.send("queued")
    talk.until(running, lambda event: event.type == "text")
    events = called_by(dana.login, root.daemon.events)
    transcript = talk.calls.events(talk.id)
    next(transcript)
    slot = root.people.get(dana.name).uid
    assert slot in helper_uids(daemon)

    with (
        ThreadPoolExecutor() as pool,
        Viewer(daemon.command("attach", session, uid=dana.login), daemon.env) as viewer,
    ):
        waiting = pool.submit(refusal_of, daemon.client(dana.name).sessions.wait, bobs)
        viewer.expect("ready")
        assert f"person unsuspend {dana.name}" in daemon.ctl("person", "suspend", dana.name).stdout
        assert root.sessions.get(session).ended_by == "person_suspended"
        assert [each.id for each in root.sessions.all()] == [bobs]
        assert viewer.finish() == 1 and f"{dana.name} is suspended".encode() in viewer.seen
        assert waiting.result(TIMEOUT).code == "suspended"

    assert "session.exited" not in [event.type for event in events]
    assert refusal_of(list, transcript).code == "suspended"
    for turn in (running, queued):
        assert "person_suspended" in list(root.conversations.follow(turn))[-1].cause
    assert refusal_of(root.conversations.send, talk.id, "wake up").code == "suspended"
    assert f"person unsuspend {dana.name}" in daemon.refused("ps", uid=dana.login)
    assert refusal_of(start, daemon, dana.name, dana.project).code == "suspended"
    eventually(lambda: slot not in helper_uids(daemon))
    rows = [line.split() for line in daemon.ctl("person", "list").stdout.splitlines()]
    assert [row[0] for row in rows if row[-1] == "yes"] == [dana.name]

    daemon.ctl("person", "unsuspend", dana.name)

    assert talk.reply("py: say(len(history))") == "1"
    assert sh(daemon, dana.name, dana.project, "cat ~/notes").stdout == "kept\n"
    assert "+new" in daemon.ctl("diff", session, uid=dana.login).stdout


def test_no_start_that_was_under_way_outlasts_a_suspension(daemon):
    dana, root = add_owner(daemon), daemon.client()

    def start_until_refused():
        while True:
            try:
                start(daemon, dana.name, dana.project)
            except AgentdError as error:
                return error.code

    with ThreadPoolExecutor() as pool:
        starters = [pool.submit(start_until_refused) for _ in range(4)]
        eventually(root.sessions.all)
        root.people.suspend(dana.name)
        assert root.sessions.all() == []
        assert {each.result(TIMEOUT) for each in starters} <= {"suspended", "session_ended"}
    assert root.sessions.all() == []
    root.people.unsuspend(dana.name)


def test_colleagues_work_on_in_a_suspended_owners_project_with_its_defaults(daemon):
    dana, root = add_owner(daemon), daemon.client()
    git = "git -c user.name=a -c user.email=a@example.org"
    setup = f"git init -q && echo ours >AGENTS.md && git add . && {git} commit -qm first"
    subprocess.run(
        setup, shell=True, cwd=dana.project.path, env=daemon.env, check=True, user=dana.login
    )
    daemon.client(dana.name).projects.set_defaults(dana.project.name, Defaults(tmp_size=2**23))
    daemon.ctl("project", "set", dana.project.name, "--prompt-file", dana.project.path / "file")
    root.people.suspend(dana.name)

    script = "df -k --output=size /tmp; cat AGENTS.md; git status -s; echo done; exec sleep 600"
    shown = daemon.screen_with(start(daemon, "bob", dana.project, script), "done")

    assert "8192" in shown and "old" in shown.split() and "M AGENTS.md" not in shown
    assert "git could not be asked" not in daemon.log.read_text()
    root.people.unsuspend(dana.name)


def test_a_suspended_administrator_loses_what_they_opened_as_other_people(daemon, project):
    dana, root = add_owner(daemon, admin=True), daemon.client()
    alices = start(daemon, "alice", project, "echo ready; exec sleep 600")
    argv = ("--", "sh", "-c", "echo ready; exec sleep 600")
    commands = [
        daemon.command("attach", alices, uid=dana.login),
        daemon.command("shell", alices, *argv, person="alice", uid=dana.login),
    ]
    piped = [
        subprocess.Popen(
            daemon.command(*arguments, *argv, person="alice", uid=dana.login),
            env=daemon.env,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
        )
        for arguments in (("shell", alices), ("exec", "-p", project.name))
    ]
    with Viewer(commands[0], daemon.env) as attached, Viewer(commands[1], daemon.env) as shell:
        for viewer in (attached, shell):
            viewer.expect("ready")
        assert [each.stdout.readline() for each in piped] == [b"ready\n"] * 2

        root.people.suspend(dana.name)

        assert attached.finish() and shell.finish()
    for each in piped:
        each.communicate(timeout=TIMEOUT)
        assert each.returncode
    assert [(each.id, each.state) for each in root.sessions.all()] == [(alices, "running")]
    for call in (daemon.client("alice").sessions.all, lambda: root.people.unsuspend(dana.name)):
        assert refusal_of(called_by, dana.login, call).code == "suspended"
    root.people.unsuspend(dana.name)


def test_only_an_administrator_suspends_and_nobody_locks_the_last_way_in(daemon):
    dana, root = add_owner(daemon, admin=True), daemon.client()
    assert refusal_of(daemon.client("alice").people.suspend, "bob").code == "not_admin"
    assert refusal_of(daemon.client(dana.name).people.suspend, dana.name).code == "last_way_in"

    root.people.suspend(dana.name)
    root.people.change(dana.name, ChangePerson(login="0"))
    assert root.daemon.status().person is None
    root.people.unsuspend(dana.name)
    assert root.daemon.status().person == dana.name
    assert refusal_of(root.people.suspend, dana.name).code == "last_way_in"
    root.people.change(dana.name, ChangePerson(login=""))


def test_a_suspension_takes_hold_on_a_full_disk_and_after_a_crash_and_nothing_expires(make_daemon):
    daemon = add_scripted_agent(make_daemon())
    daemon.state.mkdir()
    holder = subprocess.Popen(
        [
            "unshare",
            "-m",
            "sh",
            "-c",
            'mount -t tmpfs -o size=32m state "$0" && echo && cat',
            daemon.state,
        ],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
    )
    with holder:
        holder.stdout.readline()
        inside = ("nsenter", "-m", "-t", str(holder.pid))
        state = Path(f"/proc/{holder.pid}/root{daemon.state}")
        root = daemon.start(*inside).add_people().client()
        project = daemon.add_project(editors=["bob", "carol"])
        talks = {person: Talk(daemon, project, person) for person in ("alice", "carol")}
        sessions = {person: start(daemon, person, project) for person in LOGINS}
        for talk in talks.values():
            talk.reply("hello")
        subprocess.run(["dd", "if=/dev/zero", f"of={state}/filler", "bs=4k"], capture_output=True)
        assert refusal_of(start, daemon, "bob", project).code == "disk_full"

        assert root.people.suspend("alice").suspended

        assert "alice" not in {each.person for each in root.sessions.all()}
        (state / "filler").unlink()
        root.sessions.stop(sessions["carol"])
        talks["carol"].calls.sleep(talks["carol"].id)
        daemon.kill()
        # As if it had died just after storing bob's.
        query(daemon, inside, "UPDATE people SET suspended = 1 WHERE name = 'bob'")
        with daemon.config.open("a") as settings:
            settings.writelines(
                f"[{each}]\nkeep = 0.01\n" for each in ("sessions", "conversations", "checkpoints")
            )
        daemon.start(*inside)

        assert refusal_of(daemon.client("alice").sessions.all).code == "suspended"
        assert root.sessions.get(sessions["bob"]).ended_by == "person_suspended"
        eventually(lambda: [each.person for each in root.conversations.all()] == ["alice"])
        assert refusal_of(root.sessions.get, sessions["carol"]).code == "no_such_session"
        stores = "SELECT DISTINCT name FROM checkpoints JOIN people ON uid = person ORDER BY name"
        eventually(lambda: query(daemon, inside, stores) == ["alice", "bob"])
        assert root.conversations.transcript(talks["alice"].id)[0].text == "hello"
        assert root.sessions.get(sessions["alice"]).state == "exited"
        daemon.close()


def test_removing_an_owner_hands_over_their_projects_and_says_how_to_hand_over_the_files(daemon):
    dana, root = add_owner(daemon), daemon.client()
    second = daemon.add_project(dana.name, path=daemon.folder("bob"))
    bobs, away = start(daemon, "bob", dana.project), add_owner(daemon)
    root.people.suspend(away.name)

    assert "--transfer-to PERSON" in daemon.refused("person", "remove", dana.name)
    for heir, code in (
        (dana.name, "bad_transfer"),
        (away.name, "bad_transfer"),
        ("x", "no_such_person"),
    ):
        assert refusal_of(root.people.remove, dana.name, transfer_to=heir).code == code
    root.people.unsuspend(away.name)
    with Viewer(daemon.command("person", "remove", dana.name), daemon.env, size=(24, 500)) as asked:
        asked.expect(f"still owns {min(dana.project.name, second.name)}")
        asked.type("nobody\n")
        asked.expect("choose one of: alice, bob")
        assert root.projects.get(second.name).owner == dana.name
        asked.type("bob\n")
        assert asked.finish() == 0

    said = asked.seen.decode().splitlines()
    assert {root.projects.get(each.name).owner for each in (dana.project, second)} == {"bob"}
    assert root.sessions.get(bobs).state == "running"
    assert any(
        f"{second.path} belong to uid {LOGINS['bob']}, which is bob's" in line for line in said
    )
    assert any(f"{dana.project.path} belong to uid {dana.login}, so" in line for line in said)
    root.sessions.stop(bobs, grace=0)
    commands = "\n".join(line for line in said if line.startswith("  "))
    subprocess.run(["sh", "-ec", commands], env=daemon.env, check=True, capture_output=True)
    assert sh(daemon, "bob", dana.project, "echo more >>file; touch new").stderr == ""
    assert {each.stat().st_uid for each in dana.project.path.iterdir()} == {LOGINS["bob"]}
