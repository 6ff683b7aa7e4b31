"""What a session cannot do. Each probe says that it ran, and is also tried where it is allowed."""

import os
import socket
import stat
import subprocess

import pytest

from agentd.protocol.sessions import StartSession
from tests.rig.daemon import LOGINS, give
from tests.rig.probes import attempts, outcomes


def test_another_persons_home_and_project_are_out_of_reach(team, project):
    bobs = team.add_project("bob", {"plan.txt": "bob's"})
    team.sh("bob", bobs, "echo private >~/diary")
    home = team.home("bob")
    probes = {
        "read project": f"open('{bobs.path}/plan.txt').read()",
        "list project": f"os.listdir('{bobs.path}')",
        "read diary": "open('/agent/home/diary').read()",
    }
    by_host_path = {"read home": f"open('{home}/diary')", "list home": f"os.listdir('{home}')"}

    assert outcomes(team, "bob", bobs, probes) == dict.fromkeys(probes, "ok")
    assert (home / "diary").read_text() == "private\n"
    assert set(outcomes(team, "alice", project, probes | by_host_path).values()) == {"ENOENT"}


def test_the_hosts_tmp_is_out_of_reach(team, project, tmp_path):
    (tmp_path / "left").write_text("by somebody")
    give(tmp_path, LOGINS["alice"])
    probes = {"read": f"open('{tmp_path}/left').read()", "list": f"os.listdir('{tmp_path}')"}

    assert outcomes(team, "alice", project, probes) == {"read": "ENOENT", "list": "ENOENT"}
    assert team.sh("alice", project, "ls -A /tmp").stdout == ""
    granted = outcomes(team, "alice", project, probes, read=(str(tmp_path),))
    assert granted == {"read": "ok", "list": "ok"}


def test_neither_the_control_socket_nor_tmuxs_can_be_reached(team, project):
    team.run("alice", project, "sleep", "600")
    (tmux,) = team.runtime.glob(f"people/{team.client().people.get('alice').uid}/*.sock")
    probes = {
        "control": f"connect('{team.socket}')",
        "tmux": f"connect('{tmux}')",
        "own": "s = socket.socket(1); s.bind('/agent/run/s'); s.listen(); connect('/agent/run/s')",
    }

    assert stat.S_ISSOCK(tmux.stat().st_mode)
    found = outcomes(team, "alice", project, probes)
    assert found == {"control": "ENOENT", "tmux": "ENOENT", "own": "ok"}


def test_another_session_can_be_neither_seen_nor_signalled(team, project):
    other = team.client().sessions.get(team.run("alice", project, "sleep", "60123"))
    probes = {
        "see": "assert any(b'60123\\0' in read(f) for f in glob.glob('/proc/*/cmdline'))",
        "signal by pid": f"os.kill({other.pid}, 15)",
        "signal all": "os.kill(-1, 15)",
        "see own": "p = subprocess.Popen(['sleep', '9']); read(f'/proc/{p.pid}/cmdline')",
        "signal own": "os.kill(subprocess.Popen(['sleep', '9']).pid, 15)",
    }

    assert outcomes(team, "alice", project, probes) == {
        "see": "AssertionError",
        "signal by pid": "ESRCH",
        "signal all": "ESRCH",
        "see own": "ok",
        "signal own": "ok",
    }
    assert team.client().sessions.get(other.id).state == "running"


def test_init_can_be_neither_traced_nor_read(team, project):
    probes = {
        "trace": "call('ptrace', 0x4206, 1, 0, 0)",
        "read": "os.listdir('/proc/1/fd')",
        "trace own": "call('ptrace', 0x4206, subprocess.Popen(['sleep', '9']).pid, 0, 0)",
    }
    found = outcomes(team, "alice", project, probes)
    assert found == {"trace": "EPERM", "read": "ENOENT", "trace own": "ok"}


def test_inits_limits_cannot_be_lowered(team, project):
    lower = "resource.prlimit({}, resource.RLIMIT_FSIZE, (0, 0))"
    probes = {
        "init": lower.format(1),
        "own child": lower.format("subprocess.Popen(['sleep', '9']).pid"),
    }
    assert list(outcomes(team, "alice", project, probes).values()) == ["EPERM", "ok"]


def test_writes_land_only_in_the_grants(team, project):
    readable, writable = team.folder("alice"), team.folder("alice")
    places = {
        project.path: "ok",
        writable: "ok",
        "/agent/home": "ok",
        "/agent/run": "ok",
        "/tmp": "ok",
        "/dev/shm": "ok",
        readable: "EROFS",
        project.path.parent: "EROFS",
        **dict.fromkeys(("/", "/usr", "/usr/local/bin", "/etc", "/dev", "/agent"), "EROFS"),
    }
    probes = {str(place): f"open('{place}/new', 'w').close()" for place in places}

    found = outcomes(team, "alice", project, probes, read=(str(readable),), write=(str(writable),))

    assert found == {str(place): result for place, result in places.items()}
    assert (writable / "new").stat().st_uid == LOGINS["alice"]
    assert not (readable / "new").exists()


@pytest.mark.parametrize("beneath_tmp", [False, True])
def test_a_list_grant_shows_names_and_no_content(team, project, tmp_path, beneath_tmp):
    folder = tmp_path if beneath_tmp else team.folder("alice")
    (folder / "inner").mkdir()
    (folder / "inner" / "note").write_text("content")
    give(folder, LOGINS["alice"])
    probes = {
        "list": f"assert os.listdir('{folder}/inner') == ['note']",
        "read": f"read('{folder}/inner/note')",
        "chmod": f"os.chmod('{folder}/inner/note', 0o777)",
    }

    found = outcomes(team, "alice", project, probes, list=(str(folder),))

    assert found == {"list": "ok", "read": "EACCES", "chmod": "EROFS"}


@pytest.mark.parametrize(("person", "plan"), [("carol", False), ("alice", True)])
def test_readers_and_plan_sessions_get_the_project_read_only(team, project, person, plan):
    team.sh("alice", project, "echo text >file")
    probes = {
        "read": "read('file')",
        "write": "open('file', 'a')",
        "create": "os.mkdir('new')",
        "remove": "os.unlink('file')",
        "chmod": "os.chmod('file', 0o777)",
    }
    found = outcomes(team, person, project, probes, plan=plan)
    assert found == dict.fromkeys(probes, "EROFS") | {"read": "ok"}


def test_no_call_leaves_a_setuid_or_setgid_file(team, project):
    ways = {
        "chmod": "os.chmod(touch('a'), {mode})",
        "fchmod": "os.fchmod(os.open(touch('b'), 0), {mode})",
        "fchmodat": "os.chmod(touch('c'), {mode}, dir_fd=os.open('.', 0))",
        "open": "os.open('d', os.O_CREAT, {mode})",
        "tmpfile": "os.open('.', os.O_TMPFILE | os.O_WRONLY, {mode})",
        "mknod": "os.mknod('e', 0o100000 | {mode})",
    }
    for mode, expected in ((0o4755, "EPERM"), (0o2755, "EPERM"), (0o755, "ok")):
        probes = {name: code.format(mode=mode) for name, code in ways.items()}
        assert outcomes(team, "bob", project, probes) == dict.fromkeys(ways, expected)

    by_number = {
        "fchmodat2": "call('syscall', 452, -100, b'a', 0o4755, 0)",
        "openat2": "call('syscall', 437, -100, b'f', struct.pack('3Q', 0o100, 0o4755, 0), 24)",
    }
    found = outcomes(team, "bob", project, by_number)
    assert found == {"fchmodat2": "EPERM", "openat2": "EPERM"}
    assert not any(path.stat().st_mode & 0o6000 for path in project.path.iterdir())


def test_a_group_shared_project_may_set_gid_and_never_uid(team):
    project = team.add_project(path=team.folder("alice", mode=0o2770))
    project.path.chmod(0o2770)

    team.sh("alice", project, "git init -q --shared . && echo a >a && git add a")

    assert (project.path / ".git/objects").stat().st_mode & stat.S_ISGID
    assert outcomes(team, "alice", project, {"uid": "os.chmod('a', 0o4755)"}) == {"uid": "EPERM"}


def test_a_port_of_the_host_cannot_be_reached(team, project):
    with (
        socket.create_server(("127.0.0.1", 0)) as server,
        socket.socket(socket.AF_UNIX) as abstract,
    ):
        abstract.bind("\0agentd-test")
        abstract.listen()
        probes = {
            "port": f"socket.create_connection({server.getsockname()})",
            "abstract": "connect('\\0agentd-test')",
        }
        outside = subprocess.run(attempts(probes), capture_output=True, text=True).stdout
        assert outside.split() == ["port=ok", "abstract=ok"]

        found = outcomes(team, "alice", project, probes)

    assert found == {"port": "ECONNREFUSED", "abstract": "ECONNREFUSED"}
    assert (
        team.sh("alice", project, "tail -n +3 /proc/net/dev | grep -v ' lo:' || true").stdout == ""
    )


def test_the_kernels_wider_doors_are_shut(team, project):
    probes = {
        "user namespace": "call('unshare', 0x10000000)",
        "mount namespace": "call('unshare', 0x20000)",
        "harmless unshare": "call('unshare', 0x200)",
        "mount": "call('mount', b'x', b'/tmp', b'tmpfs', 0, 0)",
        "io_uring": "call('syscall', 425, 1, bytes(120))",
        "vsock": "socket.socket(40)",
        "type into a terminal": "fcntl.ioctl(os.openpty()[1], termios.TIOCSTI, b'x')",
        "ask a terminal's size": "termios.tcgetwinsize(os.openpty()[1])",
    }
    assert outcomes(team, "alice", project, probes) == {
        "user namespace": "EPERM",
        "mount namespace": "EPERM",
        "harmless unshare": "ok",
        "mount": "ENOSYS",
        "io_uring": "ENOSYS",
        "vsock": "EAFNOSUPPORT",
        "type into a terminal": "EPERM",
        "ask a terminal's size": "ok",
    }


def test_a_session_has_no_privilege_and_no_stray_descriptor(team, project):
    lines = team.sh("alice", project, "cat /proc/self/status").stdout.splitlines()
    status = {name: value.strip() for name, _, value in (line.partition(":") for line in lines)}

    assert set(status["Uid"].split()) == {str(team.client().people.get("alice").uid)}
    assert status["Groups"] == ""
    assert {int(status[f"Cap{kind}"], 16) for kind in ("Inh", "Prm", "Eff", "Bnd", "Amb")} == {0}
    assert (status["NoNewPrivs"], status["Seccomp"]) == ("1", "2")
    libcs_own = 0b11 << 31  # which it lets nobody reset, and which `make` leaves ignored
    assert int(status["SigIgn"], 16) & ~libcs_own == int(status["SigBlk"], 16) == 0
    assert team.sh("alice", project, "ls /proc/$$/fd; true").stdout.split() == ["0", "1", "2"]


def test_nothing_of_the_daemons_environment_or_home_shows(make_daemon):
    daemon = make_daemon(env={"DAEMON_SECRET": "hush"}).start().add_people()
    project = daemon.add_project()
    home = daemon.env["HOME"]

    seen = daemon.sh("alice", project, f"env; cat /proc/*/environ; ls {home} || echo hidden").stdout

    assert "hush" not in seen
    assert seen.endswith("hidden\n")
    daemon.ctl("person", "set", "alice", "--admin")
    asked = ("policy", "-p", project.name, "--read", home)
    assert "the daemon's own home" in daemon.refused(*asked, person="alice")


def test_a_grant_does_not_uncover_a_project_that_lies_in_it(team, project):
    outer = team.folder("alice", {"open.txt": "fine", "inner/closed.txt": "bob's"})
    team.add_project("bob", path=outer / "inner")
    probes = {"open": f"read('{outer}/open.txt')", "closed": f"read('{outer}/inner/closed.txt')"}

    found = outcomes(team, "alice", project, probes, write=(str(outer),))

    assert found == {"open": "ok", "closed": "ENOENT"}


def test_a_link_out_of_the_project_leads_nowhere(team, project):
    os.symlink("/etc/shadow", project.path / "link")
    request = StartSession(project=project.name, argv=("cat", "link"))
    result = team.client("alice").sessions.run(request)
    assert (result.session.exit_code, result.stdout) == (1, "")
    assert "No such file" in result.stderr
