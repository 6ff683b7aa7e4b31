"""What a program that drives an agent with `ask` and `send` is told, and what is recorded of it."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from agentd.errors import AgentdError
from agentd.protocol.jobs import JobSpec
from agentd.protocol.messages import Ask
from agentd.protocol.secrets import Scope
from agentd.protocol.sessions import StartSession
from tests.rig import clis
from tests.rig.agents import new_bench
from tests.rig.daemon import LOGINS, eventually
from tests.rig.jobs import Desk
from tests.rig.provider import call, fail, hold, run, say
from tests.rig.repositories import commit_all

pytestmark = pytest.mark.timeout(600)


@pytest.fixture(scope="module")
def bench():
    with new_bench() as made:
        yield made


def refused(code):
    return pytest.raises(AgentdError, check=lambda error: error.code == code)


def ask(bench, project, text):
    options = StartSession(project.name, search_path=tuple(clis.search_path("claude").split(":")))
    return bench.daemon.client("alice").messages.ask(Ask(options, text))


def test_an_ask_that_names_no_agent_gets_claude_with_usage_and_is_audited_with_its_session(bench):
    project = bench.daemon.add_project()
    answer = ask(bench, project, run("echo hello"))
    assert (answer.reply, answer.session.agent) == ("ran: hello", "claude")
    assert answer.usage.calls and answer.usage.tokens
    [details] = bench.audited(answer.session.id, "ask")
    assert (details["project"], details["agent"]) == (project.name, "claude")
    assert details["text"] == run("echo hello")
    [called] = bench.audited(answer.session.id, "agent.tool_call")
    assert called["input"] == {"command": "echo hello"}


def test_a_job_of_claudes_has_its_tool_calls_its_cost_and_its_patch(bench):
    project, desk = bench.daemon.add_project(files={"AGENTS.md": "Be brief.\n"}), Desk(bench.daemon)
    commit_all(project.path), bench.set_prompt(project, "The project's prompt.")
    options = StartSession(search_path=tuple(clis.search_path("claude").split(":")))

    job = desk.run(JobSpec(options, run("echo hello | tee made")), project)

    assert (job.fault, desk.text(job.id), job.files_changed) == (None, "ran: hello", 1)
    assert job.cost > 0 and job.tokens > 0 and "+hello" in desk.text(job.id, "patch")
    _, _, *calls, reply, _ = map(json.loads, desk.text(job.id, "transcript").splitlines())
    assert [(call["status"], call["input"], call["turn"]) for call in calls] == [
        (status, {"command": "echo hello | tee made"}, 1) for status in ("running", "completed")
    ]
    assert reply["text"] == "ran: hello"


def test_a_failed_ask_names_its_session_and_a_refused_one_is_audited_with_its_code(bench):
    project = bench.daemon.add_project()
    with refused("turn_failed") as failure:
        ask(bench, project, fail())
    [details] = bench.audited(failure.value.session, "failed")
    assert (details["of"], details["code"]) == ("ask", "turn_failed")

    with refused("no_such_project") as refusal:
        bench.daemon.client("bob").messages.ask(Ask(StartSession(project.name), "hi"))
    assert refusal.value.session is None
    asked, answered = bench.daemon.client().audit.records(person="bob", limit=2)
    assert (asked.action, asked.details["project"]) == ("ask", project.name)
    assert (answered.action, answered.details["code"]) == ("refused", "no_such_project")
    assert answered.details["request"] == asked.number


def test_a_terminals_turns_outlast_a_restart_and_its_screen_and_hold_no_secret(bench):
    daemon, secret = bench.daemon, 'pass"word-0123'
    daemon.client().secrets.set(Scope.PERSON, "alice", "DB", secret)
    options = ("--secret", "DB", "--", "--dangerously-skip-permissions")
    session = bench.run("claude", daemon.add_project(), *options)
    assert "*" * len(secret) in bench.reply(session, f"{secret} " + run(f"echo '{secret}'"))
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(bench.reply, session, hold("meanwhile"))
        bench.provider.wait_for(hold("meanwhile"))
        eventually(lambda: daemon.client().conversations.transcript(session)[-1].turn == 2)
        daemon.kill()
    assert waiting.exception().code == "daemon_gone"
    bench.provider.release("meanwhile")
    eventually(lambda: list((daemon.state / "sockets" / session).glob(".report-*-finished")))
    daemon.start()
    bench.reply(session, say("long\n\n" * 50))

    turns = bench.turns(session, 3)
    assert [(turn[0].turn, turn[-1].reason) for turn in turns] == [
        (number, "completed") for number in (1, 2, 3)
    ]
    assert [event.type for event in turns[1]] == ["message", "turn_started", "text", "turn_ended"]
    [called] = bench.audited(session, "agent.tool_call")
    assert called["input"]["command"].startswith("echo '****")
    assert "meanwhile" not in daemon.client().terminal.screen(session).text

    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(bench.reply, session, hold("never"))
        bench.provider.wait_for(hold("never"))
        bench.crash(session)
    assert waiting.exception().code == "no_reply"
    assert [each["code"] for each in bench.audited(session, "failed")] == ["no_reply"]
    assert bench.audited(session, "refused") == []
    turns, logs = bench.turns(session, 4), daemon.ctl("logs", session).stdout
    assert turns[-1][-1].reason == "interrupted"
    assert "meanwhile" in logs and "word-0123" not in f"{turns} {logs}"


def colours(topic, several):
    options = [{"label": name, "description": name} for name in ("Red", "Blue", "Green")]
    flags = {"multiSelect": several, "multiple": several, "type": "choice"}
    return {"question": f"Which {topic}?", "header": topic, "options": options} | flags


@pytest.mark.parametrize(
    ("agent", "tool", "fields"),
    [
        ("claude", "AskUserQuestion", ["multiSelect"]),
        pytest.param("gemini", "ask_user", ["multiSelect", "type"], marks=pytest.mark.slow),
        pytest.param("opencode", "question", ["multiple"], marks=pytest.mark.slow),
    ],
)
def test_a_reader_sees_answers_and_dismisses_a_question(bench, agent, tool, fields):
    def asking(*questions):
        known = ("question", "header", "options", *fields)
        return call(tool, questions=[{name: each[name] for name in known} for each in questions])

    project, messages = (
        bench.daemon.add_project(readers=["bob"]),
        bench.daemon.client("bob").messages,
    )
    session = bench.run(agent, project, person="bob")
    bench.send(session, asking(colours("roof", False), colours("walls", True)))
    bench.wait(session, "waiting")
    shown = messages.approval(session)
    assert "Which roof?" in shown.request and shown.choices == (1, 2, 3)
    for wrong in ([4], [1, 2]):  # the fourth would open a field for free text
        with refused("bad_choice"):
            messages.approve(session, shown.id, wrong)
    with refused("unknown_dialog"):
        messages.approve(session, shown.id)
    messages.approve(session, shown.id, [2])
    second = bench.daemon.ctl("approve", session, "--choose=1", "--choose=3", person="bob")
    assert "Which walls?" in second.stdout
    [turn] = bench.turns(session, 1)
    assert "Blue" in turn[-2].text and "Red, Green" in turn[-2].text

    bench.send(session, asking(colours("door", False)))
    bench.wait(session, "waiting")
    assert "Which door?" in bench.daemon.ctl("deny", session, person="bob").stdout
    bench.wait(session, "idle")
    assert bench.reply(session, say("free")) == "free\n"
    assert "[agentd" not in str(bench.turns(session, 3))
    bench.stop(session)


def test_a_flood_of_reports_is_cut_off_and_stops_none_of_the_persons_requests():
    with new_bench('[audit]\nsize = "1M"\n[conversations]\nmax_size = "20K"\n') as bench:
        project = bench.daemon.add_project()
        session = bench.run("claude", project, "--", "--dangerously-skip-permissions")
        report = json.dumps({"tool_name": "Flood", "tool_input": {"text": "x" * 3000}})
        flood = f"for n in $(seq 80); do echo '{report}' | /etc/agentd/hook calling; done"
        bench.daemon.ctl("shell", session, "--", "sh", "-c", flood, person="alice")
        eventually(lambda: not list((bench.daemon.state / "sockets" / session).glob(".report-*")))
        bench.stop(session)
        *events, notice = bench.daemon.client().conversations.transcript(session)
        # Reports are taken 32 at a time, so the limit may be passed by twice that.
        assert 0 < len(events) < 80 and "full" in notice.text
        recorded = len(bench.audited(session, "agent.tool_call"))
        dropped = sum(each["count"] for each in bench.audited(session, "agent.unrecorded"))
        assert dropped and recorded + dropped == 80
        after = bench.daemon.ctl("exec", "-p", project.name, "echo", "ran", uid=LOGINS["alice"])
        assert after.stdout == "ran\n"
