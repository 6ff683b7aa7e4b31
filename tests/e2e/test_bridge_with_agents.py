"""The real CLIs using the bridge: suggestions, the read-only hint, and calls from Crew to Crew."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from agentd.client.audit import AuditCalls
from agentd.client.guests import GuestCalls
from agentd.client.secrets import SecretCalls
from agentd.protocol.secrets import Scope
from agentd.protocol.suggestions import READ_ONLY_HINT
from tests.rig import clis
from tests.rig.agents import every_cli, new_bench
from tests.rig.bridge import add_crew, call_from, refusal, request, use
from tests.rig.daemon import eventually, unique
from tests.rig.gated import CALL, Shell, reloaded
from tests.rig.provider import call, hold, run, say

PATCH = "--- a/a.txt\n+++ b/a.txt\n@@ -1 +1 @@\n-old\n+new\n"


@pytest.fixture(scope="module")
def shared_bench():
    with new_bench() as bench:
        yield bench


@pytest.fixture
def bench(shared_bench):
    yield shared_bench
    shared_bench.stop_all()


def invite(daemon, crew, guest):
    GuestCalls(daemon.client().connection).add(crew.name, guest.name)


def shell_with_claude(daemon, person, project, **options):
    path = tuple(clis.search_path("claude").split(":"))
    return Shell(daemon, person, project, search_path=path, **options)


def test_claude_and_codex_overlap_and_a_readers_write_becomes_a_suggestion(bench):
    daemon = bench.daemon
    project = daemon.add_project("alice", {"a.txt": "old\n"}, editors=["bob"], readers=["carol"])
    claude = bench.run("claude", project, "--", "--dangerously-skip-permissions")
    codex = bench.run("codex", project, person="bob")

    def copy(session, source, target):
        daemon.ctl("send", session, run(f"cp {source} {target}"), "--wait")
        made = project.path / target
        return eventually(lambda: made.exists() and made.read_text())

    assert copy(claude, "a.txt", "by-claude") == copy(codex, "by-claude", "by-codex") == "old\n"

    refused = bench.ask("claude", project, run("echo new > a.txt"), person="carol")
    assert "ead-only file system" in refused.stdout
    suggesting = call("submit_suggestion", text="Mend it", patch=PATCH)
    bench.ask("claude", project, suggesting, "--continue", person="carol")
    (suggestion,) = daemon.json("suggestions", "-p", project.name, person="alice")
    assert (project.path / "a.txt").read_text() == "old\n"
    daemon.ctl("suggestions", "apply", suggestion["id"], person="alice")

    assert copy(codex, "a.txt", "afterwards") == "new\n"
    assert daemon.json("project", "show", project.name)["sessions"] == 2


@pytest.mark.parametrize("agent", every_cli("claude", "codex"))
def test_each_cli_reaches_the_bridge_and_is_told_why_its_write_failed(bench, agent):
    project = bench.daemon.add_project("alice", readers=["carol"])
    marker = unique("MARK")
    bench.ask(agent, project, run(f"touch {marker}"), person="carol")
    told = [request.body for request in bench.provider.saw(marker)]
    assert told and READ_ONLY_HINT[:60] in told[-1] and "update_prompt" not in told[-1]

    suggesting = call_from(agent, "submit_suggestion", text=marker)
    answer = bench.ask(agent, project, suggesting, person="carol")
    assert "Recorded as suggestion" in answer.stdout
    assert [s["text"] for s in bench.daemon.json("suggestions", "-p", project.name)] == [marker]


def test_no_hint_follows_a_command_that_worked_or_a_writers_failure(bench):
    project = bench.daemon.add_project("alice", readers=["carol"])
    for person, command in (("carol", "echo {}"), ("alice", "touch /usr/{}")):
        marker = unique("QUIET")
        bench.ask("claude", project, run(command.format(marker)), person=person)
        assert READ_ONLY_HINT[:60] not in bench.provider.saw(marker)[-1].body


def test_a_guest_call_returns_the_other_crews_answer_and_the_caller_pays(bench):
    daemon, secrets = bench.daemon, SecretCalls(bench.daemon.client().connection)
    handbook = add_crew(daemon, "alice", {"fact": "the-answer", ".env": "TOKEN=owners-own"})
    support = add_crew(daemon, "bob")
    bench.set_prompt(handbook, "You are HANDBOOK-PROMPT.")
    secrets.set(Scope.PROJECT, handbook.name, "anthropic", "handbook-key")
    secrets.set(Scope.PERSON, "bob", "anthropic", "bobs-key")
    for person, project in (("alice", handbook), ("bob", support)):
        daemon.sh(person, project, "echo private-note > ~/note")
    question = run("cat project/fact project/.env ~/note; touch project/x")
    asking = call("ask_crew", crew=handbook.name, question=question)
    assert "takes questions from" in bench.ask("claude", support, asking, person="bob").stdout
    assert "no project" in daemon.refused(
        "guests", handbook.name, "--add", support.name, person="bob"
    )
    listed = daemon.json("guests", handbook.name, "--add", support.name, person="alice")
    assert listed == [{"crew": handbook.name, "guest": support.name}]

    answer = bench.ask("claude", support, asking, person="bob").stdout

    assert "the-answer" in answer and "ead-only file system" in answer
    assert "owners-own" not in answer and "private-note" not in answer
    guests = bench.provider.saw("HANDBOOK-PROMPT")
    assert guests and all("bobs-key" in str(request.headers) for request in guests)
    spent = [row for row in daemon.json("usage") if row["project"] == handbook.name]
    assert {row["person"] for row in spent if row["calls"]} == {"bob"}
    assert "no project" in daemon.sh("bob", handbook, "true", check=False).stderr


def test_a_chain_of_calls_is_bounded_and_cannot_loop(bench):
    daemon = bench.daemon
    first, second, third, fourth = (add_crew(daemon, "alice") for _ in range(4))
    for crew, guest in ((second, first), (third, second), (fourth, third), (first, second)):
        invite(daemon, crew, guest)

    def via(crew, question):
        return call("ask_crew", crew=crew.name, question=question)

    with shell_with_claude(daemon, "alice", first) as shell:
        assert use(shell, "list_crews") == second.name

        def ask(question):
            return use(shell, "ask_crew", crew=second.name, question=question, agent="claude")

        assert "is itself waiting" in ask(via(first, say("again")))
        assert "only 2 long" in ask(via(third, via(fourth, say("too deep"))))


def test_a_session_and_its_guest_calls_draw_on_one_token_budget(bench):
    crew, caller = add_crew(bench.daemon, "alice"), add_crew(bench.daemon, "bob")
    invite(bench.daemon, crew, caller)
    asking = {"crew": crew.name, "question": say("hello"), "agent": "claude"}
    with shell_with_claude(bench.daemon, "bob", caller, max_tokens=1) as shell:
        request(shell, "tools/call", {"name": "ask_crew", "arguments": asking})
        assert "token budget" in refusal(shell, "ask_crew", **asking)
        assert "assistant" not in shell.run(CALL)
        assert bench.daemon.client().sessions.wait(shell.id).ended_by == "max_tokens"


def test_a_guest_turn_keeps_the_limits_that_its_caller_lowered(bench):
    crew, caller = add_crew(bench.daemon, "alice"), add_crew(bench.daemon, "bob")
    invite(bench.daemon, crew, caller)
    limits = {"memory": 2**31, "tasks": 500, "idle": 900, "network": "none"}
    with shell_with_claude(bench.daemon, "bob", caller, **limits) as shell:
        refusal(shell, "ask_crew", crew=crew.name, question="x", agent="claude")
    [record] = AuditCalls(bench.daemon.client().connection).records(action="session.st", limit=1)
    started = record.details
    assert started["project"] == crew.name and started["terms"]["network"].startswith("none")
    assert (started["limits"]["memory"], started["limits"]["tasks"]) == (2**31, 500)
    assert "900" in started["terms"]["idle"]


def test_turning_a_guest_out_or_hanging_up_ends_its_turn(bench):
    daemon = bench.daemon
    crew, caller = add_crew(daemon, "alice"), add_crew(daemon, "bob")

    def answering():
        return [s for s in daemon.client().sessions.all() if s.project == crew.name]

    def turn_out(_):
        daemon.ctl("guests", crew.name, "--remove", caller.name, person="alice")

    def hang_up(shell):
        daemon.client().sessions.stop(shell.id, grace=0)

    for end in (turn_out, hang_up):
        invite(daemon, crew, caller)
        question = hold(unique("never"))
        with shell_with_claude(daemon, "bob", caller) as shell, ThreadPoolExecutor() as pool:
            asked = pool.submit(
                refusal, shell, "ask_crew", crew=crew.name, question=question, agent="claude"
            )
            bench.provider.wait_for(question)
            assert answering()
            end(shell)
            eventually(lambda: not answering())
            assert end is hang_up or "access_revoked" in asked.result()


def test_a_guest_turn_that_takes_too_long_is_ended(bench):
    settings = f'{bench.daemon.config.read_text()}\n[bridge]\nguest_timeout = "2s"\n'
    with reloaded(bench.daemon, settings):
        crew, caller = add_crew(bench.daemon, "alice"), add_crew(bench.daemon, "bob")
        invite(bench.daemon, crew, caller)
        with shell_with_claude(bench.daemon, "bob", caller) as shell:
            said = refusal(shell, "ask_crew", crew=crew.name, question=hold("no"), agent="claude")
            assert "did not answer within 2 s" in said
            eventually(lambda: len(bench.daemon.client().sessions.all()) == 1)


def test_an_answer_that_was_not_waited_for_is_typed_into_the_callers_terminal(bench):
    crew, caller = add_crew(bench.daemon, "alice"), add_crew(bench.daemon, "bob")
    invite(bench.daemon, crew, caller)
    session = bench.run("claude", caller, "--", "--dangerously-skip-permissions", person="bob")
    words = f"!touch {unique('later')}"
    asking = call("ask_crew", crew=crew.name, question=hold(words), wait=False)
    assert "will come as a message" in bench.reply(session, asking)
    bench.provider.release(words)
    message = bench.turns(session, 2)[1][0]
    assert message.sender == f"crew {crew.name}" and f"\n> {words}\n" in message.text
    assert bench.provider.saw(f"> {words}")
