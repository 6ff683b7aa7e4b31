"""`python -m tests.rig.picture` makes docs/top.svg and docs/console.png.

Both show real CLIs on a mock model: in a real `top`, and in a real browser.
"""

import io
import json
import os
from pathlib import Path

from rich.console import Console
from rich.terminal_theme import MONOKAI
from rich.text import Text

from agentd.agents.mock.server import shell_call
from agentd.kernel import mounts, namespaces
from agentd.protocol.messages import Send
from agentd.protocol.projects import AddProject, Role
from tests.rig import network
from tests.rig.agents import new_bench
from tests.rig.console import Console as WebConsole
from tests.rig.console import Tab, chromium
from tests.rig.daemon import LOGINS, Project, give
from tests.rig.display import Display
from tests.rig.gated import CURL
from tests.rig.provider import hold, say

PICTURE = Path(__file__).parents[2] / "docs" / "top.svg"
SCREENSHOT = PICTURE.with_name("console.png")
SIZE = 124, 29
ORDER = "Clear out the old build and run the tests"
COMMAND = "rm -rf build && make test"

# Rich's own frame fetches a font from the web.
_FRAME = """<svg viewBox="0 0 {width} {height}" xmlns="http://www.w3.org/2000/svg">
<style>
.{unique_id}-matrix {{
  font-family: "DejaVu Sans Mono", Menlo, Consolas, monospace;
  font-size: {char_height}px; line-height: {line_height}px;
}}
.{unique_id}-title {{ font: bold 18px sans-serif; }}
{styles}
</style>
<defs>{lines}</defs>
{chrome}
<g transform="translate({terminal_x}, {terminal_y})">
{backgrounds}
<g class="{unique_id}-matrix">{matrix}</g>
</g>
</svg>
"""


def stage(bench):
    daemon = bench.daemon
    shop, api = (_project(daemon, *names) for names in (("shop", "alice"), ("billing", "bob")))
    usual = bench.provider.decide

    def decide(wire, body):
        ordered = ORDER in json.dumps(body) and wire.tools(body)
        return shell_call(wire.tools(body), COMMAND) if ordered else usual(wire, body)

    bench.provider.decide = decide
    for agent, project, person, name, message in (
        ("codex", api, "bob", "migrate", hold("one")),
        ("opencode", shop, "carol", "translate", say("Done.")),
        ("pi", api, "alice", "review", hold("never")),
    ):
        session = bench.run(agent, project, "-n", name, person=person)
        daemon.client().messages.send(session, Send(message))
        bench.provider.wait_for(message)
    daemon.run("bob", shop, "python3", "-m", "http.server", options=["-n", "dev-server"])
    daemon.run(
        "carol", api, "sh", "-c", f"{CURL} https://example.org; cat", options=["-n", "fetch"]
    )
    asks = bench.run("claude", shop, "-n", "fix-build", "--", "--permission-mode", "manual")
    daemon.ctl("send", asks, ORDER)
    bench.wait(asks, "waiting")


def _project(daemon, name, owner):
    project, projects = Project(name, Path("/srv", name)), daemon.client().projects
    project.path.mkdir()
    give(project.path, LOGINS[owner])
    projects.add(AddProject(name, str(project.path), owner))
    for person in {"alice", "bob", "carol"} - {owner}:
        projects.share(name, person, Role.EDITOR)
    return project


def take_screenshot(daemon):
    with (
        WebConsole(daemon) as console,
        chromium() as browser,
        Tab(browser, console, "alice") as tab,
    ):
        page = tab.open("/")
        page.get_by_text(COMMAND).first.wait_for()
        page.screenshot(path=SCREENSHOT, clip={"x": 0, "y": 0, "width": 1280, "height": 600})


def main():
    with new_bench() as bench:
        stage(bench)
        take_screenshot(bench.daemon)
        with Display(bench.daemon, bench.daemon.command("top"), size=SIZE) as display:
            display.until(lambda shown: COMMAND in shown and shown.count("%") >= 6)
            screen = display.text(colours=True)
    console = Console(record=True, width=SIZE[0], file=io.StringIO(), color_system="truecolor")
    console.print(Text.from_ansi(screen.rstrip("\n")), no_wrap=True)
    console.save_svg(str(PICTURE), title="agentctl top", theme=MONOKAI, code_format=_FRAME)


if __name__ == "__main__":
    network.leave_the_host()
    # A /srv of our own, for the projects' paths to read well.
    namespaces.unshare(namespaces.CLONE_NEWNS)
    mounts.stop_propagation()
    mounts.attach(mounts.create("tmpfs", 0, mode="0755"), os.open("/srv", os.O_PATH))
    main()
