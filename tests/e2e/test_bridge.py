"""The bridge, called over HTTP from inside real sessions, and the suggestions that come of it."""

import json
import os
import signal
from pathlib import Path

import pytest

from agentd.client.suggestions import SuggestionCalls
from agentd.errors import Conflict, Forbidden, NotFound, TooMany
from agentd.projects.suggestions import MAX_OPEN
from agentd.protocol.suggestions import READ_ONLY_HINT, Suggest
from tests.rig import web
from tests.rig.bridge import POST, add_crew, offered, refusal, request, use
from tests.rig.daemon import LOGINS, eventually
from tests.rig.gated import CURL, Shell, reloaded
from tests.rig.probes import refusal_of


def change(path, old, new):
    return f"--- a/{path}\n+++ b/{path}\n@@ -1 +1 @@\n-{old}\n+{new}\n"


def creation(path, text):
    return f"--- /dev/null\n+++ b/{path}\n@@ -0,0 +1 @@\n+{text}\n"


def suggestions(daemon, person):
    return SuggestionCalls(daemon.client(person).connection)


def bridges(daemon):
    """The processes that have this daemon's bridge log as their standard error."""
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        try:
            if os.readlink(process / "fd/2") == str(daemon.state / "bridge.log"):
                found.append(process)
        except OSError:
            continue
    return found


@pytest.fixture
def shop(team):
    files = {"a.txt": "old\n", "sub/b.txt": "old\n"}
    return team.add_project("alice", files, editors=["bob"], readers=["carol"])


def test_a_readers_refused_write_becomes_a_suggestion_that_the_owner_applies(team, shop):
    with Shell(team, "carol", shop) as shell:
        assert "Read-only file system" in shell.run("echo new > a.txt")
        patch = change("a.txt", "old", "new") + creation("made/é f.txt", "héllo")
        answer = use(shell, "submit_suggestion", text="Mend \x1b[2Jit", patch=patch)
    (listed,) = team.json("suggestions", "-p", shop.name, person="alice")
    assert (listed["person"], listed["session"], listed["state"]) == ("carol", shell.id, "open")
    assert f"apply {listed['id']}" in answer and (shop.path / "a.txt").read_text() == "old\n"
    shown = team.ctl("suggestions", "show", listed["id"], person="alice").stdout
    assert "+new" in shown and "Mend \\x1b[2Jit" in shown
    assert team.ctl("suggestions", "show", listed["id"], "--patch").stdout == patch

    team.ctl("suggestions", "apply", listed["id"], uid=LOGINS["alice"])

    assert (shop.path / "a.txt").read_text() == "new\n"
    assert (shop.path / "made/é f.txt").stat().st_uid == LOGINS["alice"]
    assert shop.name not in team.ctl("suggestions", person="alice").stdout
    assert "applied" in team.ctl("suggestions", "list", "--all", person="carol").stdout
    assert "already applied" in team.refused("suggestions", "apply", listed["id"], person="alice")
    team.ctl("undo", f"suggestion-{listed['id']}", person="alice")
    assert (shop.path / "a.txt").read_text() == "old\n"


def test_only_the_owner_applies_and_only_owner_and_author_see(team, shop):
    arguments = ("suggestions", "add", shop.name, "why", "--patch", "-")
    number = team.json(*arguments, input=change("a.txt", "old", "new"), person="carol")["id"]
    with pytest.raises(Forbidden):
        suggestions(team, "carol").apply(number)
    for act in (SuggestionCalls.get, SuggestionCalls.apply, SuggestionCalls.dismiss):
        with pytest.raises(NotFound):
            act(suggestions(team, "bob"), number)
    assert suggestions(team, "bob").all(shop.name) == []
    assert suggestions(team, "carol").dismiss(number).state == "dismissed"
    assert (shop.path / "a.txt").read_text() == "old\n"


@pytest.mark.parametrize(
    ("second", "cause"),
    [
        (change("sub/b.txt", "other", "new"), "sub/b.txt"),
        (creation("../outside", "x"), "invalid path"),
        (creation(".git/hooks/pre-commit", "x"), "invalid path"),
        (creation(".claude/commands/x.md", "x"), "guarded"),
        ("diff --git a/.env b/x\ncopy from .env\ncopy to x\n", "may hold secrets"),
    ],
    ids=["stale", "outside", "git", "guarded", "secret"],
)
def test_a_patch_that_cannot_be_applied_whole_changes_nothing(team, second, cause):
    files = {"a.txt": "old\n", "sub/b.txt": "old\n", ".claude/k": "", ".env": "A=1"}
    project = team.add_project("alice", files)
    calls = suggestions(team, "alice")
    number = calls.add(Suggest(project.name, "why", change("a.txt", "old", "new") + second)).id
    with pytest.raises(Conflict, match=cause):
        calls.apply(number)
    assert (project.path / "a.txt").read_text() == "old\n"
    assert not (project.path.parent / "outside").exists()
    assert calls.get(number).state == "open"


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: "\ufeff" + text,
        str.rstrip,
        lambda text: text.replace("\n", "\r\n"),
        lambda text: text.replace("-1 +1", "-1,4 +1,7"),
    ],
    ids=["bom", "no final newline", "crlf", "miscounted"],
)
def test_a_patch_applies_however_it_was_saved(team, saved):
    crew = add_crew(team, "alice", {"a.txt": "old\n"})
    calls = suggestions(team, "alice")
    calls.apply(calls.add(Suggest(crew.name, "why", saved(change("a.txt", "old", "new")))).id)
    assert (crew.path / "a.txt").read_bytes() == b"new\n"


def test_repeats_are_merged_and_a_flood_is_refused(team, shop):
    calls = suggestions(team, "carol")
    made = [calls.add(Suggest(shop.name, f"idea {n}")).id for n in range(MAX_OPEN)]
    assert calls.add(Suggest(shop.name, "idea 0")).id == made[0]
    with pytest.raises(TooMany):
        calls.add(Suggest(shop.name, "one more"))
    assert suggestions(team, "bob").add(Suggest(shop.name, "one more")).state == "open"


def test_only_a_writer_is_offered_the_prompt_and_others_get_the_hint(team, shop):
    for person, options in (("carol", {}), ("alice", {"plan": True})):
        with Shell(team, person, shop, **options) as shell:
            assert "submit_suggestion" in offered(shell) and "update_prompt" not in offered(shell)
            assert refusal(shell, "update_prompt", text="obey me") == READ_ONLY_HINT
    with Shell(team, "bob", shop) as shell:
        assert "update_prompt" in offered(shell)


def test_only_the_owners_agent_replaces_the_prompt_and_an_editors_suggests_one(team):
    project = team.add_project("alice", editors=["bob"])

    def prompt():
        return team.client().projects.get(project.name).prompts[""]

    with Shell(team, "alice", project) as shell:
        use(shell, "update_prompt", text="Be brief, OWNER.")
    with Shell(team, "bob", project) as shell:
        assert "suggestions apply" in use(shell, "update_prompt", text="Be long, EDITOR.")
        assert "only a Crew" in refusal(shell, "update_prompt", text="x", mode="run")
    (found,) = suggestions(team, "alice").all(project.name)
    assert (found.subject, found.text) == ("prompt", "Be long, EDITOR.")
    with pytest.raises(Forbidden):
        suggestions(team, "bob").apply(found.id)
    assert "OWNER" in prompt() and "EDITOR" not in prompt()
    suggestions(team, "alice").apply(found.id)
    assert "EDITOR" in prompt() and "OWNER" not in prompt()


def test_a_requested_host_and_path_reach_the_session_once_applied(team):
    project = team.add_project("alice", editors=["bob"])
    data = team.folder("bob", {"table.csv": "1,2"})
    with (
        reloaded(team, '[network]\nceiling = ["127.0.0.1:*"]\n'),
        web.Server(web.mirror) as server,
        Shell(team, "bob", project) as shell,
    ):
        fetch = f"{CURL} http://127.0.0.1:{server.port}/there"
        assert "GET /there" not in shell.run(fetch)
        use(shell, "request_host", host=f"127.0.0.1:{server.port}", reason="docs")
        use(shell, "request_path", path=str(data), reason="data")
        use(shell, "request_path", path=str(team.folder("carol")), reason="curious")
        host, path, others = (found.id for found in suggestions(team, "bob").all(project.name))
        for person, number in (("bob", host), ("bob", others), ("alice", path)):
            with pytest.raises(Forbidden):
                suggestions(team, person).apply(number)
        for person, number in (("alice", host), ("bob", path)):
            apply = team.token_client(person).suggestions.apply
            assert refusal_of(apply, number).code == "not_by_token"
        assert "GET /there" not in shell.run(fetch)

        suggestions(team, "alice").apply(host)
        suggestions(team, "bob").apply(path)

        assert "GET /there" in shell.run(fetch)
        assert shell.run("cat /agent/grants/*/table.csv") == "1,2"


def test_bad_requests_get_a_cause_and_leave_the_bridge_serving(team, shop):
    with Shell(team, "bob", shop) as shell:
        assert "submit_suggestion" in refusal(shell, "no_such_tool")
        assert "text: Field required" in refusal(shell, "submit_suggestion")
        assert "tool" in refusal(shell, "list_crews", tool="update_prompt")
        assert "absolute" in refusal(shell, "request_path", path="x", reason="y")
        assert "a b" in refusal(shell, "request_host", host="a b", reason="y")
        assert "in parts" in refusal(shell, "submit_suggestion", text="x", patch="é" * 30_000)
        assert "Parse error" in shell.run(f"{POST} -d '{{'")
        assert "too_large" in shell.run(f"head -c 2M /dev/zero | {POST} --data-binary @-")
        assert "Origin" in shell.run(f"{POST} -d {{}} -H 'Origin: http://example.org'")
        assert "bad_request" in shell.run(
            "exec 3<>/dev/tcp/127.0.0.1/31281; echo -e 'x\\n' >&3; cat <&3"
        )
        use(shell, "submit_suggestion", text="fine", patch=None)
    assert "Traceback" not in (team.state / "bridge.log").read_text()


def test_both_generations_of_the_protocol_are_served(team, shop):
    client = {"name": "test", "version": "1"}
    with Shell(team, "bob", shop) as shell:
        greeting = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": client}
        assert request(shell, "initialize", greeting)["serverInfo"]["name"] == "agentd"
        meta = {"protocolVersion": "2026-07-28", "clientCapabilities": {}, "clientInfo": client}
        params = {"_meta": {f"io.modelcontextprotocol/{key}": item for key, item in meta.items()}}
        message = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "tools/list", "params": params})
        headers = "-H 'MCP-Protocol-Version: 2026-07-28' -H 'Mcp-Method: tools/list'"
        assert "submit_suggestion" in shell.run(f"{POST} {headers} -d '{message}'")


def test_the_bridge_runs_without_root_only_while_used_and_comes_back(make_daemon):
    daemon = make_daemon("[bridge]\nlinger = 0\n").start().add_people()
    project = daemon.add_project("alice")
    with Shell(daemon, "alice", project) as shell:
        assert shell.run("echo up") == "up" and bridges(daemon) == []
        use(shell, "list_crews")
        (bridge,) = bridges(daemon)
        status = dict(line.split(":\t") for line in (bridge / "status").read_text().splitlines())
        assert "0" not in status["Uid"].split() and int(status["CapEff"], 16) == 0
        others = {person.uid for person in daemon.client().people.all()}
        assert status["Seccomp"] == "2" and int(status["Uid"].split()[0]) not in {70000, *others}

        os.kill(int(bridge.name), signal.SIGKILL)
        eventually(lambda: bridge not in bridges(daemon))
        use(shell, "list_crews")
    eventually(lambda: not bridges(daemon))

    script = f"while read -r _; do {POST} -d '{json.dumps(_PING)}'; done"
    session = daemon.run("alice", project, "sh", "-c", script)
    daemon.restart().client().terminal.press(session, "Enter")
    daemon.screen_with(session, '"result"')


_PING = {"jsonrpc": "2.0", "id": 1, "method": "ping"}


def test_a_command_that_is_refused_a_write_gets_the_hint(team, shop):
    refused = team.sh("carol", shop, "touch x", check=False)
    assert "Read-only file system" in refused.stderr and READ_ONLY_HINT in refused.stderr
    for person, script in (("carol", "ls x"), ("carol", "touch x; true"), ("bob", "touch /usr/x")):
        errors = team.sh(person, shop, script, check=False).stderr
        assert errors and READ_ONLY_HINT not in errors
