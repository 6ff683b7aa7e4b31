"""What a program that drives an agent with `ask` and `send` is told, and what is recorded of it."""

import pytest

from agentd.errors import AgentdError
from agentd.protocol.messages import Ask
from agentd.protocol.sessions import StartSession
from tests.rig import clis
from tests.rig.agents import new_bench
from tests.rig.provider import fail, say

pytestmark = pytest.mark.timeout(600)


@pytest.fixture(scope="module")
def bench():
    with new_bench() as made:
        yield made


def refused(code):
    return pytest.raises(AgentdError, check=lambda error: error.code == code)


def audited(bench, session, action):
    records = bench.daemon.client().audit.records(session=session, action=action)
    return [record.details for record in records]


def ask(bench, project, text):
    options = StartSession(project.name, search_path=tuple(clis.search_path("claude").split(":")))
    return bench.daemon.client("alice").messages.ask(Ask(options, text))


def test_an_ask_that_names_no_agent_gets_claude_with_usage_and_is_audited_with_its_session(bench):
    project = bench.daemon.add_project()
    answer = ask(bench, project, say("hello"))
    assert (answer.reply, answer.session.agent) == ("hello", "claude")
    assert answer.usage.calls and answer.usage.tokens
    [details] = audited(bench, answer.session.id, "ask")
    assert (details["project"], details["agent"]) == (project.name, "claude")
    assert details["text"] == say("hello")


def test_a_failed_ask_names_its_session_and_a_refused_one_is_audited_with_its_code(bench):
    project = bench.daemon.add_project()
    with refused("turn_failed") as failure:
        ask(bench, project, fail())
    [details] = audited(bench, failure.value.session, "failed")
    assert (details["of"], details["code"]) == ("ask", "turn_failed")

    with refused("no_such_project") as refusal:
        bench.daemon.client("bob").messages.ask(Ask(StartSession(project.name), "hi"))
    assert refusal.value.session is None
    asked, answered = bench.daemon.client().audit.records(person="bob", limit=2)
    assert (asked.action, asked.details["project"]) == ("ask", project.name)
    assert (answered.action, answered.details["code"]) == ("refused", "no_such_project")
    assert answered.details["request"] == asked.number
