"""The slot table, projects and their roles, and what `policy` says of them."""

import grp
import os
import pwd
from pathlib import Path

from agentd.protocol.sessions import StartSession
from tests.rig.daemon import LOGINS, unique
from tests.rig.probes import outcomes


def snapshot(*folders):
    paths = (path for folder in folders for path in (folder, *folder.rglob("*")))
    return {path: path.lstat().st_ctime_ns for path in paths}


def test_uids_skip_the_hosts_and_are_never_given_out_twice(make_daemon):
    nobody = pwd.getpwnam("nobody").pw_uid
    accounts = pwd.getpwall(), grp.getgrall()
    daemon = make_daemon(f"[slots]\nfirst_uid = {nobody - 1}\nlast_uid = {nobody + 3}").start()

    first, second = (daemon.json("person", "add", name)["uid"] for name in ("one", "two"))
    daemon.ctl("person", "remove", "one")
    again = daemon.restart().json("person", "add", "one")["uid"]

    assert (first, second, again) == (nobody - 1, nobody + 2, nobody + 3)
    assert "raise slots.last_uid" in daemon.refused("person", "add", "four")
    assert (pwd.getpwall(), grp.getgrall()) == accounts


def test_wrong_modes_heal_and_setting_up_again_changes_nothing(make_daemon):
    daemon = make_daemon().start().add_people()
    project = daemon.add_project()
    uid = daemon.json("person", "show", "alice")["uid"]
    folders = (daemon.home("alice"), daemon.runtime / "people" / str(uid))

    def spoil():
        for folder in folders:
            os.chown(folder, 0, 0)
            folder.chmod(0o777)

    def declared():
        return {(folder.stat().st_uid, folder.stat().st_mode & 0o7777) for folder in folders}

    spoil()
    daemon.restart()
    assert declared() == {(uid, 0o700)}

    before = snapshot(*folders)
    daemon.restart()
    assert daemon.json("person", "add", "alice")["uid"] == uid
    daemon.ctl("project", "add", project.name, project.path, "--owner", "alice")
    assert snapshot(*folders) == before

    spoil()
    daemon.run("alice", project, "true")
    assert declared() == {(uid, 0o700)}


def test_removing_a_person_stops_their_sessions_and_archives_their_home(team):
    team.ctl("person", "add", "leaver", "--login", 42020)
    project = team.add_project(editors=["leaver"])
    team.sh("leaver", project, "echo kept >~/notes")
    session = team.run("leaver", project, "sleep", "600")
    home = team.home("leaver")

    archive = Path(team.json("person", "remove", "leaver")["archive"])

    assert team.json("show", session)["ended_by"] == "person_removed"
    assert (not home.exists(), (archive / "code/notes").read_text()) == (True, "kept\n")
    assert "no slot" in team.refused("ps", uid=42020)
    team.ctl("person", "add", "leaver")
    assert not (team.home("leaver") / "notes").exists()
    assert team.json("project", "list", person="leaver") == []
    assert team.json("ps", "--all", person="leaver") == []


def test_an_owner_is_not_removed_from_under_their_projects(team, project):
    assert project.name in team.refused("person", "remove", "alice")


def test_a_git_identity_is_text_and_the_persons_own_setting_wins(team):
    name = 'O\'Neil "x" \\ #;\n[core]'
    team.ctl("person", "add", "author", "--git-name", name, "--git-email", "a@example.org")
    project = team.add_project(editors=["author"])
    assert team.sh("author", project, "git config user.name").stdout == f"{name}\n"

    team.sh("author", project, "git config --global user.name Own")
    team.ctl("person", "set", "author", "--git-name", "New", "--git-email", "b@example.org")

    shown = team.sh("author", project, "git config user.name; git config user.email").stdout
    assert shown == "Own\nb@example.org\n"


def test_live_sessions_are_counted_and_hold_the_project(team, project):
    def count():
        return team.json("project", "show", project.name, person="carol")["sessions"]

    sessions = [team.run(person, project, "sleep", "600") for person in ("alice", "bob")]
    assert count() == 2
    assert "2 live sessions" in team.refused("project", "remove", project.name)
    team.ctl("stop", *sessions)
    assert count() == 0

    (project.path / "work").touch()
    team.ctl("project", "remove", project.name, person="alice")
    assert [path.name for path in project.path.iterdir()] == ["work"]


def test_only_the_owner_shares_and_outsiders_do_not_learn_of_the_project(team):
    project = team.add_project(editors=["bob"])
    share = ("project", "share", project.name, "carol", "--role", "reader")
    assert "no project" in team.refused("project", "show", project.name, person="carol")
    assert "no project" in team.refused(
        "exec", "-p", project.name, "id", person="carol", status=125
    )
    assert "only the owner" in team.refused(*share, person="bob")
    assert team.json(*share, person="alice")["readers"] == ["carol"]


def test_adding_a_project_says_whose_the_files_of_sessions_will_be(team):
    folder = team.folder("alice")
    said = team.ctl("project", "add", unique("p"), folder, "--owner", "alice").stderr
    assert f"uid {LOGINS['alice']}" in said


def test_a_file_system_that_cannot_be_id_mapped_is_named_as_the_cause(make_daemon):
    daemon = make_daemon()
    folder = daemon.folder("alice")
    daemon.start(mounts=f"mount -t ramfs none {folder}")
    project = daemon.add_people().add_project(path=folder)

    said = daemon.refused("exec", "-p", project.name, "true", person="alice", status=125)

    assert "cannot be id-mapped" in said


def test_policy_says_of_each_path_what_the_kernel_then_does(team):
    project = team.add_project(files={"file": "", "sub/file": ""})
    readable = team.folder("alice", {"file": ""})
    (project.path / "out").symlink_to(readable)
    (project.path / "foreign").touch()
    paths = [
        *("file", "new", "sub/../sub/file", "out/file", "foreign", "../beside"),
        *("/tmp/x", "/etc/passwd", "/usr/x", "/agent/home/x", "/root/x", "/dev/null"),
    ]
    for plan in (False, True):
        options = {"plan": plan, "read": (str(readable),)}
        really = outcomes(team, "alice", project, {p: f"touch('{p}')" for p in paths}, **options)
        request = StartSession(project=project.name, **options)
        said = {path: team.client("alice").sessions.policy(request, path).verdict for path in paths}
        assert {p: v.writable for p, v in said.items()} == {p: o == "ok" for p, o in really.items()}

    answer = team.ctl("policy", "-p", project.name, "--plan", "file", person="alice").stdout
    assert answer.startswith("no, it may only read")
    assert f"the project {project.name}" in answer


def test_policy_lists_the_mounts_that_a_session_then_has(team, project):
    steps = team.json("policy", "-p", project.name, person="bob")["steps"]
    planned = {step["target"] for step in steps if step["kind"] in ("bind", "tmpfs", "special")}
    session = team.run(
        "bob", project, "sh", "-c", "cut -d' ' -f5 /proc/self/mountinfo; echo END; read x"
    )
    team.screen_with(session, "END")

    assert str(project.path) in planned
    assert planned <= set(team.client().terminal.logs(session).split())
