"""Typing a message into a program of which we know nothing."""

import re

import anyio

from agentd.errors import Conflict, Invalid, TooLarge
from agentd.protocol.terminal import Screen
from agentd.terminal.connection import Refused
from agentd.terminal.panes import Pane

_MAX_COOKED_LINE = 4095
# Programs take an Enter that follows a paste closely for part of it.
_QUIET = 0.35
_SETTLE_TIMEOUT = 3.0
_REACTION_TIMEOUT = 10.0


def check_text(text: str) -> None:
    """A control character is a key, not text: Escape could end the paste early."""
    if found := re.search(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f]", text):
        raise Invalid(
            "control_character",
            f"the text holds the control character {found[0]!r}",
            "remove it; `agentctl keys` presses keys",
        )


def check_lines(pane: Pane, text: str) -> None:
    lines = text.encode().splitlines()
    if pane.reads_lines() and any(len(line) > _MAX_COOKED_LINE for line in lines):
        raise TooLarge(
            "line_too_long",
            f"the program reads by lines, and would lose all after byte {_MAX_COOKED_LINE}",
            "break the text into shorter lines, or put it in a file",
        )


async def type_text(pane: Pane, text: str, *, submit: bool = True) -> bool:
    """Paste the text and press Enter, once. Returns whether the screen reacted."""
    check_text(text)
    async with pane.typing:
        check_lines(pane, text)
        before = await pane.screen()
        if text:
            await pane.paste(text)
        if submit:
            before = await settle(pane)
            await pane.press("Enter")
        return await reacts(pane, before, _REACTION_TIMEOUT)


async def reacts(pane: Pane, before: Screen, within: float) -> bool:
    try:
        return await changes(pane, before, within) is not None
    except (Conflict, Refused):  # the pane is gone: to end is a reaction too
        return True


async def settle(pane: Pane) -> Screen:
    """The screen, once it has stood still for a moment or has had long enough to."""
    screen = await pane.screen()
    with anyio.move_on_after(_SETTLE_TIMEOUT):
        while changed := await changes(pane, screen, _QUIET):
            screen = changed
    return screen


async def changes(pane: Pane, before: Screen, within: float) -> Screen | None:
    with anyio.move_on_after(within):
        return await pane.until(lambda screen: screen != before)
    return None
