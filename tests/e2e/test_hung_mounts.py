"""A mount that does not answer holds up only the requests that need it."""

import os
import subprocess
from contextlib import ExitStack
from pathlib import Path

import pytest

from agentd.agents.catalog import Catalog
from agentd.errors import AgentdError
from agentd.protocol.sessions import StartSession
from tests.rig.daemon import LOGINS, eventually, give
from tests.rig.fuse import fuse_mount
from tests.rig.hosting import own_daemon

ALICE = LOGINS["alice"]


@pytest.fixture(scope="module")
def own():
    with own_daemon() as daemon:
        yield daemon


def requests_of(daemon, *mounts):
    """Those that a thread of the supervisor's made."""
    threads = {int(name) for name in os.listdir(f"/proc/{daemon.process.pid}/task")}
    return [caller for mount in mounts for caller in mount.callers if caller in threads]


def test_a_start_waits_alone_for_a_hung_mount_and_names_it_and_stop_works(own):
    project = own.add_project(files={"data/x": ""}, readers=["carol"])
    running = own.run("alice", project, "sleep", "600")
    with fuse_mount(project.path / "data") as mount:
        argv = own.command("exec", "-p", project.name, "true", person="carol")
        with subprocess.Popen(argv, env=own.env, stderr=subprocess.PIPE, text=True) as waiting:
            eventually(lambda: mount.callers)
            assert own.client("bob").daemon.status() and waiting.poll() is None
            assert f"{project.path}/data does not answer" in waiting.communicate()[1]
        own.ctl("stop", running, person="alice")
        assert not requests_of(own, mount)

    assert own.sh("carol", project, "ls data").stdout == "x\n"


def test_a_session_outlives_a_stall_of_its_projects_mount_at_a_restart(own):
    project = own.add_project()
    session = own.run("alice", project, "sleep", "600")
    with fuse_mount(project.path):
        own.restart()
        assert "does not answer" in own.refused(
            "exec", "-p", project.name, "true", person="alice", status=125
        )

    own.sh("alice", project, "true")
    assert own.client().sessions.get(session).state == "running"
    own.ctl("stop", session)


def names_that_are_looked_at():
    """The top of every path that a profile has the daemon guard or read in a project."""
    names = {".git", ".agents", ".env", "AGENTS.md", "node_modules", "data"}
    for profile in Catalog(Path("/nonexistent")).all():
        names.update(profile.project.guard, profile.project.trust)
    return {name.partition("/")[0] for name in names}


def use_everything(daemon, project, session):
    commands = [
        *(["project", "list"], ["project", "show", project.name], ["leases"], ["ps"]),
        *(["trust", "-p", project.name], ["policy", "-p", project.name], ["diff", session]),
        *(["worktree", "list"], ["checkpoints", session], ["undo", session]),
    ]
    for command in commands:
        assert daemon.ctl(*command, person="alice", check=False).returncode != 2, command


@pytest.mark.parametrize("mounter", [ALICE, pytest.param(0, marks=pytest.mark.slow)])
@pytest.mark.parametrize("where", ["inside", pytest.param("over", marks=pytest.mark.slow)])
def test_the_daemon_never_calls_into_a_hung_mount_in_a_project(own, mounter, where):
    names = names_that_are_looked_at() if where == "inside" else {"."}
    project = own.add_project(readers=["carol"])
    for name in names:
        place = project.path / name
        place.touch() if Path(name).suffix else place.mkdir(exist_ok=True)
    give(project.path, ALICE)
    sessions = [own.run(person, project, "sleep", "600") for person in ("alice", "carol")]
    with ExitStack() as mounted:
        top = mounted.enter_context(open(project.path / ".env.local", "w"))
        mounts = [mounted.enter_context(fuse_mount(project.path / n, mounter)) for n in names]
        top.close()  # which has the guards looked at again

        refusal = own.refused("exec", "-p", project.name, "true", person="carol", status=125)
        assert f"FUSE mount at {project.path}" in refusal
        use_everything(own, project, sessions[0])
        assert not requests_of(own, *mounts)
        own.restart()
        own.ctl("stop", *sessions)
        assert not requests_of(own, *mounts)


def test_nor_into_one_at_a_path_that_a_request_names(own):
    project, mine = own.add_project(), own.folder()
    hung = own.folder()
    (mine / "link").symlink_to(hung)
    own.sh("alice", project, f"ln -s {hung} ~/.nvm; ln -s {hung} ~/bin")
    sessions = own.client("alice").sessions
    with fuse_mount(hung, ALICE) as mount:
        for path in (f"{hung}/x", f"{mine}/link/x"):
            with pytest.raises(AgentdError, match=f"FUSE mount at {hung}"):
                sessions.start(StartSession(project.name, read=(path,)))
            assert str(hung) in own.refused("project", "add", "other", path, uid=ALICE)
            with pytest.raises(AgentdError, match="codex"):
                sessions.start(StartSession(project.name, agent="codex", search_path=(path,)))
            started = sessions.start(StartSession(project.name, search_path=(path,)))
            sessions.stop(started.id, grace=0)
        assert not mount.callers


def test_a_mount_of_roots_that_answers_can_be_granted(make_daemon, scratch):
    daemon = make_daemon(f'[folders]\ngrantable = ["{scratch}/data"]').start().add_people()
    project = daemon.add_project()
    (data := scratch / "data").mkdir()
    with fuse_mount(data, hung=False):
        script = f"stat -f -c %T {data}"
        found = daemon.ctl(
            "exec", "-p", project.name, "--read", data, "sh", "-c", script, uid=ALICE
        )
        assert found.stdout.startswith("fuse")


@pytest.mark.slow
def test_stop_ends_a_session_whose_process_cannot_be_killed(make_daemon, scratch):
    daemon = make_daemon(f'[folders]\ngrantable = ["{scratch}/data"]').start().add_people()
    project = daemon.add_project()
    (data := scratch / "data").mkdir()
    with fuse_mount(data, hung=False) as mount:
        options = ("-d", "--name", "stuck", "-p", project.name, "--read", data)
        daemon.ctl("run", *options, "--", "sh", uid=ALICE)
        mount.hung = True
        daemon.ctl("send", "stuck", f"stat -f {data}", uid=ALICE)
        eventually(lambda: mount.callers)

        daemon.ctl("stop", "stuck", uid=ALICE)

        ended = daemon.client("alice").sessions.get("stuck")
        assert ended.state == "exited" and f"FUSE mount at {data}" in ended.notices[-1]
        group = Path(daemon.client().daemon.status().cgroup) / ended.id
        assert group.exists()
    eventually(lambda: not group.exists())
