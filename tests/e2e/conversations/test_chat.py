"""`agentctl chat`, and the commands that drive a conversation from a script."""

import json
import subprocess

from tests.rig.daemon import LOGINS, TIMEOUT, Daemon, eventually, unique
from tests.rig.scripted import Talk, add_scripted_agent
from tests.rig.viewer import Viewer

PROMPT = "\x1b[?2004h> "
ALLOW = "[n]o> "


def chatting(daemon, *options):
    return Viewer(daemon.command("chat", *options, person="alice"), daemon.env)


def enter(viewer, line):
    viewer.expect(PROMPT)
    viewer.type(f"{line}\r")


def test_a_person_chats_answers_cancels_and_leaves(daemon, project):
    name, calls = unique("chat"), daemon.client("alice").conversations
    (daemon.base / "my notes.txt").write_text("noted-42")
    with chatting(daemon, "-p", project.name, "-a", "scripted", "-n", name) as viewer:
        enter(viewer, "ello\x01h")
        viewer.expect("heard: hello")
        viewer.expect("10 in, 5 out")
        enter(viewer, "\x1b[200~py: think('hm' * 2)\rsay('\\x1b[2J')\x1b[201~")
        viewer.expect("\x1b[2mhmhm")
        viewer.expect("\\x1b[2J")

        enter(viewer, "py: [run('seq 20\\n: \\u200b', ask=True) for _ in 'ab']")
        viewer.expect("| command: seq 20\r\n  |   : \\u200b")
        viewer.expect("conversation: the command seq 20")
        viewer.expect(ALLOW)
        viewer.type("a\r")
        viewer.expect("15 more lines")
        viewer.expect("15 more lines")

        enter(viewer, "py: edit('a.txt', 'one', ask=True); say(choose('Which?', 'red', 'blue'))")
        viewer.expect("| +one")
        viewer.expect(ALLOW)
        viewer.type("n\r")
        viewer.expect("2. blue")
        for prompt, typed in (("choice (", "3"), ("choice (", "2"), ("other (", "")):
            viewer.expect(prompt)
            viewer.type(f"{typed}\r")
        viewer.expect('{"choice": "blue"}')

        enter(viewer, f"/attach '{daemon.base}/my notes.txt'")
        enter(viewer, "py: say(blocks[1]['resource']['text']); wait_for('never')")
        viewer.expect("noted-42")
        viewer.type("\x03")
        viewer.expect("the turn was cancelled")
        enter(viewer, "/compact now")
        viewer.expect("heard: /compact now")
        viewer.expect(PROMPT)
        viewer.type("\x04")
        assert viewer.finish() == 0
    assert calls.get(name).turns == 6 and not (project.path / "a.txt").exists()


def test_a_chat_joins_a_turn_keeps_up_with_others_and_outlasts_a_restart(daemon, talk):
    for word in ("oldest", "second", "third"):
        talk.reply(word)
    talk.send("py: say(run('echo $((6 * 7))', ask=True))")
    talk.request()
    with chatting(daemon, "-n", talk.name) as viewer:
        viewer.expect("turns before 2")
        viewer.expect("heard: third")
        viewer.expect(ALLOW)
        daemon.restart()
        viewer.type("y\r")
        viewer.expect("    42")

        viewer.expect(PROMPT)
        talk.send("py: run('true', ask=True); say('go' * 2); wait_for('never')")
        viewer.expect(ALLOW)
        talk.answer("deny")
        viewer.expect("denied by")
        viewer.expect("gogo")
        viewer.type("\x04")
        assert viewer.finish() == 0
    assert talk.info.state == "working"


def test_a_chat_goes_to_the_terminal_and_back_and_undoes_a_turn(daemon, project, talk):
    talk.reply("first")
    with chatting(daemon, "-n", talk.name, "--terminal") as viewer:
        viewer.expect("terminal of")
        viewer.type("\r")
        enter(viewer, "py: run('echo $((6 * 7)) >made'); say(history)")
        viewer.expect("['first']")
        enter(viewer, "/diff")
        viewer.expect("+42")
        enter(viewer, "/undo")
        viewer.expect("removed")
        enter(viewer, "/quit")
        assert viewer.finish() == 0
    assert not (project.path / "made").exists()


def test_from_a_pipe_replies_are_apart_requests_are_denied_and_failure_shows(daemon, project):
    name = unique("piped")
    chat = "chat", "-p", project.name, "-a", "scripted", "-n", name, "--hide", "x", "--no-defaults"
    lines = "\ufeffone\r\n\npy: think('hm'); say(run('touch no', ask=True))\npy: say(choose('?'))"

    done = daemon.ctl(*chat, person="alice", input=lines)

    assert done.stdout == 'heard: one\ndenied\n"decline"\n'
    assert "hm\n" in done.stderr and "--auto-approve" in done.stderr
    failed = daemon.ctl(*chat, person="alice", input="py: 1 / 0\ntwo", check=False)
    assert (failed.returncode, failed.stdout) == (1, "heard: two\n")
    assert "ZeroDivisionError" in failed.stderr and "turn 4 did not complete" in failed.stderr
    assert "differs in: network" in daemon.refused(*chat, "--network", "none", person="alice")
    assert "neither an image" in daemon.refused(*chat, "--attach", "/bin/sh", person="alice")


def test_a_script_sends_approves_answers_and_cancels(daemon, talk):
    def ctl(command, *arguments, run=daemon.ctl):
        return run(command, talk.name, *arguments, person="alice")

    script = "py: run('true', ask=True); run('true', ask=True); say(choose('Which?', 'a', 'b'))"
    argv = daemon.command("send", talk.name, "--wait", script, person="alice")
    with subprocess.Popen(argv, env=daemon.env, stdout=subprocess.PIPE, text=True) as sender:
        request = talk.request()
        assert ctl("approve", "--show", run=daemon.json)["id"] == request.id
        refusal = daemon.refused("chat", "-n", talk.name, person="alice", input="behind it")
        assert "waits for an answer" in refusal
        assert "command: true" in ctl("approve", "--always", "--id", request.id).stdout
        eventually(lambda: [each for each in talk.info.requests if each.type == "question"])
        assert "agentctl answer" in ctl("approve", run=daemon.refused)
        assert "from 1 to 2" in ctl("approve", "--choose", 3, run=daemon.refused)
        ctl("answer", "other=x=y", "2")
        assert json.loads(sender.communicate(timeout=TIMEOUT)[0]) == {"choice": "b", "other": "x=y"}

    script = "py: say(run('true #', ask=True)); wait_for('never')"
    assert ctl("send", script, run=daemon.json) == {"confirmed": True, "reply": None, "turn": 2}
    talk.request()
    ctl("deny")
    assert "has not ended" in ctl("send", "--wait", "--timeout", "0.1s", "x", run=daemon.refused)
    assert sorted(ctl("cancel").stdout.splitlines()) == ["turn 2: cancelled", "turn 3: cancelled"]
    assert "ZeroDivisionError" in ctl("send", "--wait", "py: 1 / 0", run=daemon.refused)


def test_a_conversation_is_listed_read_put_to_sleep_and_removed(daemon, project):
    talk = Talk(daemon, project, "bob", name="reading")
    talk.reply("py: run('seq 11 30'); say('done')")
    last = talk.info.last_event

    def numbers(*options):
        return [e["number"] for e in daemon.json("transcript", "reading", *options, person="bob")]

    assert numbers() == [*range(1, last + 1)]
    assert numbers("--last", 2) == numbers("--after", last - 2) == [last - 1, last]
    shown = daemon.ctl("transcript", "reading", "--full", person="bob").stdout
    assert "* seq 11 30\n    11\n" in shown and "    30\ndone\n" in shown
    words = {"COMP_WORDS": "agentctl --as bob cancel rea", "COMP_CWORD": "4"}
    assert "reading" in daemon.ctl(env={"_AGENTCTL_COMPLETE": "bash_complete", **words}).stdout
    assert "did you mean reading?" in daemon.refused("cancel", "raeding", person="bob")

    argv = daemon.command("transcript", "reading", "--follow", "--last", 1, "--json", person="bob")
    with subprocess.Popen(argv, env=daemon.env, stdout=subprocess.PIPE) as follower:
        assert json.loads(follower.stdout.readline())["number"] == last
        daemon.ctl("conversations", "sleep", "reading", person="bob")
        assert [each["state"] for each in daemon.json("conversations", person="bob")] == ["asleep"]
        assert daemon.ctl("send", "reading", "--wait", "up", person="bob").stdout == "heard: up\n"
        assert json.loads(follower.stdout.readline())["text"] == "up"
        daemon.ctl("conversations", "remove", "reading", person="bob")
        assert follower.wait(TIMEOUT) == 0
    assert daemon.json("conversations", "list", person="bob") == []


def test_the_first_chat_starts_a_private_daemon(scratch):
    private = add_scripted_agent(Daemon(scratch / "private", uid=LOGINS["alice"]))
    profiles = private.base / "home/.config/agentd/profiles"
    profiles.parent.mkdir(parents=True)
    (private.config.parent / "profiles").rename(profiles)
    try:
        done = private.ctl("chat", "-a", "scripted", input="hi", cwd=private.folder("alice"))
    finally:
        private.ctl("shutdown", "--stop-sessions", check=False)
    assert done.stdout == "heard: hi\n"


def test_what_was_being_typed_answers_no_request(daemon, project, talk):
    with chatting(daemon, "-n", talk.name) as viewer:
        enter(viewer, "py: say('go' * 2); wait_for('go'); say(run('touch ran', ask=True))")
        viewer.expect("gogo")
        viewer.type("y\roka")
        viewer.expect("oka")
        (project.path / "go").touch()
        viewer.expect("touch ran\r\n")
        viewer.expect("> ")
        viewer.type("y\r")
        viewer.expect(ALLOW)
        viewer.type("n\r")
        viewer.expect("denied")
    assert not (project.path / "ran").exists()


def test_a_diff_hides_no_part_of_a_request(daemon, talk):
    talk.send("""py:
def diff(path, old, new): return dict(type='diff', path=path, oldText=old, newText=new)
diffs = [diff('a', 'rm b', 'rm b'), diff('big', 'x' * 2**18, 'x' * 2**18 + 'y'), diff('c', '', 'd')]
call = dict(toolCallId='1', title='rm b', kind='execute', rawInput={'command': 'rm b'})
update('tool_call', **call, content=diffs); permit('1')""")
    talk.request()
    shown = daemon.ctl("approve", talk.name, "--show", person="alice").stdout
    assert "command: rm b" in shown and shown.endswith("file [cut short by agentd]\n")


def test_a_transcript_says_what_ran_and_that_nobody_was_asked(daemon, project):
    talk = Talk(daemon, project, approve=True)
    bare = "update('tool_call', toolCallId='t', title='Bash', rawInput={'command': 'l' + 's'})"
    talk.reply(f"py: run('true', ask=True); {bare}")
    shown = daemon.ctl("transcript", talk.name).stdout
    assert "allowed without asking" in shown and "* Bash ls" in shown
