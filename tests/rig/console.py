"""The console of a daemon, and a real Chromium to look at it with.

    with Console(daemon) as console, chromium() as browser, Tab(browser, console, "alice") as tab:
        page = tab.open("/")

With SCREENSHOTS set to a folder, `Tab.check_looks` saves what it sees there.
"""

import os
import shutil
import subprocess
from contextlib import contextmanager
from pathlib import Path

from playwright.sync_api import expect, sync_playwright

from agentd.console import libraries
from tests.rig.daemon import TIMEOUT
from tests.rig.network import host_network

PHONE, DESKTOP = {"width": 375, "height": 720}, {"width": 1280, "height": 800}

expect.set_options(timeout=TIMEOUT * 1000)


class Console:
    """`agentctl web`, on a free port."""

    def __init__(self, daemon, *options, listen="127.0.0.1:0", person="alice"):
        self.daemon = daemon
        self._argv = daemon.command("web", "--listen", listen, *options, person=person)
        self._log = daemon.base / f"console-{id(self)}.log"

    def __enter__(self):
        with host_network():
            libraries.load()
        with self._log.open("w") as log:
            streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": log}
            self.process = subprocess.Popen(self._argv, env=self.daemon.env, text=True, **streams)
        self.printed = self.process.stdout.readline().strip()
        assert self.printed, self._log.read_text()
        self.url = self.printed.partition("/#")[0]
        return self

    def __exit__(self, *_):
        self.process.terminate()
        self.process.communicate(timeout=TIMEOUT)
        assert "Traceback" not in (log := self._log.read_text()), log[-6000:]

    def link(self, person, path="/"):
        return f"{self.url}{path}#link={self.daemon.client(person).tokens.create_link().token}"


@contextmanager
def chromium():
    """Playwright keeps an event loop running in this thread, so close it with the test file."""
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        try:
            yield browser
        finally:
            browser.close()


def button(scope, name):
    return scope.get_by_role("button", name=name, exact=True)


class Tab:
    """A browser of one person's. No script may fail in it, nor break the security policy."""

    def __init__(self, browser, console, person=None, **options):
        self.console, self._person = console, person
        self.context = browser.new_context(**{"viewport": DESKTOP} | options)
        self.context.set_default_timeout(TIMEOUT * 1000)
        self.page = self.context.new_page()
        self.faults = []
        self.page.on("pageerror", lambda error: self.faults.append(str(error)))
        self.page.on("console", self._logged)

    def __enter__(self):
        return self

    def __exit__(self, kind, *_):
        self.context.close()
        assert kind or not self.faults, self.faults

    def open(self, path):
        """The first time, by a link that signs the person in."""
        person, self._person = self._person, None
        self.page.goto(self.console.link(person, path) if person else self.console.url + path)
        self.page.locator("#main").wait_for()
        return self.page

    def check_looks(self, name):
        """At neither width may the page be wider than the window, or its heading be squeezed."""
        for size, scheme in ((PHONE, "dark"), (DESKTOP, "light")):
            self.page.set_viewport_size(size)
            self.page.emulate_media(color_scheme=scheme)
            if folder := os.environ.get("SCREENSHOTS"):
                self.page.screenshot(path=Path(folder, f"{name}-{size['width']}.png"))
            widest = self.page.locator("html").evaluate("html => html.scrollWidth")
            assert widest <= size["width"], f"{name} is {widest} px wide"
            for heading in self.page.locator("#main h1").all():
                assert heading.evaluate("h1 => h1.clientWidth >= h1.clientHeight"), name

    def _logged(self, message):
        if "Content Security Policy" in message.text:
            self.faults.append(message.text)
