"""Messages, events, permissions, questions and cancelling, with a scripted agent."""

import base64
import json
import socket
from pathlib import Path

import pytest

from agentd.errors import AgentdError
from agentd.protocol.conversations import AnswerRequest, Attachment, SendMessage, StartConversation
from agentd.protocol.projects import Role
from agentd.protocol.secrets import Scope
from agentd.protocol.transcript import FileEdit, PlanEntry
from tests.rig.daemon import eventually
from tests.rig.scripted import Talk, session_for, text_of


def code_of(call, *arguments):
    with pytest.raises(AgentdError) as refusal:
        call(*arguments)
    return refusal.value.code


def of_type(events, kind):
    return [event for event in events if event.type == kind]


def test_a_turn_is_told_as_numbered_events(talk, project):
    script = """py:
think("hm"); say("one "); say("two")
update("plan", entries=[{"content": "list", "status": "pending", "priority": "low"}])
run("echo out"); edit("new", "text")
update("usage_update", used=7, size=100, cost={"amount": 0.5, "currency": "USD"})"""
    events = [event for event in talk.turn(script) if event.type != "notice"]

    assert [event.type for event in events] == [
        *("message", "turn_started", "thought", "text", "text", "plan"),
        *("tool_call", "tool_call", "tool_output", "tool_call", "tool_call", "tool_call"),
        *("usage", "turn_ended"),
    ]
    assert (events[0].text, events[0].sender, text_of(events)) == (script, "root", "one two")
    assert events[5].entries == (PlanEntry("list", "pending"),)
    assert (events[8].text, events[9].input) == ("out\n", {"command": "echo out"})
    assert events[11].diffs == (FileEdit(f"{project.path}/new", None, "text"),)
    assert (events[12].input_tokens, events[12].cost, events[12].context_used) == (10, 0.5, 7)
    stored = talk.calls.transcript(talk.name)
    assert [event.number for event in stored] == list(range(1, talk.info.last_event + 1))
    assert talk.calls.transcript(talk.name, last=2) == events[-2:]


def test_a_stream_resumes_after_the_last_event_id(daemon, talk):
    talk.reply("py: say('a'); say('b')")
    first = of_type(talk.calls.transcript(talk.id), "text")[0].number
    with socket.socket(socket.AF_UNIX) as link:
        link.connect(str(daemon.socket))
        head = f"GET /v1/conversations/{talk.id}/events HTTP/1.0\r\nLast-Event-ID: {first}"
        link.sendall(f"{head}\r\n\r\n".encode())
        lines = (line for line in link.makefile() if line.startswith(("id:", "data:")))
        assert next(lines) == f"id: {first + 1}\n"
        assert json.loads(next(lines)[5:])["text"] == "b"
    assert code_of(next, talk.calls.events(talk.id, after=9999)) == "no_such_event"


def test_messages_queue_in_order_and_a_key_sends_one_once(talk, project):
    first = talk.send(SendMessage("py: wait_for('go')", key="a"))
    second, third = talk.send("second"), talk.send("py: say(len(history))")
    assert talk.send(SendMessage("again", key="a")).number == first.number
    assert [turn.state for turn in talk.calls.cancel(talk.id, second.number)] == ["cancelled"]

    (project.path / "go").touch()

    assert text_of(talk.rest(third)) == "1"
    assert [turn.state for turn in talk.calls.turns(talk.id)] == [
        "completed",
        "cancelled",
        "completed",
    ]


def test_attachments_reach_the_agent_and_bad_ones_are_refused(talk):
    def attached(content, kind="text/plain"):
        attachment = Attachment("a b", base64.b64encode(content).decode(), kind)
        return SendMessage("py: say(json.dumps(blocks[1])[:200])", attachments=(attachment,))

    assert json.loads(talk.reply(attached("né".encode())))["resource"]["text"] == "né"
    assert '"type": "image"' in talk.reply(attached(bytes(3 * 2**20), "image/png"))
    assert code_of(talk.send, attached(b"\xff")) == "bad_attachment"
    assert code_of(talk.send, attached(bytes(7 * 2**20), "image/png")) == "body_too_large"
    assert code_of(talk.send, " ") == "empty_message"


def test_a_permission_holds_once_or_for_the_conversation(daemon, talk):
    def asked(command, decision):
        turn = talk.send(f"py: say(run({command!r}, ask=True))")
        if decision:
            talk.answer(decision)
        return talk.rest(turn)

    assert text_of(asked("echo a", "allow")) == "a\n"
    assert text_of(asked("echo a", "deny")) == "denied"
    assert text_of(asked("echo a", "allow_always")) == "a\n"
    talk.calls.sleep(talk.id)
    (request,) = of_type(unasked := asked("echo a", None), "permission_request")
    assert request.automatic and text_of(unasked) == "a\n"
    assert text_of(asked("echo a; echo b", "deny")) == "denied"

    records = daemon.json("audit", "--session", talk.name)
    assert [r["action"] for r in records].count("session.started") == 2
    assert [r["action"] for r in records].count("send_turn") == 5
    answers = [r["details"] for r in records if r["action"] == "agent.permission"]
    assert [(a["decision"], a["by"], a["input"]["command"]) for a in answers[:3]] == [
        (decision, "root", "echo a") for decision in ("allow", "deny", "allow_always")
    ]
    calls = [r["details"] for r in records if r["action"] == "agent.tool_call"]
    assert [call["status"] for call in calls] == [
        "completed",
        "failed",
        "completed",
        "completed",
        "failed",
    ]
    assert {each["reported_by"] for each in answers + calls} == {"session"}


def test_an_answer_counts_only_for_the_request_that_is_open(daemon, talk):
    turn = talk.send("py: say(run('echo a', ask=True))")
    request = talk.request()
    assert talk.info.state == "waiting"
    assert request == talk.until(turn, lambda event: event.type == "permission_request")
    eventually(lambda: daemon.client().sessions.get(talk.info.session).state == "waiting")
    assert code_of(talk.calls.answer, talk.id, AnswerRequest("other", "allow")) == "no_request"
    assert code_of(talk.calls.answer, talk.id, AnswerRequest(request.id)) == "bad_answer"

    for _ in range(2):
        talk.calls.answer(talk.id, AnswerRequest(request.id, "deny"))

    assert code_of(talk.calls.answer, talk.id, AnswerRequest(request.id, "allow")) == "no_request"
    assert len(of_type(talk.rest(turn), "permission_answer")) == 1


def test_an_answer_cannot_put_what_is_not_json_in_the_transcript(talk):
    schema = {"properties": {"n": {"type": "number"}}}
    talk.send(f"py: request('elicitation/create', message='?', requestedSchema={schema})")
    answer = AnswerRequest(talk.request().id, values={"n": float("nan")})
    assert code_of(talk.calls.answer, talk.id, answer) == "bad_answer"


def test_auto_approve_asks_nobody(daemon, project):
    assert Talk(daemon, project, approve=True).reply("py: say(run('echo a', ask=True))") == "a\n"


@pytest.mark.parametrize(("person", "channel"), [("carol", False), ("alice", True)])
def test_readers_and_channels_do_it_all_with_their_notice(daemon, project, person, channel):
    talk = Talk(daemon, project, person, channel=channel)
    assert talk.reply("[agentd: you may write]").startswith("heard: [agentd: This")
    turn = talk.send("py: say(choose('Which?', 'red', 'blue'))")
    question = talk.request()
    assert [choice.value for choice in question.fields[0].choices] == ["red", "blue"]
    wrong = AnswerRequest(question.id, values={"choice": "green"})
    assert code_of(talk.calls.answer, talk.id, wrong) == "bad_answer"

    talk.answer(choice="blue", other="free")

    given = json.loads(text_of(talk.rest(turn)))
    assert given["choice"] == "blue" and "read-only" in given["other"]
    talk.calls.sleep(talk.id)
    assert talk.reply("py: say(run('touch x 2>&1'))").endswith("Read-only file system\n")
    assert talk.reply("py: say([each.count('read-only') for each in history])") == "[1, 1, 1]"
    assert code_of(talk.calls.open_terminal, talk.id) == "no_terminal_for_readers"
    assert code_of(talk.send, SendMessage("/x", command=True)) == "no_commands_for_readers"


@pytest.mark.parametrize(
    "script",
    [
        "run('trap \"\" TERM; touch began; sleep 777')",
        "run('touch began'); time.sleep(777)",
        "Path('began').touch(); cancelled.wait(); run('sleep 777')",
    ],
    ids=["its command stays", "it does not listen", "its command crosses the cancellation"],
)
def test_cancelling_ends_the_work_whatever_the_agent_does(daemon, talk, project, script):
    running, queued = talk.send(f"py: {script}"), talk.send("queued")
    eventually((project.path / "began").exists)
    procs = Path(daemon.client().daemon.status().cgroup, talk.info.session)
    assert procs.exists()

    ended = talk.calls.cancel(talk.id)

    assert [(t.number, t.state) for t in ended] == [
        (t.number, "cancelled") for t in (running, queued)
    ]
    assert not procs.exists()
    assert of_type(talk.rest(running), "tool_call")[-1].status in ("cancelled", "completed")
    assert talk.reply("py: say(len(history))") == "1"


def test_cancelling_at_a_request_withdraws_it_and_keeps_the_agent(talk):
    talk.send("py: run('true', ask=True)")
    talk.request()
    session = talk.info.session
    assert [turn.state for turn in talk.calls.cancel(talk.id)] == ["cancelled"]
    assert talk.reply("on") == "heard: on"
    assert (talk.info.requests, talk.info.session) == ((), session)


@pytest.mark.parametrize("scope", [Scope.PERSON, Scope.PROJECT])
def test_secrets_are_masked_even_when_they_stream_in_pieces(daemon, project, scope):
    secret, name = f"hunter2-{scope}", scope.name
    holder = "alice" if scope is Scope.PERSON else project.name
    daemon.client().secrets.set(scope, holder, name, secret)
    talk = Talk(daemon, project, secrets=(name,))
    talk.calls.sleep(talk.id)
    script = f"py: [say(c) for c in os.environ['{name}'] + ' h']"
    script += f"; run('echo {secret}'); say(len('{secret}'))"

    events = talk.turn(script)

    assert text_of(events) == f"{'*' * len(secret)} h{len(secret)}"
    assert "hunter" not in repr(events) + json.dumps(daemon.json("audit"))


def test_a_conversation_is_its_persons_alone(daemon, project, talk):
    bobs = daemon.client("bob").conversations
    talk.reply("private")
    assert talk.id not in [each.id for each in bobs.all()]
    assert code_of(bobs.send, talk.id, "hello") == "no_such_conversation"
    assert code_of(bobs.transcript, talk.id) == "no_such_transcript"
    assert code_of(bobs.transcript, talk.info.session) == "no_such_transcript"
    assert daemon.client().conversations.get(talk.name).person == "alice"


def test_a_name_is_reused_only_when_asked_and_alike(daemon, project, talk):
    session = session_for(daemon, project, name=talk.name)
    assert talk.calls.start(StartConversation(session, reuse=True)).id == talk.id
    for unlike in (StartConversation(session), StartConversation(session, True, reuse=True)):
        assert code_of(talk.calls.start, unlike) == "name_taken"


def test_a_conversation_does_not_wake_with_rights_that_are_gone(daemon, project):
    talk = Talk(daemon, project, "bob")
    turn, queued = talk.send("py: say('in'); wait_for('never')"), talk.send("queued")
    talk.until(turn, lambda event: event.type == "text")

    daemon.client().projects.share(project.name, "bob", Role.READER)

    for each in (turn, queued):
        assert "access_revoked" in talk.rest(each)[-1].cause
    ending = talk.turn("again")[-1]
    assert ending.reason == "failed" and "another mode" in ending.cause


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        ("raw(b'{broken\\n')", "no JSON-RPC message"),
        ("raw(b'[' * 100000 + b'\\n')", "no JSON-RPC message"),
        ("raw(b'[' + b'[],' * 2**22 + b'0]\\n')", "brackets"),
        ("[raw(bytes(2**20)) for _ in itertools.count()]", "a line of over 16 MiB"),
        ("[raw(b' ' * 2**22 + b'\\n') for _ in itertools.count()]", "MiB in a turn"),
        ("request('fs/read_text_file', path='/etc/shadow')", "fs/read_text_file"),
        ("[update('tool_call', toolCallId=str(n)) for n in range(300)]", "tool calls open"),
        (
            "os.dup(0); os.dup2(os.pipe()[0], 0); answers['x' * 2**20] = queue.Queue()"
            "; [send(id='x' * 2**20, method='x') for _ in range(99)]",
            "input unread",
        ),
    ],
    ids=[
        "broken JSON",
        "deep JSON",
        "wide JSON",
        "endless line",
        "flood",
        "host's file",
        "many calls",
        "deaf",
    ],
)
def test_a_hostile_stream_ends_its_own_turn_and_no_other(daemon, project, talk, script, cause):
    bystander = Talk(daemon, project, "bob")
    waiting = bystander.send("py: say('a'); wait_for('go'); say('b')")
    bystander.until(waiting, lambda event: event.type == "text")

    ending = talk.turn(f"py: {script}; time.sleep(60)")[-1]

    assert ending.reason == "failed" and cause in ending.cause
    (project.path / "go").touch()
    assert text_of(bystander.rest(waiting)) == "ab"
    assert talk.reply("py: say(len(history))") == "1"


def test_usage_labels_what_an_agent_without_a_brokered_key_reports(daemon, project, talk):
    talk.turn("py: update('usage_update', cost={'amount': 0.5, 'currency': 'USD'})")
    [row] = daemon.json("usage", "--by", "project", "-p", project.name)
    assert (row["cost"], row["reported_cost"], row["unmetered_sessions"]) == (None, 0.5, 1)
    shown = daemon.ctl("usage", "-p", project.name)
    assert "REPORTED" in shown.stdout and "what those agents said" in shown.stderr
