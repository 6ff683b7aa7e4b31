"""The manual's chat bot, with each real CLI."""

import fcntl
import re
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.rig import clis
from tests.rig.agents import every_cli, new_bench, profile_of
from tests.rig.daemon import LOGINS, TIMEOUT, as_user, eventually
from tests.rig.provider import run, say

pytestmark = pytest.mark.timeout(600)  # opencode starts slowly on a busy machine

MANUAL = Path(__file__).parents[3] / "docs/conversations.md"
SOURCE = re.search(r"## A chat bot\n.*?```python\n(.*?)```", MANUAL.read_text(), re.DOTALL)[1]
RISK = "rm -rf ./nothing"  # Codex asks only about such a command


class Bot:
    def __init__(self, daemon, project, agent):
        self.folder = daemon.folder("alice")
        self._argv = [sys.executable, "-c", SOURCE, project.name, profile_of(agent)]
        self._env = daemon.env | {"PATH": clis.search_path_for_chat(agent)}
        self._chat = self.folder / "chat"

    def start(self):
        with self._chat.open("a") as chat:
            streams = {"stdin": subprocess.PIPE, "stdout": chat, "stderr": chat}
            argv = as_user(LOGINS["alice"], self._argv)
            self._process = subprocess.Popen(argv, env=self._env, cwd=self.folder, **streams)

    def kill(self):
        self._process.kill()
        self._process.communicate()

    def type(self, line):
        self._process.stdin.write(f"{line}\n".encode())
        self._process.stdin.flush()

    def wait_for(self, text, times=1):
        """All that it has shown, once the text is there so many times."""

        def shown():
            chat = self._chat.read_text()
            assert not re.search(r"Traceback|\[failed\]|\[interrupted\]", chat), chat
            return chat.count(text) >= times and chat

        return eventually(shown, 3 * TIMEOUT)


def is_locked(path):
    with path.open() as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


@pytest.fixture(scope="module")
def bench():
    with new_bench() as made:
        yield made


def test_the_bot_has_at_most_40_lines():
    assert len(SOURCE.splitlines()) <= 40


# A CLI that speaks ACP itself. Those behind an adapter hold a conversation in `agent check`'s test.
@pytest.mark.parametrize("agent", every_cli("gemini", also=["opencode@2"]))
def test_the_bot_streams_answers_cancels_and_outlasts_every_restart(bench, agent):
    daemon, asks = bench.daemon, agent != "pi"
    project = daemon.add_project("alice", {"lock": ""})
    calls, name = daemon.client("alice").conversations, f"bot-{project.name}-{profile_of(agent)}"
    bot = Bot(daemon, project, agent)
    with ExitStack() as cleanup:
        bot.start()
        cleanup.callback(bench.stop_all)
        cleanup.callback(bot.kill)
        bot.type(f"Remember KEPT-{agent}. {say('hello')}")
        assert bot.wait_for("[completed]").split() == ["hello", "[completed]"]

        # Both restart in the middle of a turn, which waits for a permission or for a file.
        bot.type(run(f"touch began; until [ -e go ]; do sleep 0.1; done; {RISK}; expr 6000 + 42"))
        if asks:
            assert "touch began" in bot.wait_for("[/yes or /no]")
        eventually(lambda: asks != (project.path / "began").exists())
        (seen,) = bot.folder.glob("*.seen")
        eventually(lambda: int(seen.read_text()) == calls.get(name).last_event)
        bot.kill()
        bot.start()
        bot.type(say("queued"))
        eventually(lambda: calls.get(name).queued)
        daemon.restart()
        assert asks != (project.path / "began").exists()
        (project.path / "go").touch()
        bot.type("/yes")
        chat = bot.wait_for("[completed]", 3)
        assert [chat.count(text) for text in ("hello", "6042", "queued")] == [1, 1, 1], chat

        bot.type(run(f"{RISK}; flock lock tail -f lock"))
        if asks:
            bot.wait_for("[/yes or /no]", 2)
            bot.type("/yes")
        eventually(lambda: is_locked(project.path / "lock"))
        bot.type("/cancel")
        bot.wait_for("[cancelled]")
        assert not is_locked(project.path / "lock")

        calls.sleep(name)
        bot.type(f"Remember WOKEN-{agent}. {say(f'awake-{agent}')}")
        bot.wait_for("[completed]", 4)
        assert f"KEPT-{agent}" in bench.provider.last_turn_with(say(f"awake-{agent}"))

        if agent == "claude":
            bench.await_saved(f"WOKEN-{agent}")
        bench.crash(calls.get(name).session)
        bot.type(say(f"back-{agent}"))
        assert bot.wait_for("[completed]", 5).split()[-2] == f"back-{agent}"
        history = bench.provider.last_turn_with(say(f"back-{agent}"))
        assert f"KEPT-{agent}" in history and f"WOKEN-{agent}" in history
