"""isolation = "landlock": on a host that refuses namespaces, less is protected, and it is said."""

import os
import socket

import pytest

from tests.rig.daemon import LOGINS, eventually
from tests.rig.probes import outcomes, refusal_of

LANDLOCK = 'isolation = "landlock"'
ALICE = LOGINS["alice"]

# As a container's runtime does it.
NO_NAMESPACES = """
import errno, pyseccomp as s
rules = s.SyscallFilter(s.ALLOW)
rules.add_rule(s.ERRNO(errno.ENOSYS), "clone3")
for call in ("unshare", "setns", "mount"):
    rules.add_rule(s.ERRNO(errno.EPERM), call)
rules.load()
"""


def in_container(daemon):
    return daemon.start(prelude=NO_NAMESPACES)


@pytest.fixture
def alone(make_daemon, scratch):
    """A daemon without root, and its person's name and project."""
    daemon = in_container(make_daemon(LANDLOCK, uid=ALICE))
    name = daemon.client().people.all()[0].name
    return daemon, name, daemon.add_project(name, path=daemon.folder("alice", {"file": "text"}))


def test_it_is_never_chosen_automatically(make_daemon):
    daemon = in_container(make_daemon(uid=ALICE))
    said = daemon.refused("exec", "--", "true", cwd=daemon.folder("alice"), status=125)
    assert "needs namespaces" in said
    assert "apparmor" in said


def test_grants_hold_and_the_daemon_is_out_of_reach(alone):
    daemon, name, project = alone
    readable, listed, other = (daemon.folder("alice", {"file": "text"}) for _ in range(3))
    probes = {
        "write project": "touch('new')",
        "write home": "touch(os.environ['HOME'] + '/new')",
        "write tmpdir": "touch(os.environ['TMPDIR'] + '/new')",
        "read granted": f"read('{readable}/file')",
        "list listed": f"os.listdir('{listed}')",
        "write granted": f"os.truncate('{readable}/file', 0)",
        "read listed": f"read('{listed}/file')",
        "read other": f"read('{other}/file')",
        "list root": "os.listdir('/')",
        "write tmp": "touch('/tmp/agentd-test-new')",
        "read state": f"read('{daemon.state}/agentd.db')",
        "control socket": f"connect('{daemon.socket}')",
    }

    found = outcomes(daemon, name, project, probes, read=(str(readable),), list=(str(listed),))

    allowed = list(probes)[:5]
    assert [probe for probe in probes if found[probe] == "ok"] == allowed
    assert {found[probe] for probe in probes if probe not in allowed} <= {"EACCES", "EPERM"}
    assert outcomes(daemon, name, project, {"write": "touch('x')"}, plan=True) == {
        "write": "EACCES"
    }
    names = {"list": f"os.listdir('{other}')", "read": f"read('{other}/file')"}
    assert outcomes(daemon, name, project, names, list=("/",)) == {"list": "ok", "read": "EACCES"}


def test_a_consoles_port_is_closed_and_the_rest_of_the_network_open(alone):
    daemon, name, project = alone
    ours = daemon.client().daemon
    taken, free = (("127.0.0.1", port) for port in ours.console().ports[-2:])
    unused = {"listen": f"socket.create_server({free})"}
    assert outcomes(daemon, name, project, unused) == {"listen": "ok"}

    older = daemon.run(name, project, "sleep", "600")
    assert refusal_of(ours.keep_console_port, taken[1]).code == "port_exposed"
    daemon.client().sessions.stop(older, grace=0)
    ours.keep_console_port(free[1])
    daemon.run(name, project, "sleep", "600")
    ours.keep_console_port(taken[1])

    with socket.create_server(taken), socket.create_server(("127.0.0.1", 0)) as other:
        probes = {
            "move a file": "os.mkdir('a'); os.rename(touch('b'), 'a/b')",
            "connect elsewhere": f"socket.create_connection({other.getsockname()})",
            "listen elsewhere": "socket.create_server(('127.0.0.1', 0))",
            "connect": f"socket.create_connection({taken})",
            "listen": f"socket.create_server({free})",
            "fast open": f"socket.socket().sendto(b'x', socket.MSG_FASTOPEN, {taken})",
            "multipath": f"socket.socket(proto=socket.IPPROTO_MPTCP).connect({taken})",
        }
        found = list(outcomes(daemon, name, project, probes).values())

    assert found == ["ok", "ok", "ok", "EACCES", "EACCES", "ENOTSUP", "EPROTONOSUPPORT"]


def test_no_other_process_can_be_given_limits(alone):
    daemon, name, project = alone
    lower = "resource.prlimit({}, resource.RLIMIT_NOFILE, (9, 9))"
    pids = {"init": "os.getppid()", "daemon": daemon.process.pid, "itself": 0}
    found = outcomes(daemon, name, project, {who: lower.format(pid) for who, pid in pids.items()})
    assert found == {"init": "EPERM", "daemon": "EPERM", "itself": "ok"}


def test_the_losses_are_said_and_asking_for_what_is_lost_is_refused(alone):
    daemon, name, project = alone
    for said in (
        daemon.sh(name, project, "true").stderr,
        daemon.ctl("policy", "-p", project.name).stderr,
    ):
        assert said.count("protects less") == 1
        assert all(loss in said for loss in ("no guards", "hidden", "network", "file names"))

    for option in (["--protect", "a/"], ["--hide", "a"], ["--network", "none"]):
        assert "needs namespaces" in daemon.refused("policy", "-p", project.name, *option)
    inner = project.path / "file"
    assert "needs namespaces" in daemon.refused("policy", "-p", project.name, "--read", inner)


def test_stop_ends_a_detached_child_of_a_terminal_session(alone):
    daemon, name, project = alone
    script = (
        "setsid sh -c 'trap \"\" HUP TERM; echo pid $$.; exec sleep 600' & trap '' HUP TERM; read x"
    )
    session = daemon.run(name, project, "sh", "-c", script)
    pid = daemon.screen_with(session, ".").split()[1].rstrip(".")
    assert os.path.exists(f"/proc/{pid}")

    daemon.ctl("stop", session, "--grace", "0.1s")

    eventually(lambda: not os.path.exists(f"/proc/{pid}"))


def test_with_root_people_are_kept_apart_as_their_slots(make_daemon):
    daemon = in_container(make_daemon(LANDLOCK)).add_people()
    project = daemon.add_project(path=daemon.folder(mode=0o777), editors=["bob"])
    daemon.sh("bob", project, "echo private >~/diary; touch made")
    probes = {
        "own home": "touch(os.environ['HOME'] + '/x')",
        "bob's": f"read('{daemon.home('bob')}/diary')",
    }

    assert outcomes(daemon, "alice", project, probes) == {"own home": "ok", "bob's": "EACCES"}
    assert (project.path / "made").stat().st_uid == daemon.client().people.get("bob").uid
