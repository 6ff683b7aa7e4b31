"""The daemon is root, so what matters is what it refuses to do for callers who are not."""

import json
import os
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from agentd.errors import AgentdError
from agentd.kernel.syscall import libc
from agentd.protocol.projects import AddProject
from agentd.protocol.sessions import StartSession
from tests.rig.daemon import LOGINS, STRANGER, give, unique
from tests.rig.probes import called_by, outcomes
from tests.rig.viewer import Viewer

ALICE, BOB = LOGINS["alice"], LOGINS["bob"]


def code_of(uid, call):
    with pytest.raises(AgentdError) as refusal:
        called_by(uid, call)
    return refusal.value.code


def test_a_login_is_served_as_its_person(team, project):
    result = team.ctl("exec", "-p", project.name, "--", "id", "-un", uid=BOB)
    assert result.stdout == "bob\n"


def test_someone_without_a_slot_is_turned_away(team):
    assert f"uid {STRANGER} has no slot" in team.refused("ps", uid=STRANGER)
    assert code_of(team.client().people.get("alice").uid, team.client().sessions.all) == "no_slot"


def test_root_without_a_slot_is_not_run_as_somebody(team, project):
    assert "root has no slot" in team.refused("exec", "-p", project.name, "--", "id", status=125)


def test_only_an_administrator_acts_as_another(team):
    assert "only an administrator" in team.refused("ps", person="alice", uid=BOB)


def test_acting_as_a_person_has_exactly_their_rights(team):
    assert "only an administrator" in team.refused("person", "add", "dave", person="alice")
    assert "only an administrator" in team.refused("shutdown", person="alice")
    assert "only an administrator" in team.refused("person", "set", "alice", "--admin", uid=ALICE)


def test_concurrent_callers_keep_their_own_identities(team):
    def ask_often():
        return {team.client().daemon.status().person for _ in range(60)}

    with ThreadPoolExecutor(3) as pool:
        answers = pool.map(lambda uid: called_by(uid, ask_often), LOGINS.values())
    assert list(answers) == [{name} for name in LOGINS]


def test_anothers_session_is_not_found_by_any_route(team, project):
    session = team.run("alice", project, "sleep", "600", options=["-n", "private"])
    client = team.client()
    paths = client.connection.call(dict, "GET", "/openapi.json")["paths"]
    routes = [(m, p) for p, methods in paths.items() for m in methods if "{session}" in p]
    assert len(routes) >= 9

    for method, path in routes:
        for name in (session, "private"):
            target = path.removeprefix("/v1").replace("{session}", name)

            def call(method=method, target=target):
                return client.connection.call(object, method.upper(), target, {})

            assert code_of(BOB, call) == "no_such_session", path

    assert called_by(BOB, client.sessions.all) == []
    assert called_by(ALICE, lambda: client.sessions.get("private")).state == "running"


def test_events_of_anothers_sessions_are_not_told(team, project):
    to_bob, to_root = team.client("bob").daemon.events(), team.client().daemon.events()
    for person in ("alice", "bob"):
        team.sh(person, project, "true")

    def first_start(events):
        return next(event for event in events if event.type == "session.started").person

    assert (first_start(to_root), first_start(to_bob)) == ("alice", "bob")


def test_a_person_registers_only_their_own_folders(team):
    def register(path, **more):
        return lambda: team.client().projects.add(AddProject(unique("p"), str(path), **more))

    own, link = team.folder("bob"), team.folder("bob") / "link"
    link.symlink_to(team.folder("alice"))
    os.chown(link, BOB, BOB, follow_symlinks=False)

    for path in (team.folder("alice"), link, own / "..", "/etc", "/"):
        assert code_of(BOB, register(path)) == "not_your_folder", path
    assert code_of(BOB, register(own, owner="alice")) == "not_admin"
    assert called_by(BOB, register(own)).owner == "bob"


@pytest.mark.parametrize("grant", ["read", "write", "list"])
def test_a_person_grants_only_their_own_folders(team, project, grant):
    def start(path):
        request = StartSession(
            project=project.name, argv=("ls", str(path)), **{grant: (str(path),)}
        )
        return lambda: team.client().sessions.run(request)

    own = team.folder("bob", {"mine": ""})
    (own / "link").symlink_to(team.folder("alice"))

    for path in (team.folder("alice"), own / "link", "/etc", team.home("alice"), team.state):
        assert code_of(BOB, start(path)) == "not_your_folder", path
    assert called_by(BOB, start(own)).stdout.split() == ["link", "mine"]


def test_a_folder_swapped_for_a_link_during_starts_never_shows_anothers_files(team, project):
    base = team.folder("bob", {"real/file": "bob's\n"})
    (base / "link").symlink_to(team.folder("alice", {"file": "alice's\n"}))
    done = threading.Event()

    def swap():
        while not done.wait(0.002):
            libc.renameat2(-100, bytes(base / "real"), -100, bytes(base / "link"), 2)

    def read():
        argv = ("sh", "-c", f"cat {base}/*/file | sort -u")  # it may show under both names
        try:
            request = StartSession(project=project.name, argv=argv, read=(f"{base}/real",))
            return team.client("bob").sessions.run(request).stdout
        except AgentdError as error:
            return error.code

    swapper = threading.Thread(target=swap)
    swapper.start()
    try:
        seen = {read() for _ in range(60)}
    finally:
        done.set()
        swapper.join()

    assert "not_your_folder" in seen
    assert seen <= {"bob's\n", "not_your_folder", "folder_changed", "cannot_mount"}


def test_a_registered_folder_that_was_replaced_is_refused(team):
    project = team.add_project("bob")
    start = ("exec", "-p", project.name, "--", "true")
    project.path.rename(moved := project.path.with_name(unique("moved")))

    project.path.symlink_to(team.folder("alice"))
    assert "cannot open" in team.refused(*start, uid=BOB, status=125)
    project.path.unlink()
    team.folder("bob").rename(project.path)
    assert "was replaced" in team.refused(*start, uid=BOB, status=125)

    team.ctl("project", "set", project.name, "--path", moved, uid=BOB)
    team.ctl(*start, uid=BOB)
    give(moved, ALICE)
    assert "given away" in team.refused(*start, uid=BOB, status=125)


@pytest.mark.parametrize("path", ["/", "/etc", "/usr", "/usr/bin", "/proc/1", "state", "run", "."])
def test_not_even_an_administrator_registers_a_system_folder_or_the_daemons(team, path):
    said = team.refused("project", "add", "p", team.base / path, "--owner", "alice")
    assert "system folder" in said or "daemon's own" in said


def test_a_grantable_folder_keeps_its_modes_and_its_projects_roles(make_daemon, scratch):
    shared = scratch / "shared"
    (shared / "project").mkdir(parents=True)
    (shared / "public").write_text("public")
    (shared / "secret").touch(0o600)
    daemon = make_daemon(f'[folders]\ngrantable = ["{shared}"]').start().add_people()
    daemon.add_project("alice", path=shared / "project", editors=["bob"])
    bobs = daemon.add_project("bob")

    result = daemon.sh(
        "bob", bobs, f"cd {shared}; cat public secret", "--read", shared, check=False
    )

    assert (result.stdout, "secret: Permission denied" in result.stderr) == ("public", True)
    asked = ("policy", "-p", bobs.name)
    assert "does not belong" in daemon.refused(*asked, "--write", shared, person="bob")
    (shared / "closed").mkdir(0o700)
    (shared / "closed/file").touch(0o644)
    assert "does not belong" in daemon.refused(
        *asked, "--read", shared / "closed/file", person="bob"
    )
    assert "in a project" in daemon.refused(*asked, "--read", shared / "project", person="bob")


def test_curl_can_drive_the_api(team, project):
    body = json.dumps({"session": {"project": project.name, "argv": ["cat"]}, "stdin": "hello"})
    curl = ["curl", "-sf", "--unix-socket", team.socket, "-d", body, "http://agentd/v1/exec"]

    answer = json.loads(subprocess.run(curl, capture_output=True, user=BOB, check=True).stdout)

    assert (answer["stdout"], answer["session"]["person"]) == ("hello", "bob")


def test_a_project_within_another_stays_hidden_from_the_outers_editors(team):
    outer = team.add_project(files={"sub/inner/secret": "alice's"}, editors=["bob"])
    team.add_project(path=outer.path / "sub/inner")
    probes = {"write": "touch('sub/new')", "read": "read('sub/inner/secret')"}
    probes["rename"] = "os.rename('sub', 'elsewhere')"

    assert outcomes(team, "bob", outer, probes) == {
        "write": "ok",
        "read": "ENOENT",
        "rename": "EBUSY",
    }
    assert team.sh("alice", outer, "cat sub/inner/secret").stdout == "alice's"


def test_a_folders_group_is_not_lent_to_an_owner_who_is_not_in_it(team):
    project = team.add_project()
    os.chown(project.path, ALICE, 0)
    (project.path / "roots").touch(0o640)
    probes = {"write": "touch('new')", "read": "read('roots')"}

    assert outcomes(team, "alice", project, probes) == {"write": "ok", "read": "EACCES"}
    assert (project.path / "new").stat().st_gid != 0


def test_a_refusal_does_not_tell_what_is_in_a_closed_folder(team, project):
    closed = team.folder("alice", {"there": ""})

    def code(path):
        request = StartSession(project.name, read=(str(path),))
        return code_of(BOB, lambda: team.client().sessions.policy(request))

    assert code(closed / "there") == code(closed / "not-there") == "not_your_folder"
    assert code(team.folder("bob") / "not-there") == "no_such_path"


def test_taking_an_administrators_rights_ends_what_they_opened_with_them(team, project):
    team.ctl("person", "add", "deputy", "--admin", "--login", 42030)
    own = team.run("deputy", team.add_project(editors=["deputy"]), "sleep", "600")
    alices = team.run("alice", project, "sh", "-c", "echo secret; sleep 600")
    with Viewer(team.command("attach", alices, uid=42030), team.env) as viewer:
        viewer.expect("secret")
        team.ctl("person", "set", "deputy", "--no-admin")
        assert viewer.finish() == 1
    assert team.json("show", own)["ended_by"] == "access_revoked"
    assert team.json("show", alices)["state"] == "running"
