"""A CLI that only we type into, and a manager's view of it."""

import operator
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial

import anyio
import structlog

from agentd.agents.activity import Observation, activity
from agentd.agents.profile import Activity, Profile
from agentd.errors import AgentdError, TimedOut
from agentd.kernel import waiting
from agentd.protocol.terminal import Screen
from agentd.sessions.session import Session
from agentd.terminal import keyboard
from agentd.terminal.input_filter import Erased, InputFilter, Left, Passed
from agentd.terminal.panes import Pane

log = structlog.get_logger()

OWN_ROWS = 2
"""Beneath the CLI's screen: a status line, and the input line."""
_TIMEOUT = 60.0


@dataclass(frozen=True)
class Cli:
    profile: Profile
    session: Session
    pane: Pane

    async def enter(self, command: str) -> None:
        """Type a command at the CLI's prompt, and never into a page or a menu."""
        with anyio.move_on_after(_TIMEOUT):
            async with self.pane.typing:
                while not self._is_at_prompt(screen := await keyboard.settle(self.pane)):
                    if self._activity(screen) is Activity.WAITING:
                        await self.pane.press("Escape")
                    await keyboard.changes(self.pane, screen, 1.0)
            # The space closes the menu of completions, from which Enter would take its own pick.
            await keyboard.type_text(self.pane, f"{command} ")
            return
        cause = f"{self.profile.name} showed no prompt within {_TIMEOUT:.0f} s"
        raise TimedOut("no_prompt", cause, "have a manager sign the account in again")

    def _activity(self, screen: Screen) -> Activity:
        return activity(self.profile, Observation.of(screen.title, screen.text, None))

    def _is_at_prompt(self, screen: Screen) -> bool:
        return self._activity(screen) is Activity.IDLE


class UsageViewer:
    """One manager's terminal: the CLI's screen above, and agentd's input line below."""

    def __init__(self, cli: Cli, terminal: int, commands: tuple[str, ...]) -> None:
        self._cli = cli
        self._terminal = terminal
        self._input_filter = InputFilter(commands)
        self._offer = f"Type {' or '.join(commands)}. Ctrl-C leaves."
        self._remark = self._offer
        self._painting = anyio.Lock()

    async def run(self) -> None:
        async with anyio.create_task_group() as tasks:

            async def until_over(part: Callable[[], Awaitable[None]]) -> None:
                try:
                    await part()
                except (AgentdError, OSError):
                    pass  # the CLI has ended, or the manager has left: a pty reports that as EIO
                except Exception:  # raising in this background task would end the daemon
                    log.exception("a usage terminal failed")
                tasks.cancel_scope.cancel()

            for part in (self._follow_screen, self._follow_keys, self._cli.session.ended):
                tasks.start_soon(until_over, part)

    async def _follow_screen(self) -> None:
        while True:
            shown = await self._paint()
            await self._cli.pane.until(partial(operator.ne, shown))

    async def _follow_keys(self) -> None:
        while keys := await waiting.read(self._terminal, 4096):
            for verdict in self._input_filter.feed(keys):
                match verdict:
                    case Left():
                        return
                    case Erased(line):
                        self._remark = f"Erased: {line[:30]}. {self._offer}"
                    case Passed(command):
                        self._remark = self._offer
                        await self._cli.enter(command)
            await self._paint()

    async def _paint(self) -> Screen:
        async with self._painting:
            plain = await self._cli.pane.screen()
            screen = await self._cli.pane.screen(colours=True)
            lines = screen.text.split("\n")
            lines += [""] * (screen.rows - len(lines))
            held = self._input_filter.line[-(screen.columns - 3) :]
            lines += [f"\x1b[0;7m{self._remark[: screen.columns]}\x1b[m", f"> {held}"]
            # Erased first: after a line of full width, erasing would take its last column.
            rows = (f"\x1b[{row};1H\x1b[2K{line}" for row, line in enumerate(lines, 1))
            await waiting.write(self._terminal, "".join(("\x1b[m", *rows)).encode())
        return plain
