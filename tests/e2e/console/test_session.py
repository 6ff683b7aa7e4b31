"""The Session pages and their terminal, in a real browser."""

import hashlib

import pytest
from playwright.sync_api import expect

from agentd.errors import AgentdError
from agentd.protocol.projects import ChangeProject
from tests.rig.console import PHONE, button
from tests.rig.daemon import eventually

HOSTILE = "<img src=x onerror=alert(1)>"
SHELL = ("env", "PS1=ready> ", "sh")


def screen(page):
    return page.locator(".xterm-rows")


def enter(page, line):
    page.keyboard.insert_text(line)
    page.keyboard.press("Enter")


def tabs(page):
    return page.locator("#tabs a")


def open_shell(tab, daemon, project):
    session = daemon.run("alice", project, *SHELL)
    page = tab.open(f"/sessions/{session}")
    expect(screen(page)).to_contain_text("ready>")
    return session, page


def test_a_terminal_is_started_typed_in_resized_and_left_by_keyboard(daemon, project, tab_of):
    tab = tab_of("alice", permissions=["clipboard-read", "clipboard-write"])
    page = tab.open("/")
    page.get_by_role("link", name="New terminal").click()
    page.get_by_label("Project", exact=False).first.select_option(project.name)
    page.get_by_label("Command").fill("PS1='ready> ' exec sh")
    tab.check_looks("session-new")
    button(page, "Start").click()
    expect(screen(page)).to_contain_text("ready>")
    session = page.url.rpartition("/")[2]

    enter(page, r"printf '\033[31mr%sd \033[38;2;90;200;250mtr%se\033[m é%s\n' e u 日本")
    expect(screen(page)).to_contain_text("red true é日本")
    expect(screen(page).get_by_text("true")).to_have_css("color", "rgb(90, 200, 250)")
    expect(screen(page).get_by_text("red")).to_have_css("color", "rgb(204, 0, 0)")
    tab.check_looks("session-terminal")

    def columns():
        return daemon.client().terminal.screen(session).columns

    eventually(lambda: columns() > 120)
    page.set_viewport_size(PHONE)
    eventually(lambda: 40 <= columns() < 55)

    pasted = "a line of é\n" * 30_000
    size = len(pasted.encode())
    enter(page, f"stty -icanon -echo; echo go$?; head -c {size} | md5sum")
    expect(screen(page)).to_contain_text("go0")
    page.evaluate("text => navigator.clipboard.writeText(text)", pasted)
    page.keyboard.press("Control+v")
    expect(screen(page)).to_contain_text(hashlib.md5(pasted.encode()).hexdigest())

    page.keyboard.press("Control+Shift+X")
    expect(page.get_by_role("link", name="Terminal")).to_be_focused()


@pytest.mark.slow
def test_a_phone_has_the_keys_that_its_keyboard_lacks(daemon, project, tab_of):
    tab = tab_of("alice", viewport=PHONE, has_touch=True, is_mobile=True)
    _, page = open_shell(tab, daemon, project)
    enter(page, "stty raw; echo go$?; head -c 6 | od -An -tx1")
    expect(screen(page)).to_contain_text("go0")
    for key in ("Tab", "ArrowUp", "Control"):
        button(page, key).tap()
    page.keyboard.type("cc")
    expect(screen(page)).to_contain_text("09 1b 5b 41 03 63")


def test_a_terminal_connects_again_and_is_cut_when_its_token_ends(daemon, project, tab_of):
    tab, ends = tab_of("alice"), []
    # Without the page's other socket, nothing but the terminal's own can tell it of the end.
    tab.page.route_web_socket("**/live", lambda _: None)
    tab.page.on("websocket", lambda socket: socket.on("close", lambda _: ends.append(socket.url)))
    before = {token.id for token in daemon.client("alice").tokens.all()}
    _, page = open_shell(tab, daemon, project)
    enter(page, "kept=41")
    with page.expect_websocket(lambda socket: "/terminals/" in socket.url) as second:
        page.keyboard.press("Control+]")  # detaches the viewer
    expect(page.get_by_text("Connected", exact=True)).to_be_visible()
    enter(page, "echo $((kept + 1))")
    expect(screen(page)).to_contain_text("42")

    tokens = daemon.client("alice").tokens
    (its,) = [token for token in tokens.all() if token.id not in before]
    with second.value.expect_event("close"):
        tokens.revoke(its.id)
    expect(page.get_by_role("heading", name="Sign in")).to_be_visible()


@pytest.mark.slow
def test_a_terminal_keeps_up_with_a_flood_and_ends_in_its_log(daemon, project, tab_of):
    _, page = open_shell(tab_of("alice"), daemon, project)
    enter(page, "yes flood")
    expect(screen(page)).to_contain_text("floodfloodflood")
    page.keyboard.press("Control+c")
    expect(screen(page)).to_contain_text("ready>")
    enter(page, f"echo '{HOSTILE}'; exit 3")
    expect(page.get_by_label("Log")).to_contain_text(HOSTILE)
    expect(page.locator("#summary")).to_contain_text("exit 3")


def test_changes_are_undone_by_file_and_hosts_allowed_and_revoked(daemon, tab_of):
    project, tab = daemon.add_project("alice", {"one": "old\n"}), tab_of("alice")
    script = "echo new > one; echo made > two; curl -s http://x.example.org; echo end; sleep 600"
    session = daemon.run("alice", project, "sh", "-c", script, options=("--env", "KEY=hidden-1"))
    daemon.screen_with(session, "end")
    page = tab.open(f"/sessions/{session}/access")
    allowed = page.get_by_role("region", name="Allowed hosts")
    button(page, "Allow").click()
    expect(allowed).to_contain_text("x.example.org")
    page.get_by_text("May write").click()
    expect(page.locator("#may-write")).to_contain_text(str(project.path))
    tab.check_looks("session-access")
    button(page.locator("#hosts-request"), "Revoke").click()
    expect(allowed).not_to_contain_text("x.example.org")
    page.get_by_label("Host to allow").fill("*")
    button(page, "Allow host").click()
    expect(page.get_by_role("alert")).to_contain_text("would allow every host")
    policy = daemon.ctl("policy", "--of", session, person="alice").stdout
    assert str(project.path) in policy and "hidden-1" not in policy

    page.get_by_role("link", name="Changes").click()
    expect(page.locator(".added")).to_have_text(["+new", "+made"])
    page.on("dialog", lambda dialog: dialog.accept())
    button(page, "Stop").click()
    expect(page.locator("#summary")).to_contain_text("stopped")
    held_back = []
    page.route("**/undo", lambda route, _request: held_back.append(route))
    button(page, "Undo one").click()
    page.evaluate("async () => (await import('/static/page.js')).load()")
    expect(page.locator("form[aria-busy]")).to_have_count(1)
    held_back[0].continue_()
    expect(page.locator(".added")).to_have_text(["+made"])
    tab.check_looks("session-changes")
    assert [(project.path / name).read_text() for name in ("one", "two")] == ["old\n", "made\n"]


def test_an_owner_a_reader_and_a_stranger_see_only_what_they_may(daemon, project, tab_of):
    script = ("sh", "-c", "echo said-$?; sleep 600")
    private = daemon.run("bob", project, *script)
    daemon.client("alice").projects.change(project.name, ChangeProject(owner_reads=True))
    opened, of_reader = (daemon.run(person, project, *script) for person in ("bob", "carol"))
    daemon.screen_with(opened, "said-0")

    tab = tab_of("alice")
    page = tab.open(f"/sessions/{opened}/terminal")
    expect(page.get_by_label("Log")).to_contain_text("said-0")
    expect(tabs(page)).to_have_text(["Log"])
    assert attach(page, opened) == "not_your_session"
    with pytest.raises(AgentdError, check=lambda error: error.code == "not_your_session"):
        daemon.client("alice").sessions.policy_of(opened)
    daemon.client("bob").sessions.stop(opened, grace=0)
    expect(page.locator("#summary")).to_contain_text("stopped")
    tab.open(f"/sessions/{private}/log")
    expect(page.locator("#main")).to_contain_text("What is said and done in it is private")
    tab.check_looks("session-private")

    reader = tab_of("carol")
    expect(tabs(reader.open(f"/sessions/{of_reader}"))).to_have_text(["Access"])
    assert attach(reader.page, of_reader) == "no_terminal_for_readers"
    expect(reader.open("/sessions").get_by_text("You may edit no project")).to_be_visible()
    elsewhere = daemon.run("alice", daemon.add_project("alice"), *script)
    for session in (private, elsewhere):
        expect(reader.open(f"/sessions/{session}").get_by_role("heading")).to_have_text("Not found")
        assert attach(reader.page, session) == "no_such_session"
    assert attach(page, elsewhere, key="") == "signed_out"
    assert attach(page, elsewhere, then='{"columns": 0, "rows": 5}') == "bad_message"

    page.on("dialog", lambda dialog: dialog.accept())
    button(page, "Stop").click()
    expect(page.locator("#summary")).to_contain_text("stopped by alice")


@pytest.mark.slow
def test_a_page_says_why_it_has_no_terminal(daemon, project, tab_of):
    session = daemon.run("alice", project, *SHELL, options=("--read", daemon.programs))
    page = tab_of("alice").open(f"/sessions/{session}")
    expect(page.get_by_role("alert")).to_contain_text("was given a path")
    expect(page.get_by_text("Disconnected")).to_be_visible()
    page.route("**/vendor/*", lambda route: route.fulfill(status=404))
    page.reload()
    expect(page.get_by_role("alert")).to_contain_text("xterm.js could not be loaded")


def attach(page, session, key=None, then=None):
    """The code with which the terminal's socket is closed."""
    script = """([path, key, then]) => new Promise((resolve) => {
      const socket = new WebSocket(location.origin.replace("http", "ws") + path);
      const messages = [key ?? localStorage.getItem("agentd-key"), ...(then ? [then] : [])];
      socket.onopen = () => messages.forEach((each) => socket.send(each));
      socket.onclose = (event) => resolve(event.reason);
    })"""
    return page.evaluate(script, [f"/terminals/{session}?columns=80&rows=24", key, then])
