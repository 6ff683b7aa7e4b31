"""A terminal session, attached to or driven from outside."""

import json
import os
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from tests.rig.daemon import TIMEOUT, eventually
from tests.rig.viewer import Viewer

DETACH = "\x1d"
AWKWARD = ["a;", "-n", "#{pid}", "$HOME `id` \\ \" ' ~", "漢字 🙂", "two\nlines", "x" * 100_000]

# Like an agent's input box: it asks for bracketed paste, and ignores an Enter right after one.
INPUT_BOX = """
import json, os, sys, time, tty
tty.setraw(0)
os.write(1, b"\\x1b[?2004h" + b"filler\\r\\n" * 100 + b"ready\\r\\n")
data, box, pasted_at = b"", b"", 0
while True:
    data += os.read(0, 65536)
    if b"\\x1b[201~" in data:
        text, _, data = data.removeprefix(b"\\x1b[200~").partition(b"\\x1b[201~")
        box, pasted_at = box + text, time.monotonic()
    if data == b"\\r":
        data = b""
        if time.monotonic() - pasted_at > float(sys.argv[1]):
            with open("submitted", "a") as file:
                print(json.dumps(box.decode()), file=file)
            os.write(1, b"took %d\\r\\n" % len(box))
            box = b""
"""
KEY_LOGGER = """
import os, sys, tty
tty.setraw(0)
os.write(1, sys.argv[1].encode() + b"ready\\r\\n")
while True:
    os.write(1, b"got %r\\r\\n" % os.read(0, 100))
"""


def attach(team, session, *options, **more):
    return Viewer(team.command("attach", *options, session, person="alice"), team.env, **more)


def input_box(team, project, deaf_for=0.1):
    session = team.run("alice", project, "python3", "-c", INPUT_BOX, deaf_for)
    team.screen_with(session, "ready")
    return session


def submitted(project):
    return [json.loads(line) for line in (project.path / "submitted").read_text().splitlines()]


def test_run_attaches_and_the_detach_key_leaves_the_session_running(team, project):
    command = team.command("run", "-p", project.name, "-n", "work", person="alice")
    with Viewer(command, team.env) as viewer:
        viewer.expect("alice@")
        viewer.type("tty; echo $((6*7)) >/dev/stdout\r")
        viewer.expect("/dev/console")
        viewer.expect("42")
        viewer.type(DETACH)
        viewer.expect("agentctl attach work")
        assert viewer.finish() == 0

    with attach(team, "work") as viewer:
        viewer.expect("42")
        viewer.type("exit 3\r")
        viewer.expect("exited with status 3")
        assert viewer.finish() == 1


def test_resize_interrupt_and_job_control_work(team, project):
    session = team.run("alice", project)
    with attach(team, session, size=(30, 100)) as viewer:
        viewer.expect("alice@")
        viewer.type("stty size\r")
        viewer.expect("30 100")
        viewer.type("until [ \"$(stty size)\" = '20 70' ]; do sleep 0.1; done; echo re$?sized\r")
        viewer.resize(20, 70)
        viewer.expect("re0sized")
        viewer.type("sh -c 'echo be$?gun; exec cat -n'\r")
        viewer.expect("be0gun")
        viewer.type("\x1a")
        viewer.expect("Stopped")
        viewer.type("fg\rresumed\r")
        team.screen_with(session, "1\tresumed".expandtabs(3))
        viewer.type("\x03")
        eventually(lambda: team.client().terminal.screen(session).text.endswith("$"))
        viewer.type("echo status $?\r")
        viewer.expect("status 130")


def test_a_program_that_suspends_itself_does_not_hang_its_session(team, project):
    session = team.run("alice", project, "sh", "-c", "kill -STOP $$; echo went on; sleep 60")
    assert "went on" in team.screen_with(session, "went on")


def test_colour_paste_and_modified_keys_pass_through(team, project):
    wants = "\x1b[?2004h\x1b[>4;1m\x1b[38;2;1;2;3m"
    session = team.run("alice", project, "python3", "-c", KEY_LOGGER, wants)
    team.screen_with(session, "ready")
    with attach(team, session) as viewer:
        viewer.expect("38;2;1;2;3")
        viewer.type("\x1b[13;2u")
        eventually(lambda: {"13;2u", "27;2;13~"} & set(_sequences(team, session)))
        viewer.type("\x1b[200~pasted\x1b[201~")
        team.screen_with(session, "[201~")


def _sequences(team, session):
    return [
        line.partition("[")[2].rstrip("'")
        for line in team.client().terminal.logs(session).split("\n")
    ]


def test_no_key_leads_to_tmux_itself(team, project):
    session = team.run("alice", project, "python3", "-c", KEY_LOGGER, "")
    with attach(team, session) as viewer:
        viewer.expect("ready")
        viewer.type("\x02")
        team.screen_with(session, "\\x02")
        viewer.type(":")
        team.screen_with(session, "b':'")
    socket = next(team.runtime.glob(f"people/{team.client().people.get('alice').uid}/*.sock"))
    bound = subprocess.run(
        ["tmux", "-S", socket, "list-keys"], capture_output=True, text=True
    ).stdout
    assert "detach-client" in bound
    assert not any(word in bound for word in ("prompt", "menu", "new-", "split", "switch", "run-"))


def test_the_wheel_scrolls_back_and_a_message_still_arrives(team, project):
    session = input_box(team, project)
    with attach(team, session) as viewer:
        viewer.expect("ready")
        viewer.type("\x1b[<64;10;10M" * 2)
        viewer.expect("[3/")
        team.ctl("send", session, "while\nscrolled")
    assert submitted(project) == ["while\nscrolled"]


def test_a_watcher_can_neither_type_nor_resize(team, project):
    session = team.run("alice", project, "python3", "-c", KEY_LOGGER, "")
    with attach(team, session) as owner:
        owner.expect("ready")
        with attach(team, session, "--watch", size=(10, 40)) as watcher:
            watcher.expect("ready")
            watcher.type("w")
            owner.type("o")
            watcher.expect("got b'o'")
            assert team.client().terminal.screen(session).columns == 80
            watcher.type(DETACH)
            assert watcher.finish() == 0
    assert "w" not in team.client().terminal.screen(session).text


def test_awkward_text_arrives_byte_for_byte_as_a_message(team, project):
    session = input_box(team, project)
    for text in AWKWARD:
        team.ctl("send", session, text)
    team.ctl("send", session, "-", input="\ufefffrom\r\nstdin\r\n".encode(), text=False)
    assert submitted(project) == [*AWKWARD, "from\nstdin"]


def test_awkward_text_arrives_byte_for_byte_as_arguments(team, project):
    dump = "import json, sys; json.dump(sys.argv[1:], open('argv', 'w'))"
    team.client().sessions.wait(team.run("alice", project, "python3", "-c", dump, *AWKWARD))
    assert json.loads((project.path / "argv").read_text()) == AWKWARD


def test_messages_sent_at_once_are_not_mixed(team, project):
    session = input_box(team, project)
    texts = [letter * 5000 for letter in "abc"]
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda text: team.ctl("send", session, text), texts))
    assert sorted(submitted(project)) == texts


def test_a_message_that_the_program_ignores_is_reported(team, project):
    session = input_box(team, project, deaf_for=1000)
    assert "unconfirmed" in team.refused("send", session, "hello")


def test_a_line_that_the_kernel_would_cut_short_is_refused(team, project):
    session = team.run("alice", project, "cat")
    assert "would lose" in team.refused("send", session, "x" * 5000)
    assert "control character" in team.refused("send", session, "a\x1b[201~b")


def test_similar_names_stay_distinct(team, project):
    names = ["a.b", "a_b", "a", "a-b"]
    for name in names:
        team.run("alice", project, "sh", "-c", f"echo [{name}]; sleep 600", options=["-n", name])
    team.ctl("stop", "a")
    for name in set(names) - {"a"}:
        assert team.screen_with(name, "]") == f"[{name}]"
    start = ("run", "-d", "-p", project.name, "-n")
    assert "cannot be the name" in team.refused(*start, "a:b", person="alice")
    assert "already have" in team.refused(*start, "a.b", person="alice")


@pytest.mark.parametrize("backend", ["trio", "asyncio"])
def test_a_long_path_and_the_c_locale_do_no_harm(make_daemon, scratch, backend):
    long = scratch / ("long" * 40)
    folders = {"AGENTD_STATE_DIR": f"{long}/state", "AGENTD_RUNTIME_DIR": f"{long}/run"}
    daemon = make_daemon(f'backend = "{backend}"', env={"LC_ALL": "C", **folders})
    daemon.socket = long / "run/control.sock"
    project = daemon.start().add_people().add_project()

    session = daemon.run("alice", project, "cat")
    daemon.ctl("send", session, "漢字")

    assert daemon.ctl("screen", session).stdout == "漢字\n漢字\n"
    assert daemon.sh("alice", project, "echo piped").stdout == "piped\n"


def test_a_session_that_dies_at_the_start_shows_its_own_words(team, project):
    command = team.command("run", "-p", project.name, person="alice")
    with Viewer([*command, "--", "sh", "-c", "echo no config >&2; exit 78"], team.env) as viewer:
        assert viewer.finish() == 1
        assert b"no config" in viewer.seen
        assert b"exited with status 78" in viewer.seen

    said = team.refused("run", "-d", "-p", project.name, "--", "no-such-program", person="alice")
    assert "cannot run no-such-program" in said
    assert "status 127" in said


def test_the_log_holds_the_last_line_of_a_flood_and_cannot_drive_a_terminal(team, project):
    session = team.run("alice", project, "sh", "-c", "seq 200000; printf '\\033]0;x\\007last'")
    team.ctl("wait", session)
    assert team.ctl("logs", session, "--tail", 2).stdout == "200000\nlast\n"


def test_wait_gives_up_in_time_and_notices_an_early_end(team, project):
    session = team.run("alice", project, "sleep", "600")
    assert team.ctl("wait", session, "--for", "running").stdout == "running\n"
    assert "still running" in team.refused("wait", session, "--timeout", "0.1s")
    team.ctl("stop", session)
    assert "ended before" in team.refused("wait", session, "--for", "idle")


def tmux_server(daemon):
    for pid in (
        (Path(daemon.client().daemon.status().cgroup) / "helpers/cgroup.procs").read_text().split()
    ):
        with suppress(FileNotFoundError, ProcessLookupError):
            if Path(f"/proc/{pid}/comm").read_text() == "tmux: server\n":
                return int(pid)
    raise AssertionError("there is no tmux server")


@contextmanager
def paused(pid):
    os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(pid, signal.SIGCONT)


def test_a_paused_tmux_costs_a_bounded_wait_and_no_session(make_daemon):
    daemon = make_daemon().start().add_people()
    project = daemon.add_project()
    session = daemon.run("alice", project, "cat")
    server = tmux_server(daemon)
    assert Path(f"/proc/{server}").stat().st_uid == daemon.client().people.get("alice").uid

    with paused(server):
        assert "paused" in daemon.refused("send", session, "lost")
        assert daemon.json("show", session)["state"] == "running"
        assert daemon.sh("alice", project, "echo fine").stdout == "fine\n"

    daemon.ctl("send", session, "again")
    assert daemon.ctl("screen", session).stdout == "again\nagain\n"


def test_an_upgraded_tmux_is_named_as_the_cause_and_costs_no_session(make_daemon, scratch):
    tmux = scratch / "tmux"
    tmux.symlink_to("/usr/bin/tmux")
    daemon = make_daemon(f'[terminal]\ntmux = "{tmux}"').start().add_people()
    session = daemon.run("alice", daemon.add_project(), "sh", "-c", "echo alive; sleep 600")
    daemon.kill()
    tmux.unlink()
    tmux.write_text("#!/bin/sh\necho 'protocol version mismatch (client 9, server 8)' >&2; exit 1")
    tmux.chmod(0o755)
    daemon.start()

    assert "protocol version mismatch" in daemon.refused("screen", session)
    assert daemon.json("show", session)["state"] == "running"

    tmux.unlink()
    tmux.symlink_to("/usr/bin/tmux")
    assert daemon.screen_with(session, "alive") == "alive"


def test_a_tmux_whose_passthrough_cannot_be_turned_off_is_refused(make_daemon, scratch):
    tmux = scratch / "tmux"
    tmux.write_text("#!/bin/sh\necho tmux 3.2a")
    tmux.chmod(0o755)
    daemon = make_daemon(f'[terminal]\ntmux = "{tmux}"').start().add_people()
    said = daemon.refused("run", "-d", "-p", daemon.add_project().name, person="alice")
    assert "install tmux 3.3 or later" in said


def filters(pid):
    return int(Path(f"/proc/{pid}/status").read_text().partition("Seccomp_filters:")[2].split()[0])


def relay_of(daemon):
    helpers = Path(daemon.client().daemon.status().cgroup, "helpers/cgroup.procs")
    for pid in helpers.read_text().split():
        with suppress(FileNotFoundError, ProcessLookupError):
            if Path(f"/proc/{pid}/comm").read_text() == "agentd-relay\n":
                return int(pid)
    return None


@pytest.mark.parametrize("restart", [False, True])
def test_a_killed_relay_ends_its_sessions_and_the_next_start_works(make_daemon, restart):
    daemon = make_daemon().start().add_people()
    project = daemon.add_project()
    session = daemon.run("alice", project, "sh", "-c", "trap '' HUP TERM; echo up; sleep 600")
    daemon.screen_with(session, "up")
    relay, uid = relay_of(daemon), daemon.client().people.get("alice").uid
    status = Path(f"/proc/{relay}/status").read_text()
    assert f"Uid:\t{uid}\t{uid}\t{uid}\t" in status
    assert filters(relay) == filters(daemon.process.pid) + 1

    if restart:
        daemon.kill()
    os.kill(relay, signal.SIGKILL)
    if restart:
        daemon.start()

    assert daemon.client().sessions.wait(session, timeout=TIMEOUT).ended_by == "terminal_lost"
    daemon.screen_with(daemon.run("alice", project, "sh", "-c", "echo again; sleep 600"), "again")


def test_no_tmux_client_runs_as_root_and_nothing_outlasts_its_session(make_daemon, scratch):
    tmux, calls = scratch / "tmux", scratch / "calls"
    calls.touch()
    calls.chmod(0o666)
    tmux.write_text(f'#!/bin/sh\necho "$(id -u) $*" >> {calls}\nexec /usr/bin/tmux "$@"')
    tmux.chmod(0o755)
    daemon = make_daemon(f'[terminal]\ntmux = "{tmux}"').start().add_people()
    session = daemon.run("alice", daemon.add_project(), "sh", "-c", "echo up; sleep 600")
    with attach(daemon, session) as viewer:
        viewer.expect("up")
        daemon.ctl("stop", session)
        viewer.finish()
    relay, server = relay_of(daemon), tmux_server(daemon)
    descriptors = Path(f"/proc/{relay}/fd")
    eventually(lambda: not any("/dev/pt" in str(fd.resolve()) for fd in descriptors.iterdir()))
    eventually(lambda: len(Path(f"/proc/{server}/task/{server}/children").read_text().split()) == 1)
    helpers = Path(daemon.client().daemon.status().cgroup, "helpers")

    assert daemon.kill(signal.SIGTERM) == 0

    eventually(lambda: not helpers.exists() or not (helpers / "cgroup.procs").read_text())
    lines = calls.read_text().splitlines()
    assert [line for line in lines if line.startswith("0 ")] == ["0 -V"]
    for command in ("new-session", "list-sessions", "attach-session", "kill-window", "kill-server"):
        assert any(command in line for line in lines)
