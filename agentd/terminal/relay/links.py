"""Hyperlinks (OSC 8), carried through tmux as underline colours.

tmux before 3.4 drops links, but it keeps an underline colour with each cell, in the scrollback too.
So each link gets a colour on the way in, and the colour becomes the link again on the way out.
"""

import re

from agentd.terminal.relay.sequences import is_text

MAX_LINKS = 4096
"""For each terminal. Older ones become plain text."""
END = b"\x1b]8;;\x1b\\"

_FIRST_COLOUR, _COLOURS = 0x0B0701, 2**20  # a range that a program is unlikely to use itself
_LINK = re.compile(rb"\x1b\]8;([ -:<-~]{0,256});([^\x00-\x1f\x7f]{0,2083})(?:\x07|\x1b\\)")
_SGR = re.compile(rb"\x1b\[[\d;:]*m")
_UNDERLINE_COLOUR = re.compile(rb"\x1b\[58:+2:+(\d+):(\d+):(\d+)m")


class Links:
    def __init__(self) -> None:
        self._colours: dict[tuple[bytes, bytes], int] = {}
        self._addresses: dict[int, bytes] = {}
        self._made = 0
        self._open = b""

    def to_colour(self, sequence: bytes) -> bytes:
        """What tmux gets for a program's OSC 8."""
        link = _LINK.fullmatch(sequence)
        if not (link and link[2] and is_text(link[2])):
            was_open, self._open = self._open, b""
            return b"\x1b[59m" if was_open else b""
        colour = self._colour(link[1], link[2])
        self._open = b"\x1b[58;2;%d;%d;%dm" % tuple(colour.to_bytes(3))
        return self._open

    def keep_open(self, text: bytes) -> bytes:
        """A link outlasts a change of style, and a colour may not."""
        return _SGR.sub(rb"\g<0>" + self._open, text) if self._open else text

    def from_colour(self, sequence: bytes) -> bytes | None:
        """The OSC 8 for a sequence of tmux's that sets a link's colour."""
        if not (found := _UNDERLINE_COLOUR.fullmatch(sequence)):
            return None
        red, green, blue = map(int, found.groups())
        colour = red << 16 | green << 8 | blue
        if address := self._addresses.get(colour):
            return b"\x1b]8;id=%x;%b\x1b\\" % (colour, address)
        return END if 0 <= colour - _FIRST_COLOUR < min(self._made, _COLOURS) else None

    def _colour(self, parameters: bytes, address: bytes) -> int:
        colour = self._colours.pop((parameters, address), None)
        while colour is None:
            colour = _FIRST_COLOUR + self._made % _COLOURS
            self._made += 1
            if colour in self._addresses:
                colour = None
        self._colours[parameters, address] = colour
        self._addresses[colour] = address
        if len(self._colours) > MAX_LINKS:
            del self._addresses[self._colours.pop(next(iter(self._colours)))]
        return colour
