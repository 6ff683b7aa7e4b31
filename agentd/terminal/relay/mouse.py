"""Who gets a mouse event. tmux always asks the viewer for clicks and drags, in SGR form."""

import re

from agentd.terminal.relay import modes
from agentd.terminal.relay.modes import ProgramModes

EVENT = re.compile(rb"\x1b\[(?:<(?P<button>\d+);[\d;]+[Mm]|M...)", re.DOTALL)

_MODIFIERS, _MOVED = 4 | 8 | 16, 32
_WHEEL_AS_ARROW = {64: b"A", 65: b"B"}
_LINES_PER_TICK = 3


def for_program(event: re.Match[bytes], wanted: ProgramModes) -> bytes | None:
    """What a terminal in the program's modes would have sent. None if the event is for tmux."""
    if event["button"] is None:
        return None
    button = int(event["button"]) & ~_MODIFIERS
    if wanted.private & modes.MOUSE_TRACKING:
        if modes.SGR_MOUSE not in wanted.private:
            return None  # tmux translates it
        return b"" if button & _MOVED and modes.CLICKS in wanted.private else event[0]
    scrolls_itself = wanted.alternate_screen and modes.ALTERNATE_SCROLL in wanted.private
    if scrolls_itself and (arrow := _WHEEL_AS_ARROW.get(button)):
        prefix = b"\x1bO" if modes.CURSOR_KEYS in wanted.private else b"\x1b["
        return (prefix + arrow) * _LINES_PER_TICK
    return None
