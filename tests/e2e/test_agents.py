"""What does not depend on the CLI, tried with Claude Code, which starts quickest."""

import json
import os
import shutil
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from agentd.client.logins import LoginCalls
from agentd.errors import Conflict
from agentd.protocol.logins import ImportLogin
from agentd.protocol.messages import Ask
from agentd.protocol.projects import Role
from agentd.protocol.sessions import StartSession
from tests.rig import clis, gated, web
from tests.rig.agents import every_cli, new_bench, profile_of
from tests.rig.daemon import LOGINS, eventually, give, unique
from tests.rig.provider import call, fail, hold, run, say

MANUAL = ("--", "--permission-mode", "manual")


@pytest.fixture(scope="module")
def shared():
    with new_bench() as made:
        yield made


@pytest.fixture
def bench(shared):
    yield shared
    shared.stop_all()


@pytest.fixture
def project(bench):
    return bench.daemon.add_project("alice", editors=["bob"], readers=["carol"])


def resume(bench, *arguments, person="alice"):
    resumed = bench.ctl("claude", "resume", "-d", "--json", *arguments, person=person)
    return bench.wait(json.loads(resumed.stdout)["id"], "idle")


def refusal(bench, *arguments, person="alice"):
    result = bench.ctl("claude", *arguments, person=person, check=False)
    assert result.returncode == 1, result
    return result.stderr


def fake_claude(bench, script):
    """The search path that leads to it."""
    folder = bench.daemon.folder("alice", {"claude": f"#!/bin/sh\n{script}"})
    (folder / "claude").chmod(0o755)
    return (str(folder),)


def ask(bench, project, search_path):
    session = StartSession(project.name, agent="claude", search_path=search_path, checkpoint=False)
    return bench.daemon.client("alice").messages.ask(Ask(session, "hello")).reply


@contextmanager
def also_set(daemon, settings):
    before = daemon.config.read_text()
    try:
        daemon.config.write_text(before + settings)
        daemon.client().service.reload()
        yield
    finally:
        daemon.config.write_text(before)
        daemon.client().service.reload()


def test_an_install_is_checked_as_a_grant(bench, project):
    bobs = bench.daemon.folder("bob", {"claude": "#!/bin/sh\n"}, mode=0o755)
    (bobs / "claude").chmod(0o755)
    alices = bench.daemon.folder("alice")
    (alices / "claude").symlink_to(bobs / "claude")
    arguments = ("run", "-d", "-p", project.name, "-a", "claude")
    for folder in (bobs, alices):
        refused = bench.daemon.refused(*arguments, uid=LOGINS["alice"], env={"PATH": str(folder)})
        assert "does not belong to your Unix account" in refused
    bench.daemon.ctl(*arguments, uid=LOGINS["bob"], env={"PATH": str(bobs)})
    bobs.chmod(0o700)
    listed = bench.daemon.ctl("agent", "list", uid=LOGINS["alice"], env={"PATH": str(bobs)})
    assert str(bobs) not in listed.stdout


def test_a_cli_installed_from_inside_a_session_is_found(bench, project):
    arguments = ("ask", project.name, "hello", "-a", "cursor")
    assert "no `cursor-agent` was found" in bench.daemon.refused(*arguments, person="bob")
    install = "cd ~/.local/bin; printf '#!/bin/sh\\necho inside' >cursor-agent; chmod +x cursor-*"
    bench.daemon.sh("bob", project, install)
    assert bench.daemon.ctl(*arguments, person="bob").stdout == "inside\n"


def test_policy_names_the_install_the_hosts_and_the_inner_sandbox(bench, project):
    policy = bench.ctl("claude", "policy", "-p", project.name, "-a", "claude").stdout
    for expected in ("your install of claude", "api.anthropic.com", "own sandbox is turned off"):
        assert expected in policy


def test_a_claude_too_old_for_agents_md_gets_the_prompt_privately(bench, project):
    script = '[ "$1" = --version ] && echo VERSION || cat /etc/claude-code/CLAUDE.md'
    bench.set_prompt(project, "The codeword is PLUM.")
    for version, is_private in (("2.1.233", True), ("unknown", True), ("2.1.284", False)):
        told = ask(bench, project, fake_claude(bench, script.replace("VERSION", version)))
        assert "Limits of this session" in told
        assert ("PLUM" in told) is is_private


def test_starts_at_once_share_one_version_probe(bench, project):
    bench.set_prompt(project, "A prompt is what makes the version matter.")
    script = 'if [ "$1" = --version ]; then echo probed >>~/probes; sleep 1; echo 9.9; fi'
    search_path = fake_claude(bench, script)
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda _: ask(bench, project, search_path), range(4)))
    assert (bench.daemon.home("alice") / "probes").read_text() == "probed\n"


def test_no_queued_version_probe_runs_once_access_is_revoked(bench):
    daemon, search_path = bench.daemon, fake_claude(bench, "echo >>~/queued; read x <~/go; exit 1")
    project, home = daemon.add_project("bob", editors=["alice"]), daemon.home("alice")
    bench.set_prompt(project, "A prompt is what makes the version matter.")
    os.mkfifo(home / "go", 0o644)
    request = StartSession(project.name, agent="claude", search_path=search_path)
    sessions = daemon.client("alice").sessions
    with ThreadPoolExecutor() as pool:
        starts = [pool.submit(sessions.start, request) for _ in range(3)]
        eventually(lambda: len(sessions.all()) == 3 and (home / "queued").exists())
        pool.submit(daemon.ctl, "project", "unshare", project.name, "alice")
        eventually(lambda: all(session.ended_by for session in sessions.all()))
        (home / "go").write_text("\n")
    assert {start.exception().code for start in starts} == {"session_ended"}
    assert (home / "queued").read_text() == "\n"


def test_only_so_many_folders_of_a_search_path_are_searched(bench):
    def found(search_path):
        agents = bench.daemon.client("alice").agents.all(search_path)
        return next(agent.path for agent in agents if agent.name == "claude")

    (folder,) = fake_claude(bench, "")
    assert found((*["/x"] * 255, folder)) == f"{folder}/claude" != found((*["/x"] * 256, folder))


@pytest.mark.parametrize(
    ("agent", "files"),
    [
        ("codex", {"AGENTS.md": "Theirs.\n" * 5200}),
        ("codex", {"AGENTS.override.md": "Theirs.\n"}),
        ("pi", {"AGENTS.override.md": "Theirs.\n"}),
    ],
)
def test_the_prompt_arrives_beside_a_large_or_overriding_file(bench, agent, files):
    project = bench.daemon.add_project("alice", files)
    bench.set_prompt(project, f"The codeword is FOR-{project.name}.")
    bench.ask(agent, project, "hello")
    assert bench.provider.saw(f"FOR-{project.name}")


def test_ask_continues_a_conversation_of_the_same_person_and_mode_only(bench, project):
    first = json.loads(bench.ask("claude", project, f"KEPT-A {say('one')}", "--json").stdout)
    assert first["reply"] == "one"
    assert bench.ask("claude", project, "-", "--continue", input=say("two")).stdout == "two\n"
    assert "KEPT-A" in bench.provider.last_turn_with(say("two"))
    by_id = ("ask", project.name, "again", "--conversation", first["conversation"])
    assert "no saved conversation" in refusal(bench, *by_id, person="bob")
    assert "no saved conversation" in refusal(bench, *by_id, "--channel")
    assert "no earlier" in refusal(bench, "ask", project.name, "again", "--continue", "--plan")


def test_a_failed_ask_says_why(bench, project):
    assert "the mock refuses" in refusal(bench, "ask", project.name, fail())
    assert "timeout" in refusal(bench, "ask", project.name, hold("never"), "--timeout", "2s")
    assert "choose one with -a" in refusal(bench, "ask", project.name, "hello", "-a", "shell")


def test_a_command_is_obeyed_only_when_a_writer_asks_for_that(bench, project):
    writer = bench.run("claude", project)
    bench.daemon.ctl("send", writer, "--command", "!touch by-command")
    eventually((project.path / "by-command").exists)
    reader = bench.run("claude", project, person="carol")
    assert "read-only" in refusal(bench, "send", reader, "--command", "!id", person="carol")
    answer = bench.ctl("claude", "send", reader, "--wait", say("read"), person="carol")
    assert answer.stdout == "read\n"
    assert "This turn is read-only" in bench.provider.last_turn_with(say("read"))


def test_two_sends_at_once_and_a_long_one_arrive_whole_and_leave_a_draft_alone(bench, project):
    session = bench.run("claude", project)
    bench.daemon.ctl("send", session, "--no-enter", "UNSENT draft")
    long = "a; -n #{pid} 漢字\n" * 1500 + say("long")
    with ThreadPoolExecutor() as pool:
        replies = pool.map(lambda text: bench.reply(session, text), (long, say("short")))
    assert list(replies) == ["long\n", "short\n"]
    assert json.dumps(long, ensure_ascii=False)[1:-1] in bench.provider.last_turn_with(say("long"))
    assert not bench.provider.saw("UNSENT")


def test_the_late_end_of_an_earlier_turn_is_not_taken_for_the_reply(bench, project):
    script = """
        printf '──\\n\u276f\\n──\\n  '
        read -r message
        echo '{"last_assistant_message": "earlier"}' | /etc/agentd/hook finished; sleep 0.1
        echo '{}' | /etc/agentd/hook prompted; sleep 1
        echo '{"last_assistant_message": "this"}' | /etc/agentd/hook finished
        read -r message
    """
    request = StartSession(project.name, agent="claude", search_path=fake_claude(bench, script))
    session = bench.daemon.client("alice").sessions.start(request).id
    assert bench.reply(session, "hello") == "this\n"


def test_nothing_is_typed_into_a_trust_dialog(bench, project):
    distrust = json.dumps({"projects": {str(project.path): {"hasTrustDialogAccepted": False}}})
    (bench.daemon.home("bob") / ".claude.json").write_text(distrust)
    started = bench.ctl("claude", "run", "-d", "-p", project.name, "-a", "claude", person="bob")
    session = bench.wait(started.stdout.strip(), "waiting")
    assert "nothing was typed" in bench.daemon.refused("send", session, "yes")
    assert "not a request for approval" in bench.daemon.refused("approve", session)
    assert "waiting" in bench.daemon.ctl("ps").stdout
    bench.daemon.screen_with(session, "No, exit")


def test_resume_says_why_not_and_never_crosses_person_or_mode(bench, project):
    unused = bench.run("claude", project)
    assert "still running" in refusal(bench, "resume", "-d", unused)
    bench.await_hook(unused, "started")
    bench.crash(unused)
    assert "no saved conversation" in refusal(bench, "resume", "-d", unused)

    session = bench.run("claude", project, person="bob")
    bench.reply(session, say("hello"))
    bench.stop(session)
    assert "not act in it" in refusal(bench, "resume", "-d", session)
    assert "not found" in refusal(bench, "resume", "-d", session, person="carol")
    assert "never passes" in bench.daemon.refused("resume", "-d", session)
    bench.daemon.client().projects.share(project.name, "bob", Role.READER)
    assert "another mode" in refusal(bench, "resume", "-d", session, person="bob")


def test_resume_keeps_the_options_and_does_not_send_the_first_message_again(bench, project):
    session = bench.run("claude", project, "--plan", *MANUAL, say("opening"))
    bench.daemon.screen_with(session, "● opening")
    bench.await_saved('"text":"opening"')
    bench.stop(session)
    resumed = resume(bench, session)
    for expected in ("● opening", "manual mode"):
        bench.daemon.screen_with(resumed, expected)
    assert bench.daemon.client().sessions.get(resumed).read_only
    bench.reply(resumed, say("later"))
    assert bench.provider.last_turn_with(say("later")).count(say("opening")) == 1


def test_a_resumed_session_has_the_changes_since_its_first_start(bench, project):
    session = bench.run("claude", project, "-n", "twice")
    bench.reply(session, say("hello"))
    (project.path / "first").touch()
    bench.stop(session)
    (project.path / "meanwhile").touch()
    resumed = resume(bench, session)
    (project.path / "second").touch()
    changes = bench.daemon.json("diff", "twice", person="alice")["changes"]
    assert [change["path"] for change in changes] == ["first", "second"]
    bench.stop(resumed)
    bench.daemon.ctl("undo", "twice", person="alice")
    assert os.listdir(project.path) == ["meanwhile"]


def test_one_conversation_is_adopted_from_an_unconfined_home(bench, project):
    earlier = bench.daemon.folder("alice", {".claude/.credentials.json": "private"})
    environment = {
        "HOME": earlier,
        "ANTHROPIC_BASE_URL": bench.provider.url,
        "ANTHROPIC_AUTH_TOKEN": "dummy",
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
    }
    argv = [clis.command("claude"), "--print", "--output-format=json", "KEPT-OUTSIDE"]
    done = subprocess.run(argv, env=environment, cwd=earlier, input=b"", capture_output=True)
    conversation = json.loads(done.stdout)["session_id"]
    give(earlier, LOGINS["alice"])
    adopt = ("--adopt", "-p", project.name, "-a", "claude", "--from", earlier, conversation)
    assert "not a folder of your Unix account" in refusal(
        bench, "resume", "-d", *adopt, person="bob"
    )
    bench.reply(resume(bench, *adopt), say("adopted"))
    assert "KEPT-OUTSIDE" in bench.provider.last_turn_with(say("adopted"))
    assert not (bench.daemon.home("alice") / ".claude/.credentials.json").exists()


def test_waiting_is_notified_and_outlasts_the_daemon(bench, project, scratch):
    posted = []

    def webhook(connection):
        posted.append(json.loads(web.read_request(connection)[1]))
        connection.sendall(b"HTTP/1.1 204 No Content\r\n\r\n")

    with web.Server(webhook) as server:
        command = json.dumps(["sh", "-c", f"cat >> {scratch}/notified"])
        settings = f'[notify]\ncommand = {command}\nwebhook = "http://127.0.0.1:{server.port}/"\n'
        linked = f'console_url = "https://example.org"\n{bench.daemon.config.read_text()}'
        with gated.reloaded(bench.daemon, f"{linked}\n{settings}"):
            session = bench.run("claude", project, *MANUAL)
            bench.send(session, run("touch approved"))
            [event] = eventually(lambda: posted)
            eventually(
                lambda: (scratch / "notified").exists() and (scratch / "notified").read_text()
            )
    assert (event["session"], event["person"]) == (session, "alice")
    assert event["url"] == f"https://example.org/sessions/{session}"
    assert json.loads((scratch / "notified").read_text()) == event
    bench.daemon.restart()
    bench.wait(session, "waiting")
    assert "something else" in bench.daemon.refused("approve", session, "--id", "stale")
    assert "touch approved" in bench.daemon.json("approve", session)["request"]
    eventually((project.path / "approved").exists)


def test_after_a_crash_an_agents_session_is_resumable_and_a_checks_home_is_gone(bench, project):
    daemon, sessions = bench.daemon, bench.daemon.client().sessions
    agent = bench.run("claude", project)
    bench.reply(agent, say("before the crash"))
    bench.await_saved("before the crash")
    shell = daemon.run("alice", project, "sleep", "600")
    inits = [session.pid for session in sessions.all()]
    (scratch_home := daemon.home("alice").with_name("trial-0123abcd")).mkdir()

    daemon.kill()
    for pid in inits:
        os.kill(pid, signal.SIGKILL)
    daemon.start()

    assert [sessions.wait(each).resumable for each in (agent, shell)] == [True, False]
    daemon.screen_with(resume(bench, agent), "before the crash")
    eventually(lambda: not scratch_home.exists())


def stand_in(bench, command):
    folder = bench.daemon.folder("alice")
    shutil.copy(clis.STAND_INS / command, folder)
    return {"uid": LOGINS["alice"], "env": {"PATH": str(give(folder, LOGINS["alice"]))}}


def test_muse_can_open_every_ancestor_and_learns_no_name_of_the_host(bench, project):
    answer = bench.daemon.ctl("ask", project.name, "hi", "-a", "muse", **stand_in(bench, "muse"))
    assert "not verified against the real CLI" in answer.stderr
    seen = json.loads(answer.stdout)
    assert set(seen["ancestors"]) == set(map(str, project.path.parents))
    beside = set(seen["ancestors"][str(project.path.parent)])
    assert project.path.name in beside and len(beside) == 2  # the other is its own install
    assert seen["ancestors"]["/var"] == ["tmp"]
    assert "Limits of this session" in seen["argv"][-1]


def test_muse_starts_from_its_launcher_and_sees_nothing_else_of_that_folder(bench, project):
    launcher = '#!/bin/sh\ncd "${0%/*}"; ls -A; exec "./muse-bin-$(cat .muse-version)"\n'
    program = "#!/bin/sh\necho updates off: $MUSE_NO_AUTO_UPDATE\n"
    files = {"muse": launcher, "muse-bin-1.4": program, ".muse-version": "1.4", "other": ""}
    folder = bench.daemon.folder("alice", files)
    for name in ("muse", "muse-bin-1.4"):
        (folder / name).chmod(0o755)
    caller = {"uid": LOGINS["alice"], "env": {"PATH": str(folder)}}
    answer = bench.daemon.ctl("ask", project.name, "hi", "-a", "muse", **caller).stdout
    assert answer.splitlines() == [".muse-version", "muse", "muse-bin-1.4", "updates off: 1"]


@pytest.mark.parametrize(("version", "is_known"), [("1.20.0", 1), ("2.0.1", 1), ("3.0.0", 0)])
def test_a_major_version_that_the_profile_lacks_is_warned_of(bench, project, version, is_known):
    folder = bench.daemon.folder("alice", {"opencode": f'#!/bin/sh\necho v{version} "$@"\n'})
    (folder / "opencode").chmod(0o755)
    caller = {"uid": LOGINS["alice"], "env": {"PATH": str(folder)}}
    answer = bench.daemon.ctl("ask", project.name, "hi", "-a", "opencode", **caller)
    assert ("knows only 1.x and 2.x" in answer.stderr) != is_known
    assert ("--standalone" in answer.stdout) == (version >= "2")


def test_no_account_is_lent_to_a_version_that_would_keep_a_copy_of_it(bench, project):
    folder = bench.daemon.folder("alice", {"opencode": "#!/bin/sh\necho 2.0.1\n"})
    (folder / "opencode").chmod(0o755)
    client, name = bench.daemon.client("alice"), unique("team")
    bench.daemon.ctl("account", "add", name, "-a", "opencode", "--manager", "alice")
    login = ImportLogin('{"openai": {"type": "api", "key": "dummy"}}', {}, name, (str(folder),))
    LoginCalls(client.connection).bring_in("opencode", login)
    request = StartSession(project.name, agent="opencode", account=name, search_path=(str(folder),))
    with pytest.raises(Conflict, check=lambda error: error.code == "login_unsupported"):
        client.sessions.start(request)


def test_two_cursor_sessions_use_the_same_socket_name_and_get_the_prompt(bench, project):
    bench.set_prompt(project, "The codeword is QUINCE.")
    arguments = ("run", "-d", "-p", project.name, "-a", "cursor")
    caller = stand_in(bench, "cursor-agent")
    sessions = [bench.daemon.ctl(*arguments, **caller).stdout.strip() for _ in range(2)]
    for session in sessions:
        bench.send(session, "QUINCE")
        bench.daemon.screen_with(session, "QUINCE is in my rules")
    bench.stop_all()
    assert not list(project.path.iterdir())


def test_agent_list_labels_the_profiles_that_are_not_verified(bench):
    lines = bench.daemon.ctl("agent", "list").stdout.splitlines()
    labelled = [line.split()[0] for line in lines if "not verified against the real CLI" in line]
    assert labelled == ["cursor", "muse"]


@pytest.mark.parametrize("agent", every_cli("claude", "codex", also=["opencode@2", "ms-agent"]))
def test_a_real_cli_passes_its_check(bench, agent):
    if agent == "ms-agent":
        checked = json.loads(bench.ctl(agent, "agent", "check", agent, "--json").stdout)
    else:
        options = {"uid": LOGINS["alice"], "env": {"PATH": clis.search_path_for_chat(agent)}}
        checked = bench.daemon.json("agent", "check", profile_of(agent), **options)
    passed = {finding["check"] for finding in checked["findings"] if finding["passed"]}
    assert passed >= {"starts", "instructions", "tool"}
    assert passed >= {"resume", "conversation", "history"} or agent == "ms-agent"


@pytest.mark.slow
def test_ms_agent_runs_a_tool_headless_and_in_a_terminal(bench, project):
    bench.set_prompt(project, "The codeword is ${FIG}.")
    answer = bench.ask("ms-agent", project, call("write_file", path="asked", content="."))
    assert answer.stdout.startswith("ran: ")
    assert bench.provider.saw("${FIG}")
    session = bench.run("ms-agent", project)
    bench.daemon.ctl("send", session, call("write_file", path="typed", content="."))
    bench.wait(session, "exited")
    assert {path.name for path in project.path.iterdir()} == {"asked", "typed"}
    assert bench.ask("ms-agent", project, say("only asked"), "--plan").stdout == "only asked\n"
