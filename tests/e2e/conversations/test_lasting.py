"""A conversation outlasts its caller, the supervisor, the host, the agent and its own sleep."""

import os
import signal
from pathlib import Path

import pytest

from agentd.errors import AgentdError
from agentd.protocol.conversations import AnswerRequest
from agentd.protocol.messages import Resume
from tests.rig.daemon import eventually
from tests.rig.scripted import Talk, host_of, scripted_daemon, text_of


def is_text(event):
    return event.type == "text"


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
def test_a_turn_goes_on_while_no_supervisor_runs(daemon, talk, project, number):
    script = "py: say('a'); wait_for('go'); [say(f' {n}') for n in range(2000)]; run('touch done')"
    turn, queued = talk.send(script), talk.send("next")
    talk.until(turn, is_text)

    daemon.kill(number)
    (project.path / "go").touch()
    eventually((project.path / "done").exists)
    daemon.start()

    events = talk.rest(turn)
    assert text_of(events).split() == ["a", *map(str, range(2000))]
    assert events[-1].reason == "completed"
    assert text_of(talk.rest(queued)) == "heard: next"


def test_a_restart_in_mid_stream_neither_loses_nor_repeats(daemon, talk, project):
    script = """py:
for n in itertools.count():
    say(f"{n} "); time.sleep(0.002)
    if os.path.exists("go"): break"""
    stream = filter(is_text, talk.calls.follow(talk.send(script)))
    seen = [next(stream)]
    for _ in range(2):
        daemon.restart()
        stored = talk.info.last_event
        while seen[-1].number <= stored:
            seen.append(next(stream))
    (project.path / "go").touch()
    seen += stream
    assert text_of(seen).split() == [str(n) for n in range(len(seen))]


def test_a_request_stays_open_over_a_restart(daemon, talk):
    turn = talk.send("py: say(run('echo ran', ask=True))")
    request = talk.request()
    daemon.restart()
    talk.calls.answer(talk.id, AnswerRequest(request.id, "allow"))
    assert text_of(talk.rest(turn)) == "ran\n"


@pytest.mark.parametrize("victim", ["host", "agent", "host, unseen"])
def test_a_death_interrupts_the_turn_and_the_next_has_the_history(daemon, talk, victim):
    turn = talk.send("py: run('sleep 777')")
    talk.until(turn, lambda event: getattr(event, "status", None) == "running")
    queued = talk.send("py: say(history)")
    session = daemon.client().sessions.get(talk.info.session)
    pid = session.pid if victim == "agent" else host_of(daemon)

    if victim == "host, unseen":
        daemon.kill()
    os.kill(pid, signal.SIGKILL)
    if victim == "host, unseen":
        daemon.start()

    *_, call, ending = talk.rest(turn)
    assert (call.status, ending.reason) == ("cancelled", "interrupted")
    assert ("status 137" if victim == "agent" else "host has died") in ending.cause
    assert text_of(talk.rest(queued)) == str(["py: run('sleep 777')"])


def test_the_host_is_confined_and_has_a_uid_of_its_own(daemon, talk):
    talk.reply("hello")
    lines = Path(f"/proc/{host_of(daemon)}/status").read_text().splitlines()
    status = {name: value.split() for name, _, value in (line.partition(":") for line in lines)}
    taken = {0, *(person.uid for person in daemon.client().people.all())}
    assert not taken & set(map(int, status["Uid"]))
    assert (status["Seccomp"], status["NoNewPrivs"]) == (["2"], ["1"])


def test_what_was_allowed_while_it_ran_is_there_after_its_sleep(daemon, talk):
    talk.reply("hello")
    daemon.ctl("allow", talk.name, "example.org", person="alice")
    talk.calls.sleep(talk.id)
    assert talk.reply("py: say(history)") == "['hello']"
    hosts = daemon.ctl("allow", talk.name, person="alice").stdout
    assert "example.org" in hosts


def test_a_history_that_the_agent_has_lost_is_said_to_be(daemon, talk):
    talk.reply("hello")
    talk.calls.sleep(talk.id)
    for saved in (daemon.home("alice") / ".scripted").iterdir():
        saved.unlink()
    events = talk.turn("py: say(history)")
    assert text_of(events) == "[]"
    assert any(e.type == "notice" and "without its history" in e.text for e in events)


def test_it_goes_to_its_terminal_and_comes_back(daemon, talk):
    its_own_id = talk.reply("py: say(session)")
    with pytest.raises(AgentdError) as refusal:
        talk.calls.open_terminal(talk.id, Resume(unset=("name",)))
    assert refusal.value.code == "bad_option"

    terminal = talk.calls.open_terminal(talk.id)

    daemon.screen_with(terminal.id, f"terminal of {its_own_id}")
    assert talk.info.state == "terminal"
    with pytest.raises(AgentdError) as refusal:
        talk.send("hello")
    assert refusal.value.code == "conversation_open"
    daemon.client().sessions.stop(terminal.id)
    assert talk.reply("py: say(session); say(len(history))") == f"{its_own_id}1"


def test_removing_ends_its_session_and_its_streams(daemon, talk):
    turn = talk.send("py: say('a'); wait_for('never')")
    stream = talk.calls.events(talk.id)
    next(filter(is_text, stream))

    talk.calls.remove(talk.id)

    assert {event.turn for event in stream} <= {turn.number}
    assert daemon.client().sessions.all() == []
    assert talk.id not in [each.id for each in talk.calls.all()]


def test_an_idle_conversation_sleeps_and_an_old_one_goes():
    with scripted_daemon("[conversations]\nidle = 0.2\n[sessions]\nkeep = 0") as daemon:
        talk = Talk(daemon, daemon.add_project())
        for earlier in range(2):
            assert talk.reply("py: say(len(history))") == str(earlier)
            eventually(lambda: talk.info.state == "asleep")
            assert daemon.client().sessions.all() == []

        daemon.config.write_text(daemon.config.read_text().replace("idle", "keep"))
        daemon.restart()

        eventually(lambda: talk.calls.all() == [])


@pytest.mark.parametrize(("total", "cost"), [(0.75, 0.25), (0.125, 0.125)], ids=["all", "anew"])
def test_a_turn_costs_only_its_own_after_a_sleep(talk, total, cost):
    def cost_of(amount):
        script = f"py: update('usage_update', cost={ {'amount': amount, 'currency': 'USD'} })"
        return talk.turn(script)[-2].cost

    assert cost_of(0.5) == 0.5
    talk.calls.sleep(talk.id)
    assert cost_of(total) == cost


def test_after_a_failed_first_turn_the_next_has_a_new_session(talk):
    failed = talk.turn("py: 1 / 0")[-1]
    assert "ZeroDivisionError" in failed.cause and "secret set" in failed.remedy
    talk.reply("again")
    assert len({turn.session for turn in talk.calls.turns(talk.id)}) == 2


def test_a_backup_from_the_middle_of_a_turn_restores_to_an_interrupted_one(daemon, talk):
    turn = talk.send("py: say('half'); wait_for('never')")
    talk.until(turn, is_text)
    daemon.ctl("backup", backup := daemon.base / "backup")

    daemon.ctl("restore", backup, "--stop-sessions")

    events = talk.rest(turn)
    assert (text_of(events), events[-1].reason) == ("half", "interrupted")
    assert talk.reply("py: say(len(history))") == "1"
