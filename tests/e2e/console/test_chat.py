"""The Chat pages, in a real browser."""

import json

import pytest
from playwright.sync_api import expect

from agentd.protocol.conversations import StartConversation
from agentd.protocol.projects import AddProject, ChangeProject, Kind
from agentd.protocol.sessions import StartSession
from tests.rig import clis, provider
from tests.rig.agents import new_bench
from tests.rig.console import Console, Tab, button
from tests.rig.daemon import eventually, unique
from tests.rig.scripted import Talk, install_in_home

HOSTILE = "<img src=x onerror=alert(1)><script>alert(2)</script>"
REPLY = """## The checkout test
It fails because `total()` **rounds twice**; see https://example.org/rounding.

| case | got | wanted |
|---|---|---|
| 3 x 0.335 | 1.02 | 1.01 |

1. Round once, at the end
2. Keep cents as integers

```python
def total(items): return round(sum(item.price for item in items), 2)
```
"""


@pytest.fixture
def talk(daemon, project):
    return Talk(daemon, project)


def box(page):
    return page.get_by_role("textbox", name="Message")


def send(page, text):
    box(page).fill(text)
    box(page).press("Enter")
    expect(box(page)).to_have_value("")


def last_reply(page):
    return page.locator(".turns > section > div > .prose").last


def review(page):
    page.get_by_role("link", name="Review or undo").click()
    expect(page.get_by_role("heading", name="What turn")).to_be_visible()


def messages(talk):
    return [event.text for event in talk.calls.transcript(talk.id) if event.type == "message"]


def test_a_conversation_is_started_streams_in_and_has_a_turn_undone(daemon, tab_of):
    files = {"cart.py": "price = 1\ntotal = round(round(price))\n", "reply.md": REPLY}
    project = daemon.add_project("alice", files)
    install_in_home(daemon, "alice")
    tab = tab_of("alice")
    page = tab.open(f"/chat?project={project.name}")
    expect(box(page)).to_be_focused()
    page.get_by_role("combobox", name="Agent").select_option("scripted")
    page.get_by_role("textbox", name="Name").fill(name := unique("checkout"))
    box(page).fill("Why does the test fail?")
    box(page).press("Shift+Enter")
    page.keyboard.type("Be brief.")
    page.keyboard.press("Enter")
    expect(page.get_by_role("heading", name=name)).to_be_visible()
    expect(last_reply(page)).to_have_text("heard: Why does the test fail? Be brief.")
    expect(box(page)).to_be_focused()

    script = "text = open('reply.md').read(); think('Hm.'); run('echo 3 passed | rev'); "
    script += "say(text[:60]); wait_for('go'); say(text[60:]); "
    send(page, f"py: {script}edit('cart.py', 'price = 1\\ntotal = round(price)\\n', ask=True)")
    expect(page.get_by_role("heading", name="The checkout test")).to_be_visible()
    expect(page.get_by_text("dessap 3")).to_be_hidden()
    page.locator("summary", has_text="echo 3 passed").click()
    (project.path / "go").touch()
    expect(last_reply(page).get_by_role("cell", name="1.02")).to_be_visible()
    expect(last_reply(page).locator("strong")).to_have_text("rounds twice")
    expect(page.get_by_text("dessap 3")).to_be_visible()
    request = page.get_by_role("form", name="The agent asks for permission")
    expect(request.locator(".removed")).to_have_text("-total = round(round(price))")
    expect(request.locator(".added")).to_have_text("+total = round(price)")
    expect(button(page, "Cancel turn")).to_be_visible()
    tab.check_looks("chat-request")
    button(page, "Allow once").click()
    expect(page.get_by_text("Allowed once by alice")).to_be_visible()
    expect(box(page)).to_be_focused()
    expect(button(page, "Cancel turn")).to_be_hidden()
    tab.check_looks("chat")

    review(page)
    expect(page.locator(".added")).to_have_text("+total = round(price)")
    button(page, "Undo cart.py").click()
    expect(page.get_by_text("Taken back:")).to_be_visible()
    assert "round(round(price))" in (project.path / "cart.py").read_text()
    assert (project.path / "go").exists()
    expect(page.locator("form[aria-busy]")).to_have_count(0)
    tab.check_looks("chat-turn")
    button(page, "Reverse this").click()
    eventually(lambda: "total = round(price)" in (project.path / "cart.py").read_text())
    expect(page.locator("form[aria-busy]")).to_have_count(0)
    page.once("dialog", lambda dialog: dialog.accept())
    button(page, "Undo all").click()
    eventually(lambda: not (project.path / "go").exists())

    page.get_by_role("link", name="Chat", exact=True).click()
    expect(page.get_by_role("link", name=name)).to_be_visible()
    tab.check_looks("chat-list")
    page.get_by_role("link", name=name).click()
    page.once("dialog", lambda dialog: dialog.accept())
    button(page, "Delete").click()
    expect(page.get_by_role("heading", name="Chat", exact=True)).to_be_visible()
    assert name not in [each.name for each in daemon.client("alice").conversations.all()]


def test_requests_are_answered_and_turns_withdrawn_and_cancelled(talk, project, tab_of):
    tab = tab_of("alice")
    page = tab.open(f"/chat/{talk.id}")
    expect(page.get_by_role("log")).to_have_attribute("aria-busy", "false")
    tab.check_looks("chat-empty")
    send(page, "py: say(run('touch denied', ask=True)); say(choose('Which?', 'red', 'blue'))")
    button(page, "Deny").click()
    page.get_by_role("radio", name="blue").check()
    page.get_by_role("textbox", name="other").fill("or teal")
    tab.check_looks("chat-question")
    button(page, "Answer").click()
    expect(last_reply(page)).to_have_text(json.dumps({"choice": "blue", "other": "or teal"}))
    expect(page.get_by_text("Answered by alice: blue; or teal")).to_be_visible()
    assert not (project.path / "denied").exists()

    send(page, "py: [run('true', ask=True) for _ in 'ab']; say('twice'); wait_for('never')")
    button(page, "Always").click()
    expect(last_reply(page)).to_have_text("twice")
    send(page, "never mind")
    page.locator("#turn-3").get_by_role("button", name="Withdraw").click()
    expect(page.locator("#turn-3")).to_contain_text("The turn was cancelled")
    assert talk.info.state == "working"
    button(page, "Cancel turn").click()
    expect(page.locator("#turn-2")).to_contain_text("The turn was cancelled")


def test_files_are_attached_and_a_refused_one_costs_no_text(talk, tab_of, tmp_path):
    page = tab_of("alice").open(f"/chat/{talk.id}")

    def attach(name, content):
        (tmp_path / name).write_bytes(content)
        with page.expect_file_chooser() as chooser:
            button(page, "Attach").click()
        chooser.value.set_files(tmp_path / name)

    attach("huge.txt", b"x" * (5 * 2**20 + 1))
    expect(page.get_by_role("alert")).to_contain_text("huge.txt was not attached")
    attach("a.zip", b"\xff\xfe")
    attach("notes.txt", "\ufeffnaïve".encode())
    attach("empty.txt", b"")
    attach("large.png", b"\x89" * (5 * 2**20 - 100))
    box(page).fill(
        text := "py: say(' '.join(each.get('text') or each['type'] for each in blocks[1:]))"
    )
    box(page).press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("zip is neither an image nor text")
    expect(box(page)).to_have_value(text)
    button(page, "Remove a.zip").click()
    page.keyboard.press("Enter")
    expect(last_reply(page)).to_have_text("Attached, notes.txt: naïve Attached, empty.txt: image")
    expect(page.locator(".message")).to_contain_text("large.png · 5.0 MiB")
    expect(button(page, "Remove notes.txt")).to_be_hidden()


def test_hostile_text_stays_text_and_a_request_hides_nothing(talk, project, tab_of):
    (project.path / "hostile").write_text(HOSTILE)
    tab = tab_of("alice")
    page = tab.open(f"/chat/{talk.id}")
    command = f"true {'x' * 3000}\n# \u202e\u200b{HOSTILE}"
    script = f"say(h := {HOSTILE!r}); think(h); run('cat hostile'); edit(h.replace('/', ''), h); "
    script += "update('plan', entries=[{'content': h, 'status': 'pending', 'priority': 'low'}]); "
    send(page, f"py: {script}say(' ![](/static/icon.svg)'); choose(h, h); run({command!r}, True)")
    expect(page.get_by_role("radio", name=HOSTILE)).to_be_visible()
    button(page, "Decline").click()
    request = page.get_by_role("form", name="The agent asks for permission")
    expect(request).to_contain_text(f"true {'x' * 3000} # \\u202e\\u200b{HOSTILE}")
    for place in (".message", ".prose", ".output", ".added", ".plan"):
        expect(page.locator(place).first).to_contain_text(HOSTILE)
    assert page.locator("main :is(img, script)").count() == 0
    tab.check_looks("chat-hostile")
    button(page, "Deny").click()
    review(page)
    button(page, f"Undo {HOSTILE.replace('/', '')}").click()
    expect(page.get_by_role("status").filter(has_text="Taken back")).to_contain_text("<img src=x")
    assert page.locator("main :is(img, script)").count() == 0


def test_a_reader_sees_that_it_is_read_only_and_makes_a_suggestion(daemon, tab_of):
    projects, crew = daemon.client().projects, unique("crew")
    folder = str(daemon.folder("alice"))
    added = projects.add(AddProject(crew, folder, "alice", Kind.CREW, readers=("carol",)))
    Talk(daemon, added, "carol")  # which makes her home for this Crew
    for home in daemon.home("carol").parent.glob("c*/"):  # "code", and "crew-..."
        install_in_home(daemon, "carol", home)
    tab = tab_of("carol")
    page = tab.open("/chat")
    page.get_by_role("combobox", name="Project").select_option(label=f"{crew} (read-only)")
    page.get_by_role("combobox", name="Agent").select_option("scripted")
    box(page).fill("py: say(run('touch project/made 2>&1'))")
    button(page, "Start").click()
    expect(last_reply(page)).to_contain_text("Read-only file system")
    expect(page.get_by_text(f"The agent cannot change {crew}")).to_be_visible()
    expect(page.get_by_role("link", name="Review or undo")).to_be_hidden()
    page.get_by_text("Make a suggestion").click()
    page.get_by_role("textbox", name="Suggestion").fill("Add a file")
    button(page, "Send to the owner").click()
    expect(page.get_by_text(f"waits for the owner of {crew}")).to_be_visible()
    tab.check_looks("chat-reader")
    (made,) = daemon.client("alice").suggestions.all(crew)
    assert (made.person, made.text) == ("carol", "Add a file")


def test_others_see_a_conversation_only_as_far_as_they_may(daemon, project, tab_of):
    closed = Talk(daemon, project, "bob")
    closed.reply("a secret")
    daemon.client("alice").projects.change(project.name, ChangeProject(owner_reads=True))
    shared = Talk(daemon, project, "bob")
    shared.send("py: run('make deploy', ask=True)")

    titles = [daemon.client(who).conversations.get(closed.id).title for who in ("bob", "alice")]
    assert titles == ["a secret", ""]

    stranger = tab_of("carol").open(f"/chat/{shared.id}")
    expect(stranger.get_by_role("heading", name="Not found")).to_be_visible()
    tab = tab_of("alice")
    owner = tab.open(f"/chat/{closed.id}")
    expect(owner.get_by_role("alert")).to_contain_text("may not read")
    assert "a secret" not in owner.content()
    tab.open(f"/chat/{shared.id}")
    expect(owner.locator(".request")).to_contain_text("make deploy")
    expect(owner.get_by_text("This is bob's conversation")).to_be_visible()
    assert box(owner).count() == button(owner, "Allow once").count() == 0
    tab.check_looks("chat-owner")


def test_a_restart_of_the_daemon_loses_no_event_and_no_text(daemon, project, talk, tab_of):
    page = tab_of("alice").open(f"/chat/{talk.id}")
    send(page, first := "py: say('one '); wait_for('go'); say('two '); Path('said').touch()")
    expect(last_reply(page)).to_have_text("one")
    box(page).fill("sent meanwhile")
    page.reload()
    expect(box(page)).to_have_value("sent meanwhile")
    daemon.kill()
    try:
        expect(page.get_by_text("The connection is lost")).to_be_visible()
        (project.path / "go").touch()
        eventually((project.path / "said").exists)
        box(page).press("End")
        box(page).press("Enter")
        page.keyboard.type("typed on")
    finally:
        daemon.start()
    expect(page.locator(".prose")).to_have_text(["one two", "heard: sent meanwhile"])
    expect(box(page)).to_have_value("typed on")
    assert messages(talk) == [first, "sent meanwhile"]


def test_a_message_whose_answer_was_lost_is_taken_once(talk, tab_of):
    page = tab_of("alice").open(f"/chat/{talk.id}")

    def lose_the_answer(route):
        if route.request.method != "POST":
            return route.continue_()
        route.fetch()
        return route.abort()

    page.route(f"**/chat/{talk.id}", lose_the_answer)
    box(page).fill("once")
    box(page).press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("could not be sent")
    page.unroute_all()
    box(page).press("Enter")
    expect(box(page)).to_have_value("")
    assert messages(talk) == ["once"]
    send(page, "once")
    assert messages(talk) == ["once", "once"]


@pytest.mark.slow
def test_a_long_conversation_opens_at_its_end_and_keeps_the_readers_place(talk, tab_of):
    paragraphs = "py: [say(f'{0}.{{n}}\\n\\n' if n % 30 == 0 else 'x') for n in range({1})]"
    for turn, pieces in enumerate((150, 1200, 150, 150), 1):
        talk.reply(paragraphs.format(turn, pieces) + "; say('\\n\\nthe end')")
    page = tab_of("alice", viewport={"width": 800, "height": 450}).open(f"/chat/{talk.id}")
    expect(page.locator("#turn-4-end")).to_be_in_viewport()
    expect(page.locator(".turns > section")).to_have_count(1)
    earlier = button(page, "Show earlier turns")
    earlier.click()
    expect(page.locator(".turns > section")).to_have_count(2)
    expect(page.locator("#turn-4 .message")).to_be_in_viewport()
    earlier.click()
    expect(page.locator("#turn-2")).to_be_attached()
    expect(page.locator("#turn-3 .message")).to_be_in_viewport()

    talk.reply("from elsewhere")
    expect(last_reply(page)).to_have_text("heard: from elsewhere")
    expect(page.locator("#turn-3 .message")).to_be_in_viewport()
    earlier.click()
    expect(earlier).to_be_hidden()
    expect(page.get_by_text("the end", exact=True)).to_have_count(4)
    expect(page.locator("#turn-2 .prose p")).to_have_count(1200 // 30 + 2)
    send(page, paragraphs.format(6, 600))
    expect(page.locator("#turn-6-end")).to_contain_text("tokens")
    expect(page.locator("#turn-6-end")).to_be_in_viewport()


def test_claude_code_asks_edits_and_is_undone_from_the_browser(browser):
    with (
        new_bench() as bench,
        Console(bench.daemon) as console,
        Tab(browser, console, "alice") as tab,
    ):
        project = bench.daemon.add_project("alice")
        path = tuple(clis.search_path_for_chat("claude").split(":"))
        session = StartSession(project.name, agent="claude", search_path=path)
        started = bench.daemon.client("alice").conversations.start(StartConversation(session))
        page = tab.open(f"/chat/{started.id}")
        send(page, provider.run("echo hello | tee made.txt"))
        expect(page.locator(".request")).to_contain_text("command: echo hello | tee made.txt")
        tab.check_looks("chat-claude")
        button(page, "Allow once").click()
        expect(last_reply(page)).to_contain_text("ran: hello")
        review(page)
        expect(page.locator(".added")).to_have_text("+hello")
        button(page, "Undo made.txt").click()
        expect(page.get_by_text("Taken back:")).to_be_visible()
        assert not (project.path / "made.txt").exists()
