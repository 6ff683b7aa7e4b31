"""Each turn of a conversation has its own diff and undo."""

import pytest

from agentd.errors import AgentdError
from agentd.protocol.history import AskUndo, Reason
from tests.rig.daemon import eventually
from tests.rig.folders import outside
from tests.rig.scripted import Talk


def files(project):
    return {path.name: path.read_text().strip() for path in project.path.iterdir()}


def paths(changes):
    return [change.path for change in changes]


def code_of(call, *arguments):
    with pytest.raises(AgentdError) as refusal:
        call(*arguments)
    return refusal.value.code


def shell(talk, script):
    talk.reply(f"py: run({script!r})")


def test_a_turn_is_shown_and_undone_alone_across_a_sleep(daemon, project, talk):
    calls = talk.calls
    shell(talk, "echo 1 > a; echo 1 > gone")
    outside(project, "echo mine > mine")
    shell(talk, "echo 2 > a; echo 2 > b; rm gone")
    calls.sleep(talk.id)
    shell(talk, "echo 3 > a; echo 3 > c")

    first = calls.diff(talk.name, 1)
    assert paths(first.changes) == ["a", "gone"]
    assert [line for line in first.patch.splitlines() if line[1:].isdigit()] == ["+1", "+1"]
    assert not any(change.reason for change in first.changes)
    shown = daemon.ctl("diff", talk.name, "--turn", "2", person="alice").stdout
    assert "-1\n+2\n" in shown and "mine" not in shown

    second = calls.undo(talk.name, 2)
    assert [(change.path, change.reason) for change in second.left] == [("a", Reason.CHANGED_LATER)]
    assert files(project) == {"a": "3", "c": "3", "gone": "1", "mine": "mine"}
    daemon.ctl("undo", second.session, "--checkpoint", str(second.checkpoint), person="alice")
    assert files(project) == {"a": "3", "b": "2", "c": "3", "mine": "mine"}

    daemon.ctl("undo", talk.name, "--turn", "3", person="alice")
    assert paths(calls.undo(talk.name, 1).left) == ["a"], "that is the work of turn 2"
    calls.undo(talk.name, 2)
    calls.undo(talk.name, 1)
    assert files(project) == {"mine": "mine"}
    assert paths(calls.undo(talk.name, 2).left) == ["a"], "turn 1's version does not come back"
    assert calls.diff(talk.name, 1) == first


def test_edits_between_turns_are_not_the_agents(daemon, project, talk):
    history = daemon.client("alice").history
    outside(project, "echo mine > before")
    shell(talk, "for name in a both before; do echo 1 > $name; done")
    outside(project, "echo mine > both; echo mine > between")
    shell(talk, "echo 2 > a; echo 2 > both")
    outside(project, "echo mine > after")
    yours = dict.fromkeys(("both", "between", "after"), "mine")

    whole = daemon.ctl("diff", talk.name, "--name-only", person="alice")
    assert [line.split()[1] for line in whole.stdout.splitlines()] == ["a", "before", "both"]
    assert "between turns" in whole.stderr
    assert paths(history.undo(talk.name, AskUndo(last_turn=True)).restored) == ["a", "both"]
    shell(talk, "echo 3 > a")
    assert paths(history.undo(talk.name).left) == ["both"]
    assert files(project) == yours | {"before": "mine"}
    history.undo(talk.name, AskUndo(checkpoint=1))
    assert files(project) == {}


def test_only_a_colleague_who_ran_during_the_turn_stops_its_undo(daemon, project, talk):
    shell(talk, "echo 1 > a")
    colleague = daemon.run("bob", project, "sleep", "600")
    shell(talk, "echo 2 > b")
    daemon.client().sessions.stop(colleague, grace=0)

    stopped = talk.calls.undo(talk.name, 2)
    assert (stopped.others, [change.reason for change in stopped.left]) == (("bob",), ["overlap"])
    assert paths(talk.calls.undo(talk.name, 1).restored) == ["a"]
    assert code_of(daemon.client("bob").conversations.diff, talk.id, 1) == "no_such_conversation"


def test_another_conversation_is_no_obstacle_while_it_has_no_turn(daemon, project, talk):
    own, bobs = Talk(daemon, project), Talk(daemon, project, "bob")
    shell(own, "echo 0 > theirs")
    shell(talk, "echo 1 > a")
    assert paths(talk.calls.undo(talk.name, 1).restored) == ["a"]

    shell(bobs, "true")
    shell(talk, "echo 2 > b")
    assert talk.calls.undo(talk.name, 2).others == ("bob",)
    bobs.calls.sleep(bobs.id)

    turn = talk.send("py: edit('c', '3'); wait_for('go')")
    eventually((project.path / "c").exists)
    shell(own, "touch go")
    talk.rest(turn)
    assert "go" not in paths(talk.calls.undo(talk.name, turn.number).restored)


def test_a_turn_is_undone_only_once_it_has_ended_even_by_its_agents_death(project, talk):
    turn = talk.send("py: edit('a', '1'); run('true', ask=True); os._exit(1)")
    talk.request()
    assert paths(talk.calls.diff(talk.name, 1).changes) == ["a"]
    assert code_of(talk.calls.undo, talk.name, 1) == "session_working"
    talk.answer("allow")
    assert talk.rest(turn)[-1].reason == "interrupted"
    outside(project, "echo mine > mine")
    talk.calls.undo(talk.name, 1)
    assert files(project) == {"mine": "mine"}


def test_a_turn_that_cannot_write_has_no_diff(daemon, project):
    talk = Talk(daemon, project, "carol")
    talk.reply("hello")
    assert talk.calls.turns(talk.id)[0].checkpoint is None
    assert code_of(talk.calls.diff, talk.name, 1) == "no_checkpoint"
    assert code_of(talk.calls.diff, talk.name, 2) == "no_such_turn"
