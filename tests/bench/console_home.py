"""The web console's Home page, its terminal and its memory."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial

import httpx
from websockets.sync.client import connect

from agentd.console.credentials import KEY_HEADER
from agentd.protocol.people import AddPerson
from agentd.protocol.projects import Role
from agentd.protocol.sessions import StartSession
from tests.bench.measure import Result, medians, ms, pss_mib, ratio
from tests.bench.terminal import ECHO, press
from tests.rig.console import Console, Tab, chromium
from tests.rig.viewer import Viewer

SESSIONS, BROWSERS = 200, 100
TIMED_ECHO = """
addEventListener("keydown", (event) => {
  const pressed = performance.now();
  window.echo = new Promise((done) => (window.heard = () => done(performance.now() - pressed)));
}, true);
window.WebSocket = class extends WebSocket {
  constructor(address) {
    super(address);
    if (address.includes("/terminals/")) this.addEventListener("message", () => window.heard?.());
  }
};
"""
"""From the key's event until its echo is back in the page. Neither rival's drawing is counted."""
USABLE = """
window.usable = new Promise((resolve) => {
  const look = () => document.querySelector("#live")
    ? setTimeout(() => resolve(performance.now())) : requestAnimationFrame(look);
  requestAnimationFrame(look);
});
"""
"""From the start of the navigation, until the frame with the list has been drawn."""


def console_echo(daemon, project):
    theirs, ours = (daemon.run("alice", project, *ECHO) for _ in range(2))
    with (
        Viewer(daemon.command("attach", theirs), daemon.env) as viewer,
        Console(daemon) as console,
        chromium() as browser,
        Tab(browser, console, "alice") as tab,
    ):
        viewer.expect("ready")
        tab.page.add_init_script(TIMED_ECHO)
        page = tab.open(f"/sessions/{ours}")
        page.locator(".xterm-rows").get_by_text("ready").wait_for()

        def in_the_browser():
            page.keyboard.down("x")
            return page.evaluate("window.echo") / 1000

        web, attach = medians(200, in_the_browser, partial(press, viewer), pause=0.04)
    over = web - attach
    figures = ms(web), f"`attach` {ms(attach)}", f"{over * 1000:+.2f} ms"
    yield Result("keystroke echo in the console", *figures, "at most +5 ms", over <= 0.005)


def console_home(daemon, project):
    for _ in range(SESSIONS):
        daemon.client("alice").sessions.start(StartSession(project.name, argv=("sleep", "inf")))
    with (
        Console(daemon) as console,
        chromium() as browser,
        Tab(browser, console, "alice") as full,
        Tab(browser, console, "bob") as empty,
    ):
        for tab, rows in ((full, SESSIONS), (empty, 0)):
            tab.open("/").add_init_script(USABLE)
            assert tab.page.locator("#live li").count() == rows

        def opening(tab):
            tab.page.goto(console.url)
            usable = tab.page.evaluate("window.usable") / 1000
            tab.page.goto("about:blank")  # so that it does no work during its rival's turn
            return usable

        times = medians(15, partial(opening, full), partial(opening, empty), pause=0.3)
    yield ratio(f"opening Home with {SESSIONS} sessions", times[0], "an empty one", times[1], 2)


def console_memory(daemon, project):
    """A hundred Chromiums would not fit. Each of these makes a browser's requests and sockets."""
    people = [f"person{number}" for number in range(BROWSERS // 5)]
    for name in people:
        daemon.client().people.add(AddPerson(name, login=""))
        daemon.client().projects.share(project.name, name, Role.EDITOR)
    request = StartSession(project.name, argv=("sh", "-c", "seq 5000; echo ready; exec cat"))
    sessions = [daemon.client(name).sessions.start(request) for name in people * 5]
    with Console(daemon) as console, ExitStack() as kept:
        browsers = [_open_terminal(console, session, kept) for session in sessions]
        with ThreadPoolExecutor(BROWSERS) as pool:  # all at once, as after a restart of the daemon
            for answer in pool.map(lambda browser: browser.get("/"), browsers * 3):
                answer.raise_for_status()
        used = pss_mib([console.process.pid])
    work = f"the console's memory with {BROWSERS} open browsers, each with a terminal"
    yield Result(work, f"{used:.0f} MiB", "", "", "under 200 MiB", used < 200)


def _open_terminal(console, session, kept):
    link = console.daemon.client(session.person).tokens.create_link().token
    browser = kept.enter_context(httpx.Client(base_url=console.url, trust_env=False, timeout=60))
    key = browser.post("/sign-in/link", headers={KEY_HEADER: link}).json()["key"]
    browser.headers[KEY_HEADER] = key
    for path in (f"/sessions/{session.id}", "/vendor/xterm.mjs"):
        browser.get(path).raise_for_status()
    cookie = {"Cookie": browser.build_request("GET", "/").headers["Cookie"]}
    for path in ("/live", f"/terminals/{session.id}?columns=150&rows=40"):
        address = console.url.replace("http", "ws", 1) + path
        socket = kept.enter_context(connect(address, additional_headers=cookie, proxy=None))
        socket.send(key)
        first = socket.recv()
    assert isinstance(first, bytes), first
    return browser


BENCHMARKS = (console_echo, console_home, console_memory)
