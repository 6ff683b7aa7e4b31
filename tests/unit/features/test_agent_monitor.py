"""Orders of events that a real terminal gives once in hundreds of starts."""

from unittest.mock import Mock

import pytest
import trio

from agentd.agents.profile import Profile
from agentd.features.agents.monitor import AgentWatch
from agentd.protocol.terminal import Screen

RULES = [{"state": "working", "title": "busy"}, {"state": "idle"}]


class ScriptedPane:
    def __init__(self):
        self._output = trio.Event()
        self.delay = 0
        self.show("ready")

    def show(self, title):
        self._shown = Screen("", title, 80, 24, 0, 0)
        self._output.set()
        self._output = trio.Event()

    async def screen(self):
        """The answer takes as long as `delay` said when it was asked for."""
        shown, delay, self.delay = self._shown, self.delay, 0
        await trio.sleep(delay)
        return shown

    async def until(self, wanted):
        while True:
            output = self._output
            if wanted(screen := await self.screen()):
                return screen
            await output.wait()
            await trio.sleep(0.03)


@pytest.mark.parametrize("delay", [0, 0.1, 5])
async def test_a_flash_that_only_a_passing_look_saw_does_not_last(nursery, autojump_clock, delay):
    pane = ScriptedPane()
    watch = AgentWatch(Mock(), Profile(name="toy", states=RULES), lambda *_: [])
    nursery.start_soon(watch.follow, pane, None)
    await trio.sleep(1)
    assert watch.activity == "idle"

    pane.show("busy")
    pane.delay = delay
    nursery.start_soon(watch.look, pane)
    await trio.sleep(0.01)
    pane.show("ready")
    await trio.sleep(60)

    assert watch.activity == "idle"
