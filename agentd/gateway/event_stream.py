"""Read the JSON in server-sent events as they pass, in bounded memory."""

from collections.abc import Callable

from agentd.gateway.skimmer import Document, Skimmer, document_of

# A longer line is skimmed as it arrives.
MAX_LINE = 256 * 1024
_NO_JSON = (b":", b"event:", b"id:", b"retry:", b"data: [DONE]", b"data:[DONE]")


class EventStream:
    def __init__(self, take: Callable[[Document], bool]) -> None:
        """`take` is given each event, and says whether the client is to get it too."""
        self._take = take
        self._line = b""
        self._is_long = False
        self._has_hidden = False
        # For long lines, and for JSON of several lines, as Gemini's errors are.
        self._skimmer = Skimmer()

    def feed(self, data: bytes) -> bytes:
        """What to pass on. A line is held back until its end shows whether it is wanted."""
        *ends, rest = data.split(b"\n")
        passed = [self._end_line(end + b"\n") for end in ends]
        self._line += rest
        if self._is_long or len(self._line) > MAX_LINE:
            passed.append(self._line)
            self._skim(self._line if self._is_long else self._line.removeprefix(b"data:"))
            self._line, self._is_long = b"", True
        return b"".join(passed)

    def close(self) -> bytes:
        """What is still to be passed on."""
        rest = self._end_line(b"")
        self._end_event()
        return rest

    def _end_line(self, end: bytes) -> bytes:
        line, self._line = self._line + end, b""
        had_hidden, self._has_hidden = self._has_hidden, False
        if self._is_long:
            self._is_long = False
            self._skim(line)
        elif line.isspace():
            self._end_event()
            return b"" if had_hidden else line
        elif not line.startswith(_NO_JSON):
            data = line.removeprefix(b"data:")
            # What is not data may be the inside of an object that began on an earlier line.
            may_be_whole = len(data) < len(line) and len(line) <= MAX_LINE
            if may_be_whole and (document := document_of(data)):
                self._has_hidden = not self._take(document)
            else:
                self._skim(data)
        return b"" if self._has_hidden else line

    def _skim(self, data: bytes) -> None:
        for document in self._skimmer.feed(data):
            self._take(document)

    def _end_event(self) -> None:
        if self._skimmer.text or self._skimmer.depth:
            self._take(Document({}, self._skimmer.text))
            self._skimmer = Skimmer()
