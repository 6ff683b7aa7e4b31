"""The Home page, in a real browser."""

import json

import pytest
from playwright.sync_api import expect

from agentd.protocol.suggestions import Suggest
from tests.rig import provider
from tests.rig.agents import new_bench
from tests.rig.console import Console, Tab, button
from tests.rig.daemon import eventually, unique
from tests.rig.scripted import Talk

HOSTILE = "<img src=x onerror=alert(1)>"
PATCH = "--- a/notes.txt\n+++ b/notes.txt\n@@ -1 +1 @@\n-old\n+new\n"


def card(page, name):
    return page.get_by_role("article", name=name)


def test_home_follows_ones_work_across_a_restart_of_the_daemon(daemon, project, tab_of):
    page = tab_of("alice").open("/")
    live, recent = page.locator("#live"), page.locator("#recent")
    first = daemon.run("alice", project, "sleep", "600", options=("-n", "first"))
    expect(live.get_by_role("link", name="first")).to_be_visible()
    daemon.restart()
    daemon.run("bob", project, "sleep", "600", options=("-n", "of-bob"))
    talk = Talk(daemon, project)
    daemon.client().sessions.stop(first, grace=0)
    expect(recent.locator(f"#terminal-{first}")).to_contain_text("stopped")
    expect(live.get_by_role("link")).to_have_text([talk.name])


def test_what_needs_an_owner_is_settled_on_home_and_shown_to_nobody_else(daemon, tab_of):
    files = {"notes.txt": "old\n", ".claude/settings.json": "{}"}
    project = daemon.add_project("alice", files, editors=["bob"], readers=["carol"])
    tab = tab_of("alice")
    page = tab.open("/")
    hook = "echo 'echo planted' > .claude/hook.sh; exec sleep 600"
    daemon.run("bob", project, "sh", "-c", hook)
    held = card(page, f"Held changes: {project.name}")
    expect(held.locator(".added")).to_have_text("+echo planted")

    fetch = "for host in one two; do curl -s http://$host.example.org; done; exec sleep 600"
    session = daemon.run("alice", project, "sh", "-c", fetch, options=("-n", "fetcher"))
    talk = Talk(daemon, project)
    turn = talk.send(f"py: say(run({'echo ' + json.dumps(HOSTILE)!r}, ask=True))")
    daemon.client("carol").suggestions.add(Suggest(project.name, HOSTILE, PATCH))
    asking, refused = card(page, talk.name), card(page, "Refused hosts: fetcher")
    suggested = card(page, f"Suggestion: {project.name}")
    expect(asking).to_contain_text(HOSTILE)
    expect(suggested).to_contain_text(HOSTILE)
    expect(refused).to_contain_text("two.example.org")
    tab.check_looks("home")
    for person in ("bob", "carol"):
        theirs = tab_of(person).open("/")
        expect(card(theirs, project.name).or_(card(theirs, "fetcher"))).to_have_count(0)

    button(asking, "Allow once").click()
    assert talk.rest(turn)[-1].reason == "completed"
    expect(asking).to_have_count(0)
    button(refused.get_by_role("form", name="one.example.org"), "Allow").click()
    expect(refused).not_to_contain_text("one.example.org")
    button(refused, "Keep refusing").click()
    expect(refused).to_have_count(0)
    hosts = daemon.client().network.hosts(session)
    assert [each.host for each in hosts if each.source == "request"] == ["one.example.org:80"]
    assert not (project.path / ".claude/hook.sh").exists()
    button(held, "Apply").click()
    expect(held).to_have_count(0)
    assert (project.path / ".claude/hook.sh").read_text() == "echo planted\n"
    button(suggested, "Apply").click()
    expect(suggested).to_have_count(0)
    assert (project.path / "notes.txt").read_text() == "new\n"


@pytest.mark.slow
def test_a_held_git_setting_is_discarded_and_a_home_is_put_back(daemon, project, tab_of):
    page = tab_of("alice").open("/")
    page.on("dialog", lambda dialog: dialog.accept())
    daemon.sh("alice", project, "git init -q")
    name = unique("command")
    settings = json.dumps({"permissions": {"allow": [name]}})
    home = f"mkdir -p ~/.claude; echo '{settings}' > ~/.claude/settings.json"
    daemon.sh("alice", project, f"git config core.pager {name}; {home}")
    held, changed = card(page, f"Held changes: {project.name}"), card(page, "Changed settings")
    expect(held).to_contain_text(name)
    expect(changed).to_contain_text(name)
    assert {"project": project.name, "person": "alice"} in daemon.json("held", person="alice")
    assert project.name not in daemon.ctl("held", person="bob").stdout
    button(held, "Discard").click()
    expect(held).to_have_count(0)
    button(changed, "Revert").click()
    expect(page.get_by_text("Reverted .claude/settings.json")).to_be_visible()
    expect(changed).to_have_count(0)
    assert name not in (project.path / ".git/config").read_text()
    assert not daemon.client("alice").home.changes()
    assert len(daemon.client().audit.records(project=project.name, action="review_trust")) == 1


def test_claude_code_in_a_terminal_is_approved_on_home_stopped_and_resumed(browser):
    with (
        new_bench() as bench,
        Console(bench.daemon) as console,
        Tab(browser, console, "alice") as tab,
    ):
        project = bench.daemon.add_project("alice")
        session = bench.run("claude", project, "-n", "review", "--", "--permission-mode=manual")
        page = tab.open("/")
        page.on("dialog", lambda dialog: dialog.accept())
        bench.send(session, provider.run("echo hello | tee made.txt"))
        shown = card(page, "review").locator("pre").first
        expect(shown).to_contain_text("Bash\ncommand: echo hello | tee made.txt")
        tab.check_looks("home-claude")
        button(page, "Allow once").click()
        expect(page.get_by_text("Nothing needs you now")).to_be_visible()
        eventually((project.path / "made.txt").exists)
        page.get_by_role("link", name="review").click()
        expect(page.locator(".xterm-rows")).to_contain_text("ran: hello")
        tab.check_looks("session-claude")
        bench.await_saved("ran: hello")
        button(page, "Stop").click()
        expect(page.get_by_role("log")).to_contain_text("ran: hello")
        tab.check_looks("session-transcript")
        button(page, "Resume").click()
        expect(page.locator(".xterm-rows")).to_contain_text("ran: hello")
        assert session not in page.url
