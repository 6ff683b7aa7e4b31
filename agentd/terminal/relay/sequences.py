"""Finding escape sequences in a stream that is cut at arbitrary places."""

import re

_STRING = rb"[^\x07\x18\x1a\x1b]*"
_STRING_END = re.compile(rb"[\x07\x18\x1a\x1b]")

# Each is what follows the ESC.
CSI = rb"\[[0-?]{0,64}[ -/]?[@-~]"
OSC = rb"\]" + _STRING + rb"(?:\x07|\x1b\\)"
APC = rb"_" + _STRING + rb"\x1b\\"
DCS = rb"P[ -~]{0,256}\x1b\\"
OLD_MOUSE = rb"\[M[ -\xff]{3}"

_UNFINISHED_SEQUENCE = re.compile(
    rb"\x1b\x1b?(?:\[[0-?]{0,64}[ -/]?|[\]_]%b\x1b?|P[ -~]{0,256}\x1b?|[ -/O])?\Z" % _STRING
)
_UNFINISHED_CHARACTER = re.compile(
    rb"(?:[\xc2-\xf4]|[\xe0-\xf4][\x80-\xbf]|[\xf0-\xf4][\x80-\xbf]{2})\Z"
)
_C1_CONTROL = re.compile(rb"\xc2[\x80-\x9f]")

Piece = tuple[bytes, bool]
"""Some bytes, and whether they are one of the wanted sequences."""


def without_c1(data: bytes) -> bytes:
    """Only the UTF-8 that is no C1 control. Those begin and end sequences in some terminals."""
    return _C1_CONTROL.sub(b"", data.decode(errors="ignore").encode())


def is_text(data: bytes) -> bool:
    return without_c1(data) == data


class Splitter:
    """Cuts a stream into the wanted sequences and the text between them.

    No piece ends inside a sequence or a character, so others can be put between any two. A string
    that grows past `limit` loses bytes, and still comes out longer than that.
    """

    def __init__(self, wanted: bytes, limit: int = 4096) -> None:
        self._wanted = re.compile(b"(%b)" % wanted)
        self._limit = limit
        self.unfinished = bytearray()

    def feed(self, data: bytes) -> list[Piece]:
        if self._is_in_string() and not _STRING_END.search(data):
            if len(self.unfinished) <= self._limit:
                self.unfinished += data
            return []
        data = bytes(self.unfinished) + data
        # A string's terminator has an ESC of its own, so the last two may belong together.
        last_but_one = data.rfind(b"\x1b", 0, max(0, data.rfind(b"\x1b")))
        tail = _UNFINISHED_SEQUENCE.search(data, max(0, last_but_one))
        tail = tail or _UNFINISHED_CHARACTER.search(data, max(0, len(data) - 3))
        end = tail.start() if tail else len(data)
        self.unfinished = bytearray(data[end:])
        return self._split(data[:end])

    def flush(self) -> list[Piece]:
        """Stop waiting for the rest: an ESC may be the Escape key."""
        data, self.unfinished = bytes(self.unfinished), bytearray()
        return self._split(data)

    def _is_in_string(self) -> bool:
        held = self.unfinished
        return held.startswith(
            (b"\x1b]", b"\x1b\x1b]", b"\x1b_", b"\x1b\x1b_")
        ) and not held.endswith(b"\x1b")

    def _split(self, data: bytes) -> list[Piece]:
        parts = self._wanted.split(data)
        return [(part, index % 2 == 1) for index, part in enumerate(parts) if part]
