"""Bad input gets its cause and its remedy, and leaves nothing behind."""

import json
import subprocess
from contextlib import contextmanager

import pytest

from tests.rig.daemon import BIN, TIMEOUT, eventually
from tests.rig.hosting import own_daemon

NO_LANDLOCK = """
import errno, pyseccomp
rules = pyseccomp.SyscallFilter(pyseccomp.ALLOW)
rules.add_rule(pyseccomp.ERRNO(errno.ENOSYS), 444)
rules.load()
"""


@contextmanager
def leaving_nothing(daemon):
    """An earlier test's errand may come or go meanwhile, so only what is new and stays counts."""
    client = daemon.client()

    def sessions():
        folders = (*(daemon.state / "sessions").iterdir(), *(daemon.state / "sockets").iterdir())
        return {*folders, *(session.id for session in client.sessions.all(ended_too=True))}

    registered, earlier = (client.people.all(), client.projects.all()), sessions()
    yield
    assert (client.people.all(), client.projects.all()) == registered
    eventually(lambda: sessions() <= earlier)


@pytest.fixture(scope="module")
def own():
    with own_daemon('[terminal]\ntmux = "no-such-tmux"') as daemon:
        yield daemon


@pytest.mark.parametrize(
    ("path", "body", "status", "code"),
    [
        ("people", b'{"name": ', 400, "bad_json"),
        ("people", b"\xff\xfe", 400, "bad_json"),
        ("people", b"[" * 100_000, 400, "bad_json"),
        ("people", b"[]", 400, "bad_request"),
        ("people", b'{"name": "x", "uid": 0}', 400, "bad_request"),
        ("people", b'{"name": "../x"}', 400, "bad_name"),
        ("people", b'{"name": "x\\n"}', 400, "bad_name"),
        ("people", b'{"name": "x", "git_name": "\\u0000"}', 400, "bad_text"),
        ("people", b'{"name": "x", "git_name": "\\ud800"}', 400, "bad_text"),
        ("people", b'{"name": "x", "login": "no-such-account"}', 404, "no_such_login"),
        ("people", b'{"name": "%s"}' % (b"x" * 2**21), 413, "body_too_large"),
        ("projects", b'{"name": "x", "path": "relative", "owner": "bob"}', 400, "bad_path"),
        ("nowhere", b"{}", 404, "not_found"),
        ("status", b"{}", 405, "method_not_allowed"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_a_bad_request_gets_a_problem(team, path, body, status, code):
    curl = ["curl", "-s", "--unix-socket", team.socket, "--data-binary", "@-"]
    curl += ["--expect100-timeout", str(TIMEOUT)]  # or it sends into a connection that is closing
    curl += ["-w", "\n%{http_code} %{content_type}", f"http://agentd/v1/{path}"]

    with leaving_nothing(team):
        output = subprocess.run(curl, input=body, capture_output=True).stdout

    answer, head = output.rsplit(b"\n", 1)
    problem = json.loads(answer)
    assert head.decode() == f"{status} application/problem+json"
    assert (problem["status"], problem["code"]) == (status, code)
    assert problem["detail"] and problem["remedy"]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--read", "/no/such/folder"], "cannot open /no/such/folder"),
        (["-n", "a b"], "cannot be the name"),
        (["-a", "no-such-agent"], "no-such-agent"),
        (["--env", "1X=y"], "name of a variable"),
        (["--env", "X=\udcff"], "not UTF-8"),
        (["--memory", "1k"], "memory cannot be"),
        (["--cpu", "nan"], "cpu cannot be"),
    ],
)
def test_a_bad_start_leaves_nothing(team, project, options, cause):
    with leaving_nothing(team):
        assert cause in team.refused("run", "-d", "-p", project.name, *options, person="alice")
    assert list(project.path.iterdir()) == []


def test_a_start_that_fails_in_the_launcher_leaves_nothing(team):
    project = team.add_project(files={"closed/file": ""})
    (project.path / "closed").chmod(0)
    with leaving_nothing(team):
        said = team.refused("run", "-d", person="alice", cwd=project.path / "closed")
    assert "cannot enter" in said


def test_without_tmux_only_terminals_are_refused(own):
    project = own.add_project()

    with leaving_nothing(own):
        assert "apt install tmux" in own.refused("run", "-d", "-p", project.name, person="alice")

    assert own.sh("alice", project, "echo works").stdout == "works\n"


def test_without_landlock_nothing_runs(make_daemon):
    daemon = make_daemon().start(prelude=NO_LANDLOCK).add_people()
    project = daemon.add_project()

    with leaving_nothing(daemon):
        said = daemon.refused("exec", "-p", project.name, "touch", "x", person="alice", status=125)

    assert "no Landlock" in said
    assert "lsm=" in said
    assert list(project.path.iterdir()) == []


def test_a_daemon_with_bad_settings_says_so_and_makes_nothing(make_daemon):
    daemon = make_daemon("[sessions]\nshel = 'zsh'")
    argv = [BIN / "agentd", "--config", daemon.config]

    result = subprocess.run(argv, env=daemon.env, capture_output=True, text=True)

    assert (result.returncode, len(result.stderr.splitlines())) == (1, 2)
    assert "unknown setting sessions.shel" in result.stderr
    assert not daemon.state.exists()


def test_with_no_daemon_the_socket_is_named(make_daemon):
    daemon = make_daemon()
    assert f"no daemon answers at {daemon.socket}" in daemon.refused("ps")


def test_a_request_that_would_take_the_daemon_long_is_refused(team, project):
    policy = ("policy", "-p", project.name)
    assert "over 128 parts" in team.refused(*policy, "a/" * 20_000, person="alice")
    assert "100 grants" in team.refused(*policy, *["--read=/usr"] * 3000, person="alice")


def test_what_a_session_leaves_in_its_home_cannot_stop_the_daemon(own):
    project = own.add_project()
    spoil = "cd; rm -r .gitconfig .gitidentity .local .bashrc; mkdir .gitidentity; mkfifo .local"
    own.sh("alice", project, spoil)
    assert own.restart().sh("alice", project, "echo fine").stdout == "fine\n"
