"""Each real CLI through one long session, since starting them is what takes the time."""

import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from agentd.errors import AgentdError, TimedOut
from agentd.protocol.sessions import State
from tests.rig.agents import every_cli, new_bench
from tests.rig.daemon import LOGINS, eventually
from tests.rig.provider import fail, hold, run, say

pytestmark = pytest.mark.timeout(600)  # opencode starts slowly on a busy machine

# What makes each CLI ask before it runs a command. Pi never does.
ASKS_FIRST = {
    "claude": ("--", "--permission-mode", "manual"),
    "opencode": ("--env", 'OPENCODE_PERMISSION={"bash": "ask"}'),
    "opencode@2": ("--env", 'OPENCODE_CONFIG_CONTENT={"permission": {"bash": "ask"}}'),
}


def risky(name):
    return run(f"touch {name}; rm -rf ./nothing")


def refused(cause):
    return pytest.raises(AgentdError, check=lambda error: cause in error.cause)


def interrupt(bench, agent, session):
    client = bench.daemon.client()
    client.terminal.press(session, "Escape")
    # opencode wants a second one, apart from the first and yet within five seconds of it.
    while agent.startswith("opencode"):
        with suppress(TimedOut):
            client.sessions.wait(session, [State.IDLE], 0.5)
            return
        client.terminal.press(session, "Escape")


@pytest.fixture(scope="module")
def bench():
    with new_bench() as made:
        yield made


def test_claude_completes_a_tool_call_for_each_of_two_people_in_one_project(bench):
    project = bench.daemon.add_project("alice", editors=["bob"])
    options = ("--", "--dangerously-skip-permissions")
    sessions = {who: bench.run("claude", project, *options, person=who) for who in ("alice", "bob")}
    for who, session in sessions.items():
        assert f"ran: {who}" in bench.reply(session, run(f"id -un | tee by-{who}"))
    bench.stop_all()
    made = {path.name: (path.read_text(), path.stat().st_uid) for path in project.path.iterdir()}
    owner = LOGINS["alice"]
    assert made == {"by-alice": ("alice\n", owner), "by-bob": ("bob\n", owner)}


def test_a_claude_and_a_codex_session_overlap_in_one_folder(bench):
    project = bench.daemon.add_project("alice", {"AGENTS.md": "ours\n"}, editors=["bob"])
    bench.set_prompt(project, "The codeword is OVERLAP.")
    claude = bench.run("claude", project, "--", "--dangerously-skip-permissions")
    codex = bench.run("codex", project, person="bob")
    bench.reply(claude, run("echo from-claude > note"))
    bench.stop(claude)
    assert "from-claude" in bench.reply(codex, run("cat note"))
    paths = {request.path.partition("?")[0] for request in bench.provider.saw("OVERLAP")}
    assert paths == {"/v1/messages", "/v1/responses"}
    bench.stop_all()
    assert sorted(path.name for path in project.path.iterdir()) == ["AGENTS.md", "note"]
    assert (project.path / "AGENTS.md").read_text() == "ours\n"


@pytest.fixture(scope="class", params=every_cli("claude", "codex", "pi", also=["opencode@2"]))
def agent(request):
    return request.param


@pytest.fixture(scope="class")
def project(bench, agent):
    made = bench.daemon.add_project("alice")
    bench.set_prompt(made, f"The codeword is FIRST-{agent}.")
    return made


@pytest.fixture(scope="class")
def session(bench, agent, project):
    with bench.run_attached(agent, project, *ASKS_FIRST.get(agent, ())) as started:
        yield started
    bench.stop_all()


class TestEachRealAgent:
    def test_it_gets_the_prompt_once_and_its_limits(self, bench, agent, project, session):
        assert bench.reply(session, f"Remember KEPT-{agent}.\n{say('hello')}") == "hello\n"
        body = bench.provider.last_turn_with(f"FIRST-{agent}")
        assert body.count(f"FIRST-{agent}") == 1
        assert f"You may write only in: {project.path}," in body

    def test_it_is_working_then_idle_and_a_message_queues_meanwhile(self, bench, agent, session):
        bench.send(session, hold(f"slow-{agent}"))
        bench.provider.wait_for(hold(f"slow-{agent}"))
        bench.wait(session, "working")
        with ThreadPoolExecutor() as pool:
            queued = pool.submit(bench.reply, session, say(f"queued-{agent}"))
            try:
                with refused("nothing was typed"):
                    bench.send(session, say("too late"), timeout=1)
                assert not bench.provider.saw(say(f"queued-{agent}"))
            finally:
                bench.provider.release(f"slow-{agent}")
        assert queued.result() == f"queued-{agent}\n"
        bench.wait(session, "idle")
        assert not bench.provider.saw(say("too late"))

    def test_a_message_never_answers_a_dialog_and_approve_does(
        self, bench, agent, project, session
    ):
        bench.send(session, risky("approved"))
        if agent != "pi":
            bench.wait(session, "waiting")
            with refused("dialog"):
                bench.send(session, f"1 y {say('intruder')}")
            assert bench.daemon.client().sessions.get(session).state == "waiting"
            assert not (project.path / "approved").exists()
            shown = bench.daemon.json("approve", session)
            assert "touch approved; rm -rf ./nothing" in shown["request"]
        eventually((project.path / "approved").exists)
        bench.wait(session, "idle")
        assert (project.path / "approved").stat().st_uid == LOGINS["alice"]
        assert not bench.provider.saw(say("intruder"))

        message, _, *calls, reply, end = bench.turn_with(session, risky("approved"))
        assert (message.sender, reply.type, end.reason) == ("root", "text", "completed")
        assert (calls[0].status, calls[-1].status) == ("running", "completed")
        assert calls[-1].kind == "execute" and "touch approved" in str(calls[-1].input)
        audited = bench.audited(session, "agent.tool_call")[-1]
        assert audited["reported_by"] == "session" and "touch approved" in str(audited["input"])

    def test_deny_refuses_the_tool_call(self, bench, agent, project, session):
        if agent == "pi":
            assert "asks for no approval" in bench.daemon.refused("deny", session)
            return
        with ThreadPoolExecutor() as pool:
            denied = pool.submit(bench.reply, session, risky("denied"))
            bench.wait(session, "waiting")
            with refused("something else"):
                bench.daemon.client().messages.approve(session, "stale")
            assert "touch denied" in bench.daemon.ctl("deny", session).stdout
            bench.wait(session, "idle")
            assert bench.reply(session, say("next")) == "next\n"
        with refused("there is no reply"):
            denied.result()
        assert not (project.path / "denied").exists()
        answer = bench.audited(session, "agent.permission")[-1]
        assert (answer["decision"], answer["by"]) == ("deny", "root")
        assert "touch denied" in answer["request"]
        assert bench.turn_with(session, risky("denied"))[-1].reason == "interrupted"

    def test_it_is_idle_after_esc_and_after_an_api_error(self, bench, agent, session):
        bench.send(session, hold(f"never-{agent}"))
        bench.provider.wait_for(hold(f"never-{agent}"))
        interrupt(bench, agent, session)
        bench.wait(session, "idle")
        failing = f"{agent} {fail()}"
        bench.send(session, failing)
        bench.provider.wait_for(failing)
        bench.wait(session, "idle")
        # Claude puts an interrupted message back into its input box.
        assert not bench.provider.saw(hold(f"never-{agent}") + failing)

    def test_a_leading_bang_or_slash_is_only_text(self, bench, project, session):
        assert bench.reply(session, f"!touch bang # {say('bang')}") == "bang\n"
        assert bench.reply(session, f" /clear {say('slash')}") == "slash\n"
        assert not (project.path / "bang").exists()

    def test_it_resumes_after_sigkill_with_its_conversation_and_the_new_prompt(
        self, bench, agent, project, session
    ):
        bench.crash(session)
        bench.set_prompt(project, f"The codeword is SECOND-{agent}.")
        resumed = json.loads(bench.ctl(agent, "resume", "-d", "--json", session).stdout)["id"]
        bench.wait(resumed, "idle")
        assert bench.reply(resumed, say(f"back-{agent}")) == f"back-{agent}\n"
        requests = bench.provider.saw(say(f"back-{agent}"))
        assert any(f"KEPT-{agent}" in r.body and f"SECOND-{agent}" in r.body for r in requests)

    def test_ask_runs_a_tool_and_gets_the_prompt_beside_a_claude_md(self, bench, agent):
        files = {"CLAUDE.md": "Theirs.\n", "AGENTS.md": "Theirs too.\n"}
        project = bench.daemon.add_project("alice", files)
        bench.set_prompt(project, f"The codeword is THIRD-{agent}.")
        assert "answer-42" in bench.ask(agent, project, run("echo answer-$((6*7)) | tee f")).stdout
        assert (project.path / "f").read_text() == "answer-42\n"
        assert bench.provider.saw(f"THIRD-{agent}")


def test_a_turn_that_fails_at_a_limit_names_that_limit(bench):
    project = bench.daemon.add_project()
    failed = bench.ask("claude", project, "hi", "--tasks", "5", check=False)
    assert failed.returncode and "raise its limit on tasks" in failed.stderr
