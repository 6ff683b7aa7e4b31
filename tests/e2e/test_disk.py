"""Who is using the disk?"""

import os
import subprocess

from agentd.protocol.people import AddPerson
from agentd.protocol.projects import AddProject, Kind
from tests.rig import modes
from tests.rig.daemon import LOGINS, eventually, give
from tests.rig.fuse import fuse_mount
from tests.rig.repositories import commit_all, git
from tests.rig.scripted import Talk, scripted_daemon

MIB = 2**20


def du(*paths):
    lines = subprocess.check_output(["du", "-sxc", "--block-size=1", *paths]).splitlines()
    return int(lines[-1].split()[0])


def named(uses):
    return {use.name: use for use in uses}


def test_one_command_tells_who_uses_the_disk_and_its_commands_free_what_they_say():
    with scripted_daemon() as daemon:
        root, state = daemon.client(), daemon.state
        shop = daemon.add_project("alice", {"data": os.urandom(MIB)}, editors=["bob"])
        commit_all(shop.path)
        give(shop.path, LOGINS["alice"])
        fill = "mkdir ~/.cache; head -c 3M /dev/zero | tee ~/.cache/a ~/b >draft; ln ~/b ~/c"
        daemon.sh("bob", shop, fill, "--worktree", "it's/$new", "--checkpoint")
        talk = Talk(daemon, shop)
        talk.turn("hello")
        daemon.ctl("conversations", "sleep", talk.id, person="alice")
        crew = AddProject("crew", str(daemon.folder("carol")), "carol", kind=Kind.CREW)
        root.projects.add(crew)
        daemon.ctl("exec", "-p", "crew", "--", "true", person="carol")
        root.projects.remove("crew")
        root.people.add(AddPerson("dave"))
        root.people.remove("dave")

        def adding_up():
            """The daemon may still be writing its logs."""
            report = root.disk.report()
            everything = (*report.people, *report.projects, report.daemon)
            assert not any(use.not_counted for use in everything)
            return sum(use.size for use in everything) == du(state, shop.path) and report

        report = eventually(adding_up)
        homes = daemon.home("bob").parent
        bob, alice, [project] = report.people[0], named(report.people)["alice"], report.projects
        assert bob.name == "bob" and bob.parts["caches"] == du(homes / "code/.cache") >= 3 * MIB
        assert bob.parts["homes"] + bob.parts["caches"] == du(homes)
        assert bob.parts["held"] == du(*state.glob(f"held/*/{homes.name}"))
        assert bob.parts["logs"] and alice.parts["transcripts"] and not bob.parts["transcripts"]
        assert project.parts["worktrees"] == du(shop.path / ".agentd-worktrees") >= 4 * MIB
        assert project.parts["folder"] + project.parts["worktrees"] == du(shop.path)
        assert project.parts["checkpoints"] == du(*state.glob("checkpoints/*")) >= MIB

        shown = daemon.ctl("disk").stdout
        assert shown.splitlines()[1].split()[0] == "bob"
        assert {each.what for each in report.freeable} == {
            f"the unused worktree it's/$new of {shop.name}",
            "bob's caches",
            "carol's home for a removed project",
            "the homes of dave, who was removed",
        }
        for each in report.freeable:
            assert (f"\n  {each.command}\n" in shown) == (each.size >= MIB)
            subprocess.run(["sh", "-c", each.command], check=True, env=daemon.env, cwd="/")
        after = root.disk.report()
        assert not after.freeable and not after.projects[0].parts["worktrees"]
        assert named(after.people)["bob"].parts["homes"] == du(homes) < 4 * MIB
        assert "draft" in str(git(shop.path, "log", "--all", "--name-only"))


def test_a_person_sees_only_their_own_use_and_the_projects_that_they_own(team, project):
    bobs = team.add_project("bob")
    team.sh("bob", project, "mkdir -p ~/.npm && echo x >~/.npm/x")
    seen = team.json("disk", uid=LOGINS["bob"])
    projects = [use["name"] for use in seen["projects"]]
    assert [use["name"] for use in seen["people"]] == ["bob"] and seen["daemon"] is None
    assert bobs.name in projects and project.name not in projects
    [caches] = (each for each in seen["freeable"] if each["what"] == "bob's caches")
    assert caches["command"].startswith("agentctl exec") and "alice" not in str(seen)


def test_a_project_inside_another_counts_once_and_a_lost_folder_is_named(team):
    outer = team.add_project("carol", {"a": bytes(MIB), "inner/b": bytes(2 * MIB)})
    inner, lost = team.add_project("carol", path=outer.path / "inner"), team.add_project("carol")
    lost.path.rmdir()
    lost.path.symlink_to(outer.path)
    uses = named(team.client("carol").disk.report().projects)
    assert uses[inner.name].size == du(inner.path)
    assert uses[outer.name].size == du(outer.path) - du(inner.path)
    assert uses[lost.name].size == 0 and "cannot open" in uses[lost.name].not_counted[0]
    team.client().projects.remove(lost.name)


def test_a_hung_mount_in_a_project_is_named_and_never_asked(team):
    project = team.add_project("carol", {"folder/x": "", "file": "", "data": bytes(MIB)})
    folder, file = project.path / "folder", project.path / "file"
    expected = du(project.path) - du(folder)
    with fuse_mount(folder, LOGINS["carol"]) as one, fuse_mount(file) as other:
        use = named(team.client("carol").disk.report().projects)[project.name]
        told = team.ctl("disk", person="carol").stderr
        assert not one.callers and not other.callers
    assert use.size == expected
    assert set(use.not_counted) == {f"the mount at {folder}", f"the mount at {file}"}
    assert f"not counted for {project.name}: the mount at {folder}" in told


def test_a_daemon_without_root_measures_too(make_daemon):
    daemon, _, project = modes.alices(make_daemon(uid=LOGINS["alice"]).start())
    (project.path / "data").write_bytes(bytes(MIB))
    (project.path / "roots").mkdir(0o700)
    [use] = daemon.json("disk")["projects"]
    assert use["size"] == du(project.path)
    assert use["not_counted"][0].startswith("1 of its files and folders")
