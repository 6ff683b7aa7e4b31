"""`agentctl shell`: a further process has exactly the walls of the session that it enters."""

import os
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress

import pytest

from agentd.errors import AgentdError, TooMany
from agentd.features.shell.service import MAX_TERMINALS
from agentd.protocol.sessions import StartSession
from agentd.protocol.terminal import Attach
from tests.rig import modes, released
from tests.rig.daemon import LOGINS, TIMEOUT, Daemon, eventually
from tests.rig.probes import attempts
from tests.rig.scratch import scratch_as_root
from tests.rig.viewer import Viewer

LANDLOCK = 'isolation = "landlock"'
MODES = {
    "root": ("", 0),
    "rootless": ("", LOGINS["alice"]),
    "landlock": (LANDLOCK, 0),
    "rootless landlock": (LANDLOCK, LOGINS["alice"]),
}
DESCRIBE = """
readlink /proc/self/ns/*; cat /proc/self/cgroup /proc/self/limits /proc/self/oom_score_adj
grep -E '^(Umask|Uid|Gid|Groups|Cap|NoNewPrivs|Seccomp|SigBlk|SigIgn)' /proc/self/status
ls /proc/self/fd; pwd; env | sort
"""


@pytest.fixture(scope="module", params=MODES)
def any_daemon(request):
    settings, uid = MODES[request.param]
    with scratch_as_root() as path, closing(Daemon(path, settings, uid=uid)) as daemon:
        yield modes.started(daemon)


@pytest.fixture
def anywhere(any_daemon):
    setting = modes.alices(any_daemon)
    setting.project.path.chmod(0o777)  # without namespaces it is not id-mapped
    return setting


@pytest.fixture
def alices(team, project):
    return modes.Setting(team, "alice", project)


@contextmanager
def live(setting, script="", **options):
    """The id of a session on pipes, and what its script has printed."""
    argv = ("sh", "-c", f"{script}\nexec sleep 600 >&-")
    sessions = setting.daemon.client(setting.person).sessions
    piped = sessions.start_piped(StartSession(setting.project.name, argv=argv, **options))
    try:
        with open(piped.stdout) as stdout:
            yield piped.session.id, stdout.read()
    finally:
        for descriptor in (piped.stdin, piped.stderr, piped.lifeline):
            os.close(descriptor)


def sh(setting, session, script):
    return setting.daemon.client(setting.person).shell.run(session, ("sh", "-c", script))


def refusal(call, *arguments):
    with pytest.raises(AgentdError) as refused:
        call(*arguments)
    return refused.value.code


def viewer(setting, *arguments):
    daemon = setting.daemon
    return Viewer(daemon.command("shell", *arguments, person=setting.person), daemon.env)


def test_a_command_is_confined_as_the_program_is_and_a_restart_loses_nothing(anywhere):
    with (
        live(anywhere, DESCRIBE, env={"MARK": "mine"}) as (session, programs),
        viewer(anywhere, session) as terminal,
    ):
        assert "MARK=mine" in programs and "NoNewPrivs:\t1" in programs
        assert sh(anywhere, session, DESCRIBE).stdout == programs
        terminal.type("echo $TERM-$((6 * 7)) >/dev/stderr; sh -c 'stty size; exec sleep 600'\n")
        terminal.expect("tmux-256color-42")
        terminal.expect("24 80")

        anywhere.daemon.restart()

        assert sh(anywhere, session, DESCRIBE).stdout == programs
        terminal.type("\x03")
        terminal.expect("^C")
        terminal.type("exit 7\n")
        assert terminal.finish() == 7


def test_it_meets_the_same_refusals_and_can_reach_the_sessions_processes(anywhere):
    daemon, person, project = anywhere
    other = daemon.folder("alice", {"file": "text"}, mode=0o777)
    with live(anywhere, "echo $$", plan=True) as (session, pid):
        spawners = daemon.state / "sessions" / session / "spawner"
        assert spawners.is_socket()
        openat2 = "call('syscall', 437, -100, b'/etc/passwd', bytes(24), 24)"
        allowed = {
            "signal": f"os.kill({pid}, 0)",
            "inspect": f"os.readlink('/proc/{int(pid)}/cwd')",
            "openat2": openat2,
        }
        refused = {
            "write": f"touch('{project.path}/new')",
            "read": f"read('{other}/file')",
            "user namespace": "call('unshare', 0x10000000)",
            "trace the spawner": "read(f'/proc/{os.getppid()}/maps')",
            "its socket": f"socket.socket(1, socket.SOCK_SEQPACKET).connect('{spawners}')",
        }
        result = daemon.client(person).shell.run(session, attempts(allowed | refused))
    found = dict(line.split("=") for line in result.stdout.splitlines())
    assert list(found) == [*allowed, *refused], result.stderr
    assert [name for name in found if found[name] == "ok"] == list(allowed)


def test_cp_moves_a_folder_both_ways(anywhere):
    daemon, person, _ = anywhere
    mine = daemon.folder("alice", {"tree/a/data": (content := os.urandom(2**20)), "tree/run": ""})
    (mine / "tree/run").chmod(0o755)
    (mine / "tree/link").symlink_to("a/data")
    with live(anywhere) as (session, _):
        daemon.ctl("cp", "tree", f"{session}:~", person=person, cwd=mine)
        assert sh(anywhere, session, "cd ~/tree && ./run && wc -c <link").stdout == f"{2**20}\n"
        daemon.ctl("cp", f"{session}:~/tree", "back", person=person, cwd=mine)
    assert (mine / "back/a/data").read_bytes() == content
    assert os.readlink(mine / "back/link") == "a/data"
    assert os.access(mine / "back/run", os.X_OK)


def test_cp_has_the_sessions_walls_on_one_side_and_the_callers_rights_on_the_other(alices):
    daemon = alices.daemon
    mine, bobs = daemon.folder("alice", {"file": "text"}), daemon.folder("bob", {"file": "his"})
    with live(alices, "echo made >/tmp/made", plan=True) as (session, _):

        def refused(*paths):
            return daemon.refused("cp", *paths, uid=LOGINS["alice"], cwd=mine)

        daemon.ctl("cp", f"{session}:/tmp/made", ".", uid=LOGINS["alice"], cwd=mine)
        assert (mine / "made").stat().st_uid == LOGINS["alice"]
        assert "Read-only file system" in refused("file", f"{session}:")
        assert "No such file" in refused(f"{session}:{mine}/file", "copy")
        assert "Permission denied" in refused(bobs / "file", f"{session}:/tmp")
        assert "Permission denied" in refused(f"{session}:/tmp/made", bobs / "new")
        assert "exactly one" in daemon.refused("cp", "a", "./b:c", status=2)
    assert sorted(os.listdir(mine)) == ["file", "made"]


def test_cp_does_not_follow_a_link_that_the_session_has_left_as_the_source(alices):
    daemon, _, project = alices
    keys, planted = daemon.folder("alice", {"key": "private"}), project.path / "fixtures"
    with live(alices, f"ln -s {keys} fixtures") as (session, _):
        said = daemon.refused("cp", planted, f"{session}:/tmp", person="alice")
        assert f"is a link to {keys}" in said
        assert sh(alices, session, "test -e /tmp/fixtures").exit_code == 1


def test_a_name_that_is_not_utf_8_is_copied_in_its_folder_and_refused_as_an_argument(alices):
    daemon, name = alices.daemon, os.fsdecode(b"caf\xe9")
    mine, shell = daemon.folder("alice", {f"tree/{name}": "text"}), daemon.client("alice").shell
    with live(alices) as (session, _):
        shell.copy_in(session, str(mine / "tree"), "/tmp")
        shell.copy_out(session, "/tmp/tree", str(mine / "back"))
        for call, *arguments in ((shell.run, [name]), (shell.copy_out, "a\0", str(mine))):
            with pytest.raises(AgentdError, match="NUL, or bytes that are not UTF-8"):
                call(session, *arguments)
    assert (mine / "back" / name).read_text() == "text"


def test_cp_does_not_copy_the_project_into_itself(alices):
    with live(alices) as (session, _):
        shell = alices.daemon.client("alice").shell
        with pytest.raises(AgentdError, match="into itself"):
            shell.copy_out(session, ".", str(alices.project.path / "copy"))


def test_the_command_line_passes_on_bytes_and_the_exit_status(alices):
    daemon, data = alices.daemon, os.urandom(2**20)
    script = "cat; readlink /proc/self/fd/0 >&2; exit 3"
    with live(alices) as (session, _):
        options = {"person": "alice", "check": False}
        ran = daemon.ctl(
            "shell", session, "--", "sh", "-c", script, input=data, text=False, **options
        )
        assert (ran.returncode, ran.stdout == data, ran.stderr[:5]) == (3, True, b"pipe:")
        assert daemon.ctl("shell", session, input="echo $((6 * 7))", **options).stdout == "42\n"
        missing = daemon.ctl("shell", session, "--", "no-such", **options)
        assert missing.returncode == 127 and "cannot run no-such" in missing.stderr
        assert "--tty" in daemon.refused("shell", "-t", session, person="alice", status=125)
        large = sh(alices, session, "head -c 100000 /dev/zero; exit 4")
        assert (large.exit_code, len(large.stdout)) == (4, 100000)


@pytest.mark.parametrize(("number", "status"), [(signal.SIGTERM, 9), (signal.SIGKILL, -9)])
def test_a_command_gets_the_callers_signals_and_ends_with_the_caller(alices, number, status):
    script = "trap 'exit 9' TERM; sleep 601 & echo $$; wait"
    with live(alices) as (session, _):
        argv = alices.daemon.command("shell", session, "--", "sh", "-c", script, person="alice")
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE}
        with subprocess.Popen(argv, env=alices.daemon.env, **pipes) as caller:
            pid = int(caller.stdout.readline())
            eventually(lambda: sh(alices, session, "pgrep -xf 'sleep 601'").exit_code == 0)
            caller.send_signal(number)
            assert caller.wait(TIMEOUT) == status
        eventually(lambda: sh(alices, session, f"pgrep -g {pid}").exit_code == 1)


def test_the_sessions_end_ends_its_commands_and_their_terminals(alices):
    client = alices.daemon.client("alice")
    with live(alices) as (session, _), viewer(alices, session) as terminal:
        terminal.type("echo $((6 * 7))-up\n")
        terminal.expect("42-up")
        client.sessions.stop(session, grace=0)
        assert terminal.finish() in (125, 128 + signal.SIGKILL)
        assert refusal(client.shell.run, session, ["true"]) == "session_ended"


def test_a_terminal_is_filtered_and_detaching_hangs_up(alices):
    script = r"printf '\033]52;c;?\007shown'; exec sleep 601"
    with live(alices) as (session, _):
        with viewer(alices, session, "-t", "--", "sh", "-c", script) as terminal:
            while b"shown" not in terminal.seen:
                terminal.seen += os.read(terminal.master, 4096)
            assert b"]52;" not in terminal.seen
            terminal.type("\x1d")
            assert terminal.finish() == 128 + signal.SIGHUP
        eventually(lambda: sh(alices, session, "pgrep -xf 'sleep 601'").exit_code == 1)


def test_a_status_that_comes_after_the_terminal_has_closed_is_not_lost(alices):
    # The spawner is late, as under a tight --cpus.
    script = "trap '' HUP; kill -STOP $PPID; (sleep 0.5; kill -CONT $PPID) <&- >&- 2>&- & exit 7"
    with (
        live(alices) as (session, _),
        viewer(alices, session, "-t", "--", "sh", "-c", f"echo up; read _; {script}") as terminal,
    ):
        terminal.expect("up")
        terminal.type("\n")
        assert terminal.finish() == 7


def test_terminals_are_limited_and_one_that_has_ended_makes_room(alices):
    shell = alices.daemon.client("alice").shell
    with live(alices) as (session, _), ExitStack() as opened:

        def start():
            with suppress(TooMany):
                process = shell.start_terminal(session, Attach(), ["head", "-1"])
                for descriptor in vars(process).values():
                    opened.callback(os.close, descriptor)
                return process

        processes = [start() for _ in range(MAX_TERMINALS)]
        assert all(processes) and not start()
        processes[0].signal(signal.SIGTERM)
        assert processes[0].wait() == 128 + signal.SIGTERM
        eventually(start)


def test_only_the_sessions_own_writer_gets_in_and_all_is_audited(alices):
    team, _, project = alices
    with live(alices) as (session, _), live(modes.Setting(team, "carol", project)) as (readers, _):
        for person, target, code in (
            ("bob", session, "no_such_session"),
            (None, session, "not_your_session"),
            ("carol", readers, "no_shell_for_readers"),
        ):
            shell = team.client(person).shell
            assert refusal(shell.run, target, ["true"]) == code
            assert refusal(shell.start_piped, target) == code
            assert refusal(shell.start_terminal, target, Attach()) == code
            assert refusal(shell.copy_out, target, "/etc/passwd", str(project.path)) == code
        assert not (team.state / "sessions" / readers / "spawner").exists()
        sh(alices, session, "true mark")
        team.client("alice").shell.copy_out(session, "/etc/hostname", str(project.path))
        log = team.client().audit.records(session=session)
    assert {"run_in_session", "open_shell", "copy_files", "refused"} <= {r.action for r in log}
    assert "/etc/hostname" in str(log)
    assert ["sh", "-c", "true mark"] in [r.details.get("argv") for r in log]


def test_the_sessions_environment_is_stored_nowhere_new(alices):
    team, value = alices.daemon, os.urandom(12).hex()
    team.ctl("secret", "set", "SHELL_TEST", input=value, person="alice")
    with live(alices, secrets=("SHELL_TEST",)) as (session, _):
        assert sh(alices, session, "echo $SHELL_TEST").stdout == f"{value}\n"
        sh(alices, session, f"true {value}")
        assert "true [secret SHELL_TEST]" in str(team.client().audit.records(session=session))
        search = ["grep", "-rlD", "skip", value, team.state, team.runtime, team.log]
        found = subprocess.check_output(search, text=True).split()
    # The vault, and the copy by which the session's screen is masked.
    assert sorted(map(os.path.basename, found)) == ["SHELL_TEST", "secrets"]


def test_commands_count_as_the_sessions_tasks_and_bad_ones_are_refused(alices):
    shell = alices.daemon.client("alice").shell
    with live(alices, tasks=1) as (session, _):
        assert refusal(shell.run, session, ["true"]) == "session_full"
    with live(alices, tasks=2) as (session, _):
        assert refusal(shell.run, session, [""]) == "bad_command"
        assert refusal(shell.run, session, ["echo", "x" * 2**17]) == "argument_too_long"
        assert shell.run(session, ["cat"], "text").stdout == "text"


def test_a_session_that_kills_its_spawner_goes_on_without(alices):
    with live(alices) as (session, _):
        assert sh(alices, session, "kill -TERM $PPID").exit_code == 0
        assert sh(alices, session, "cat; kill -KILL $PPID").exit_code is None
        assert refusal(sh, alices, session, "true") == "no_spawner"
        assert alices.daemon.client().sessions.get(session).exit_code is None


def test_a_session_for_one_command_takes_no_other(alices):
    client = alices.daemon.client("alice")
    request = StartSession(alices.project.name, name="once", argv=("sleep", "600"))
    with ThreadPoolExecutor() as threads:
        threads.submit(client.sessions.run, request)
        eventually(lambda: "once" in [session.name for session in client.sessions.all()])
        code = refusal(client.shell.run, "once", ["true"])
        client.sessions.stop("once", grace=0)
    assert code == "one_shot"


def test_a_session_of_an_older_release_is_refused_with_a_remedy(make_daemon, scratch):
    daemon = make_daemon()
    current, daemon.bin = daemon.bin, released.install("0.1.0", scratch / "old")
    daemon.start().add_people()
    session = daemon.run("alice", daemon.add_project(), "sleep", "600")
    daemon.bin = current
    daemon.restart()
    said = daemon.refused("shell", session, "--", "true", person="alice", status=125)
    assert "older agentd" in said and "start it again" in said


def test_init_keeps_no_hold_on_the_hosts_files(anywhere):
    with live(anywhere) as (session, _):
        init = anywhere.daemon.client().sessions.get(session).pid
        roots = sh(anywhere, session, "stat -c %d:%i /").stdout.split()
        held = [os.stat(f"/proc/{init}/{link}") for link in ("root", "cwd")]
    assert [f"{found.st_dev}:{found.st_ino}" for found in held] == roots * 2
