"""Each turn of a conversation has its own diff and undo."""

import sqlite3
from contextlib import closing

import pytest

from agentd.errors import AgentdError
from agentd.protocol.history import AskUndo, Reason
from tests.rig.daemon import eventually
from tests.rig.folders import outside, shared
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


def test_an_edit_that_an_undo_brought_back_is_still_the_persons(daemon, project, talk):
    history = daemon.client("alice").history
    shell(talk, "mkdir made; echo 1 > made/a")
    outside(project, "echo mine > mine; echo mine > made/mine")
    shell(talk, "rm mine made/mine")

    for _ in range(2):
        assert not history.undo(talk.name).left
        assert outside(project, "grep -r . | sort").split() == ["made/mine:mine", "mine:mine"]


def test_force_takes_back_no_more_than_the_files_that_a_turn_changed(daemon, project, talk):
    outside(project, "echo before > both")
    shell(talk, "echo 1 > both")
    outside(project, "echo after > both; echo mine > mine")
    daemon.client("alice").history.undo(talk.name, AskUndo(paths=(".",), force=True))
    assert files(project) == {"both": "before", "mine": "mine"}


def test_nothing_is_undone_unasked_where_a_turns_checkpoint_has_gone(daemon, project, talk):
    history = daemon.client("alice").history
    outside(project, "echo mine > mine")
    shell(talk, "echo 1 > a")
    shell(talk, "echo 2 > b")
    first = talk.calls.turns(talk.id)[0]
    with closing(sqlite3.connect(daemon.state / "agentd.db", timeout=60)) as database, database:
        dropping = "DELETE FROM checkpoints WHERE session = ? AND number = ?"  # as retention does
        assert database.execute(dropping, (first.session, first.checkpoint)).rowcount == 1

    assert code_of(talk.calls.undo, talk.name, 1) == "no_checkpoint"
    assert {change.reason for change in history.undo(talk.name).left} == {Reason.OVERLAP}
    history.undo(talk.name, AskUndo(last_turn=True))
    history.undo(talk.name, AskUndo(paths=("a",)))
    assert files(project) == {"mine": "mine"}


def test_a_turns_commit_is_rewound_only_if_none_lies_on_top(daemon):
    project = shared(daemon, {"a": "0\n"}, repository=True)
    talk, rewind = Talk(daemon, project), AskUndo(rewind=True)
    commit = "git add -A; git -c user.name=a -c user.email=a commit -qm"
    shell(talk, f"echo 1 > a; {commit} one")
    outside(project, f"echo mine > mine; {commit} mine; git gc -q")
    shell(talk, f"echo 2 > b; {commit} two")

    talk.calls.undo(talk.name, 2, rewind)
    assert outside(project, "git status --short; git log --format=%s") == "mine\none\nfirst\n"
    talk.calls.undo(talk.name, 1, rewind)
    daemon.client("alice").history.undo(talk.name, rewind)
    assert outside(project, "git fsck; git log --format=%s").endswith("mine\none\nfirst\n")
    assert outside(project, "cat a mine") == "0\nmine\n"
