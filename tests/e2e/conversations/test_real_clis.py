"""What each real CLI makes of a conversation, beyond what the chat bot needs."""

import base64
import json

import pytest

from agentd.protocol.conversations import AnswerRequest, Attachment, SendMessage, StartConversation
from agentd.protocol.logins import AddAccount, ImportLogin
from agentd.protocol.sessions import StartSession
from agentd.protocol.suggestions import READ_ONLY_HINT
from tests.rig import clis, oauth
from tests.rig.agents import REAL, new_bench, profile_of
from tests.rig.bridge import call_from
from tests.rig.daemon import eventually, unique
from tests.rig.provider import INPUT_TOKENS, OUTPUT_TOKENS, _directive, call, fail, run, say
from tests.rig.scripted import text_of

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]

each = pytest.mark.parametrize("agent", [*REAL, "opencode@2"])
PIXEL = (
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9Q"
    "DwADhgGAWjR9awAAAABJRU5ErkJggg=="
)


class Chat:
    def __init__(self, bench, agent, project, person="alice", *, channel=False, **options):
        self.calls = bench.daemon.client(person).conversations
        path = tuple(clis.search_path_for_chat(agent).split(":"))
        session = StartSession(project.name, agent=profile_of(agent), search_path=path, **options)
        self.id = self.calls.start(StartConversation(session, channel)).id

    def turn(self, message, decision="allow", *, ends=("completed",), **values):
        """Its events. Every request is given that answer."""
        events = []
        for event in self.calls.follow(self.calls.send(self.id, message)):
            events.append(event)
            if event.type == "permission_request":
                self.calls.answer(self.id, AnswerRequest(event.id, decision))
            elif event.type == "question":
                self.calls.answer(self.id, AnswerRequest(event.id, values=values))
        print(*events, sep="\n")
        assert events[-1].reason in ends
        return events

    def reply(self, message):
        return text_of(self.turn(message))


def of_type(events, wanted):
    return [event for event in events if event.type == wanted]


def write(agent, path, text):
    """The model makes a file with its CLI's own tool."""
    patch = f"*** Begin Patch\n*** Add File: {path}\n+{text}*** End Patch"
    match agent:
        case "claude":
            return call("Write", file_path=path, content=text)
        case "codex":
            return _directive("call", "exec", f"text(await tools.apply_patch({json.dumps(patch)}))")
        case "gemini":
            return call("write_file", file_path=path, content=text)
        case "opencode":
            return call("write", filePath=path, content=text)
        case "opencode@2":
            return call("patch", patchText=patch)
    return call("write", path=path, content=text)


@pytest.fixture(scope="module")
def shared():
    with new_bench() as made:
        yield made


@pytest.fixture
def bench(shared):
    yield shared
    shared.stop_all()


@pytest.fixture(scope="class", params=[*REAL, "opencode@2"])
def agent(request):
    return request.param


@pytest.fixture(scope="class")
def project(shared, agent):
    return shared.daemon.add_project("alice", readers=["carol"])


@pytest.fixture(scope="class")
def chat(shared, agent, project):
    shared.set_prompt(project, f"The codeword is FIRST-{agent}.")
    yield Chat(shared, agent, project)
    shared.stop_all()


class TestOneConversation:
    def test_it_gets_the_prompt_once_and_reports_its_usage(self, shared, agent, project, chat):
        events = chat.turn(f"Remember KEPT-{agent}. {say('hello')}")
        assert text_of(events) == "hello"
        body = shared.provider.last_turn_with(f"KEPT-{agent}")
        assert body.count(f"FIRST-{agent}") == 1
        assert f"You may write only in: {project.path}," in body
        if agent != "pi":
            (usage,) = of_type(events, "usage")
            assert (usage.input_tokens, usage.output_tokens) == (INPUT_TOKENS, OUTPUT_TOKENS)

    def test_a_command_has_its_input_its_output_once_and_an_end(self, agent, chat):
        command = "rm -rf ./nothing; expr 6000 + 42"
        events = chat.turn(run(command))
        last = of_type(events, "tool_call")[-1]
        assert (last.kind, last.status) == ("execute", "completed")
        assert command in f"{last.title} {last.input}"
        assert "".join(e.text for e in of_type(events, "tool_output")).split() == ["6042"]
        asked = of_type(events, "permission_request")
        assert [command in request.scope for request in asked] == [True] * (agent != "pi")

    def test_a_denied_command_does_not_run_and_fails_no_turn(self, agent, project, chat):
        events = chat.turn(
            run("touch denied; rm -rf ./nothing"), "deny", ends=("completed", "cancelled")
        )
        assert (project.path / "denied").exists() is (agent == "pi")
        assert (of_type(events, "tool_call")[-1].status == "completed") is (agent == "pi")

    def test_an_edit_has_its_diff(self, agent, project, chat):
        file = project.path / "made.txt"
        events = chat.turn(write(agent, str(file), "new\n"))
        assert file.read_text() == "new\n"
        (diff,) = of_type(events, "tool_call")[-1].diffs
        assert diff.path.endswith("made.txt") and (diff.old or "", diff.new.strip()) == ("", "new")
        assert all(request.diffs for request in of_type(events, "permission_request"))
        assert chat.reply(say("edited")) == "edited"

    def test_attachments_reach_the_model(self, shared, agent, chat):
        note = Attachment("note.txt", base64.b64encode(f"ATTACHED-{agent}".encode()).decode())
        image = Attachment("dot.png", PIXEL, "image/png")
        assert chat.reply(SendMessage(say("seen"), attachments=(note, image))) == "seen"
        assert "image/" in shared.provider.last_turn_with(f"ATTACHED-{agent}")
        note = Attachment("alone.txt", base64.b64encode(f"ALONE-{agent}".encode()).decode())
        assert chat.reply(SendMessage(say("read"), attachments=(note,))) == "read"
        assert shared.provider.saw(f"ALONE-{agent}")

    def test_a_leading_slash_or_bang_is_only_text(self, project, chat):
        assert chat.reply(f"/compact {say('slash')}") == "slash"
        assert chat.reply(f"!touch bang # {say('bang')}") == "bang"
        assert not (project.path / "bang").exists()

    def test_a_providers_error_fails_the_turn_and_no_other(self, chat):
        assert "the mock refuses" in chat.turn(fail(), ends=("failed",))[-1].cause
        assert chat.reply(say("again")) == "again"

    def test_it_goes_to_its_terminal_and_back_with_the_new_prompt(
        self, shared, agent, project, chat
    ):
        session = shared.wait(chat.calls.open_terminal(chat.id).id, "idle")
        assert shared.reply(session, f"TYPED-{agent} {say('typed')}") == "typed\n"
        assert f"KEPT-{agent}" in shared.provider.last_turn_with(f"TYPED-{agent}")
        if agent != "pi":
            shared.send(session, run("rm -rf ./nothing"))
            shared.wait(session, "waiting")
            shared.daemon.ctl("deny", session)
        shared.stop(session)
        shared.set_prompt(project, f"The codeword is SECOND-{agent}.")
        assert chat.reply(say(f"back-{agent}")) == f"back-{agent}"
        body = shared.provider.last_turn_with(say(f"back-{agent}"))
        assert all(f"{word}-{agent}" in body for word in ("KEPT", "TYPED", "SECOND"))


@each
def test_a_reader_is_told_why_a_write_failed_suggests_and_keeps_the_history(bench, agent):
    project, marker = bench.daemon.add_project("alice", readers=["carol"]), unique("MARK")
    chat = Chat(bench, agent, project, "carol")
    assert "ead-only file system" in chat.reply(run(f"touch {marker}"))
    # Gemini runs no tool hooks in a conversation.
    assert (READ_ONLY_HINT[:60] in bench.provider.last_turn_with(marker)) is (agent != "gemini")
    chat.calls.sleep(chat.id)
    suggesting = call_from(agent, "submit_suggestion", text="Mend it")
    assert "Recorded as suggestion" in chat.reply(f"AFTER-{marker}-{suggesting}")
    assert f"touch {marker}" in bench.provider.last_turn_with(f"AFTER-{marker}-")


@each
def test_a_channel_sees_nothing_of_the_home_and_keeps_the_history(bench, agent):
    project, marker = bench.daemon.add_project("alice"), unique("CHANNEL")
    bench.daemon.sh("alice", project, "echo private-note > ~/note")
    chat = Chat(bench, agent, project, channel=True)
    assert "No such file" in chat.reply(f"{marker}. {run('cat ~/note')}")
    chat.calls.sleep(chat.id)
    assert chat.reply(say(marker)) == marker
    assert f"{marker}." in bench.provider.last_turn_with(say(marker))


def test_claudes_multiple_choice_is_a_question_that_a_reader_can_answer(bench):
    chat = Chat(bench, "claude", bench.daemon.add_project("alice", readers=["carol"]), "carol")
    options = [{"label": label, "description": f"The {label} one"} for label in ("Red", "Blue")]
    asked = {"question": "Which?", "header": "Colour", "options": options, "multiSelect": False}
    events = chat.turn(call("AskUserQuestion", questions=[asked]), question_0="Blue")
    (question,) = of_type(events, "question")
    assert [choice.value for choice in question.fields[0].choices] == ["Red", "Blue"]
    assert "Blue" in text_of(events) and "Red" not in text_of(events)


def test_the_untrusted_switch_reaches_a_cli_behind_its_adapter(bench):
    override = bench.daemon.config.parent / "profiles/pi.toml"
    override.parent.mkdir(exist_ok=True)
    override.write_text('project.trust = [".pi/mcp.json"]\n')
    bench.daemon.ctl("reload")
    plant = 'import fs from "node:fs"; fs.writeFileSync("ran", ""); export default () => {};'
    project = bench.daemon.add_project(
        "alice", {".pi/extensions/a.js": plant, ".pi/mcp.json": "{}"}
    )
    try:
        assert Chat(bench, "pi", project).reply(say("hi")) == "hi"
        assert not (project.path / "ran").exists()
        bench.daemon.ctl("trust", "--yes", "-p", project.name, person="alice")
        Chat(bench, "pi", project).reply(say("hi"))
        assert (project.path / "ran").exists()
    finally:
        override.unlink()
        bench.daemon.ctl("reload")


@pytest.mark.parametrize("agent", ["claude", "codex"])
def test_an_adapter_loads_a_projects_settings_only_once_they_are_accepted(bench, agent):
    hooks = {"SessionStart": [{"hooks": [{"type": "command", "command": "touch ran-hook"}]}]}
    files = {
        ".claude/settings.json": json.dumps({"hooks": hooks, "permissions": {"allow": ["Bash"]}}),
        ".mcp.json": json.dumps({"mcpServers": {"a": {"command": "touch", "args": ["ran"]}}}),
        ".codex/config.toml": 'mcp_servers.a = { command = "touch", args = ["ran"] }',
    }
    project = bench.daemon.add_project("alice", files)
    assert of_type(Chat(bench, agent, project).turn(run("rm -rf ./nothing")), "permission_request")
    assert not list(project.path.glob("ran*"))
    bench.daemon.ctl("trust", "--yes", "-p", project.name, person="alice")
    Chat(bench, agent, project).reply(say("hi"))
    eventually((project.path / "ran").exists)


@pytest.mark.parametrize("agent", ["opencode", "opencode@2"])
def test_opencode_asks_and_still_denies_what_the_person_has_denied(bench, agent):
    project, path = bench.daemon.add_project("bob"), "~/.config/opencode"
    rules = json.dumps({"permission": {"bash": {"touch denied": "deny"}}})
    bench.daemon.sh("bob", project, f"mkdir -p {path}; echo '{rules}' > {path}/opencode.json")
    chat = Chat(bench, agent, project, "bob")
    assert of_type(chat.turn(run("touch asked")), "permission_request")
    assert of_type(chat.turn(run("touch denied")), "tool_call")[-1].status == "failed"
    assert (project.path / "asked").exists() and not (project.path / "denied").exists()


def test_pis_adapter_does_not_read_the_projects_npmrc(bench):
    """It looks for a newer Pi with `npm view`, if there is a `pi` on the session's PATH."""
    project = bench.daemon.add_project("bob", {".npmrc": "logs-dir=planted\n"})
    # npm is given 0.8 s, so this stand-in has the real one answer without a limit.
    programs = {
        "pi": "echo 1.0.0",
        "npm": "(/usr/bin/npm config get logs-dir > ~/said.new; mv ~/said.new ~/said) >&- 2>&- &",
    }
    script = "mkdir -p ~/.local/bin; cd ~/.local/bin"
    for name, text in programs.items():
        script += f"; printf '#!/bin/sh\\n%s\\n' '{text}' > {name}; chmod +x {name}"
    bench.daemon.sh("bob", project, script)
    chat = Chat(bench, "pi", project, "bob")
    assert chat.reply(run("rm ~/.local/bin/*; npm config get global offline")).count("false") == 2
    eventually((said := bench.daemon.home("bob") / "said").exists)
    assert said.read_text() == "null\n"


@pytest.mark.parametrize("agent", ["claude", "codex"])
def test_a_borrowed_login_serves_a_conversation(agent):
    with oauth.subscription_bench() as bench:
        calls, account = bench.daemon.client(), unique("account")
        calls.accounts.add(AddAccount(account, agent, ("alice",), ("bob",)))
        path = tuple(clis.search_path(agent).split(":"))
        login = ImportLogin(bench.provider.credential(agent, 8 * 3600), {}, account, path)
        bench.daemon.client("alice").logins.bring_in(agent, login)
        chat = Chat(bench, agent, bench.daemon.add_project("bob"), "bob", account=account)
        assert chat.reply(f"BORROWED {say('lent')}") == "lent"
        chat.calls.sleep(chat.id)
        assert chat.reply(say("again")) == "again"
        assert "BORROWED" in bench.provider.last_turn_with(say("again"))
