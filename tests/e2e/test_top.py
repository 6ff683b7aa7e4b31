"""`agentctl top` in a real terminal, with real sessions. Claude Code is the agent that waits."""

import re

import pytest

from agentd.protocol.sessions import StartSession
from tests.rig.agents import new_bench
from tests.rig.daemon import LOGINS, eventually, give
from tests.rig.display import Display
from tests.rig.folders import shared
from tests.rig.gated import CURL
from tests.rig.provider import hold, run, say


@pytest.fixture(scope="module")
def shared_bench():
    with new_bench() as made:
        yield made


@pytest.fixture
def bench(shared_bench):
    yield shared_bench
    shared_bench.stop_all()


@pytest.fixture
def daemon(bench):
    return bench.daemon


@pytest.fixture
def project(daemon):
    return daemon.add_project("alice", {"a.txt": "a\n"}, editors=["bob"])


def start(daemon, project, name, script="exec cat", person="alice"):
    request = StartSession(project.name, name=name, argv=("bash", "-c", script), checkpoint=False)
    return daemon.client(person).sessions.start(request).id


def top(daemon, person=None, **options):
    return Display(daemon, daemon.command("top", uid=LOGINS.get(person, 0)), **options)


def row(screen, name):
    """The cells of a session's line in the table."""
    lines = (line[1:].split() for line in screen.splitlines())
    return next((cells for cells in lines if cells[:1] == [name] and len(cells) >= 9), [])


def is_first(screen, name):
    return bool(row(screen.splitlines()[2], name))


def test_it_shows_a_person_their_own_sessions_as_they_come_work_and_go(daemon, project):
    start(daemon, project, "theirs", person="bob")
    with top(daemon, "alice") as display:
        display.shows("No session is here", "enter attach", "q quit")
        busy = start(daemon, project, "busy", "echo first words; while :; do sleep 0.2; done")
        screen = display.until(lambda s: re.search(r"\d+% +[\d.]+[KM]", " ".join(row(s, "busy"))))
        assert row(screen, "busy")[:5] == ["busy", "alice", project.name, "shell", "running"]
        assert "theirs" not in display.shows("first words")
        daemon.client().sessions.stop(busy, grace=0)
        display.until(lambda shown: "exit" in row(shown, "busy"))
        display.press("q")
        display.shows("EXIT 0")


def test_keys_send_attach_and_stop(daemon, project):
    start(daemon, project, "first")
    second = start(
        daemon, project, "second", "echo ready; while read l; do echo got:$l; done", "bob"
    )
    with top(daemon) as display:
        display.shows("first", "second")
        display.press("Down")
        display.shows("second (bob", "ready")
        display.press("s")
        display.shows("Send to second")
        display.type("quax [b]")
        display.press("Enter")
        display.shows("got:quax [b]")

        display.press("Enter")
        display.until(lambda shown: "ready" in shown and "PERSON" not in shown)
        display.type("by hand\r")
        display.shows("got:by hand")
        display.press("C-]")
        display.shows("PERSON", "got:by hand")

        display.press("x")
        display.shows("Stop second")
        display.press("y")
        display.until(lambda shown: "exit" in row(shown, "second"))
    assert [session.name for session in daemon.client().sessions.all()] == ["first"]
    assert daemon.client().sessions.get(second).ended_by == "stop"


def test_a_refused_host_is_marked_and_one_key_allows_it(bench, daemon, project):
    host = f"127.0.0.1:{bench.provider.port}"
    fetch = f"{CURL} -p -o /dev/null http://{host}/ 2>/dev/null"
    start(daemon, project, "fetch", f"until {fetch}; do sleep 0.5; done; echo reached; cat")
    with top(daemon) as display:
        assert "reached" not in display.shows("! fetch", "refused: ")
        display.press("h")
        display.shows("Let fetch")
        display.press("Enter")
        display.shows("reached")


def test_an_agent_that_waits_comes_first_and_is_approved_from_here(bench, daemon, project):
    start(daemon, project, "older")
    agent = bench.run("claude", project, "-n", "asks", "--", "--permission-mode", "manual")
    with top(daemon, size=(200, 50)) as display:
        display.until(lambda shown: "idle" in row(shown, "asks") and is_first(shown, "older"))
        bench.send(agent, run("touch approved; rm -rf ./nothing"))
        display.shows("1 waiting", "asks (alice", "touch approved")
        display.until(lambda shown: is_first(shown, "asks"))
        display.press("a")
        display.shows("y approve", "touch approved; rm -rf ./nothing")
        display.resize(80, 24)
        display.until(lambda shown: "y approve" in shown and "touch approved" in shown)
        assert not (project.path / "approved").exists()
        display.press("y")
        eventually((project.path / "approved").exists)
        display.until(lambda shown: re.fullmatch(r"[\d.]+k?", (row(shown, "asks") or [""] * 9)[8]))


def test_each_turn_has_a_checkpoint_and_the_last_can_be_undone_alone(bench, daemon, project):
    agent = bench.run("claude", project, "--", "--dangerously-skip-permissions")
    history = daemon.client().history
    for turn in ("one", "two"):
        taken = len(history.checkpoints(agent))
        bench.send(agent, hold(turn))
        eventually(lambda taken=taken: len(history.checkpoints(agent)) > taken)
        assert "middle of a turn" in daemon.refused("undo", agent)
        (project.path / turn).write_text(turn)
        give(project.path / turn, LOGINS["alice"])
        bench.provider.release(turn)
        bench.wait(agent, "idle")
    assert [each.occasion for each in history.checkpoints(agent)] == ["start", "turn", "turn"]
    daemon.ctl("undo", agent, "--last-turn")
    assert (project.path / "one").exists() and not (project.path / "two").exists()
    assert bench.reply(agent, say("still here")) == "still here\n"


def test_a_long_list_scrolls_filters_and_fits_any_size(daemon, project):
    for number in range(14):
        start(
            daemon, project, f"a-session-with-a-very-long-name-{number:02}", f"echo N{number}; cat"
        )
    with top(daemon, env={"NO_COLOR": "1"}) as display:
        display.shows("14 sessions", "N0")
        display.until(lambda shown: shown.splitlines()[1].rstrip().endswith("TOKENS"))
        assert not re.search(r"\x1b\[(?:\d+;)*(?:3[1-6]|9[1-6])[;m]", display.text(colours=True))
        display.press("End")
        display.shows("N13")
        display.resize(180, 40)
        display.until(lambda shown: "N13" in shown.splitlines()[2])
        display.press("/")
        display.shows("Show only")
        display.type("name-07\r")
        display.shows("showing: name-07", "N7")
        display.until(lambda shown: shown.count("running") == 1)


def test_a_sessions_screen_cannot_drive_the_watchers_terminal(daemon, project):
    script = r"printf '\033]8;;http://example.org\033\\link\033]8;;\033\\ [bold]x \033[31mred'; cat"
    start(daemon, project, "odd", script)
    with top(daemon) as display:
        display.shows("link [bold]x red")
        shown = display.text(colours=True)
    assert "example.org" not in shown and "\x1b[31mred" in shown


def test_it_rides_out_a_restart_of_the_daemon(daemon, project):
    start(daemon, project, "before")
    with top(daemon) as display:
        display.shows("before")
        daemon.kill()
        display.shows("reconnecting")
        daemon.start()
        start(daemon, project, "after")
        display.shows("2 sessions", "before", "after")


def test_in_a_pipe_it_prints_the_table_once(daemon, project):
    start(daemon, project, "one")
    assert row(" " + daemon.ctl("top").stdout.splitlines()[1], "one")
    (listed,) = daemon.json("top")
    assert listed["name"] == "one" and listed["memory"] > 0 and listed["tokens"] == 0


def test_it_names_held_changes(daemon):
    project = shared(daemon, repository=True)
    with top(daemon, "alice") as display:
        start(daemon, project, "holder", "git config a.b c; exec cat")
        display.shows("* holder", "held: .git/config")
