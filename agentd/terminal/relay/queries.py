"""A program's questions to its terminal.

tmux answers for the cursor and for what kind of terminal it is, the relay for the size and for the
modes that it follows, and the viewer's terminal for its keyboard, its colours and its font.
Programs rely on the order of the answers: they follow a doubtful question with a sure one, and read
silence from the gap.

So tmux gets a status query in place of each question that the viewer is asked. Its "OK" then marks
the place among tmux's answers where the viewer's belongs, and all behind it waits.
"""

import re
from collections import deque

TIMEOUT = 1.0
MAX_PENDING = 4096

STATUS, OK = b"\x1b[5n", b"\x1b[0n"
MARK = b"\x1b\\" + STATUS
"""The terminator first, or an unfinished string of the program's would swallow it."""
KITTY = b"\x1b[?u"
SIZE = b"\x1b[18t"

_END = rb"(?:\x07|\x1b\\)"
# Each question for the viewer, and its answer. The clipboard's is absent on purpose.
_QUESTIONS = {
    re.compile(rb"\x1b\[\?u"): rb"\x1b\[\?\d+u",
    re.compile(rb"\x1b\[\?4m"): rb"\x1b\[>4(;\d+)?m",
    re.compile(rb"\x1b\[\?996n"): rb"\x1b\[\?997;\dn",
    re.compile(rb"\x1b\[\?(1|1004|2004|2026|2031)\$p"): rb"\x1b\[\?%b;\d\$y",
    re.compile(rb"\x1b\[1([46])t"): rb"\x1b\[%b;\d+;\d+t",
    re.compile(rb"\x1b\](1[01279]|4;\d{1,3});\?" + _END): rb"\x1b\]%b;",
}
_SUCCESSIVE_COLOURS = re.compile(rb"\x1b\](1[01])((?:;\?){2,3})(%b)" % _END)
_SEVERAL_COLOURS = re.compile(rb"\x1b\]4(?:;\d{1,3};\?){2,256}(%b)" % _END)


def for_viewer(sequence: bytes) -> list[bytes]:
    """The questions in a sequence that only a real terminal can answer."""
    if several := _SEVERAL_COLOURS.fullmatch(sequence):
        numbers = re.findall(rb";(\d+);\?", sequence)
        return [b"\x1b]4;%b;?%b" % (number, several[1]) for number in numbers]
    if successive := _SUCCESSIVE_COLOURS.fullmatch(sequence):
        first, count = int(successive[1]), successive[2].count(b"?")
        return [b"\x1b]%d;?%b" % (it, successive[3]) for it in range(first, 13)[:count]]
    return [sequence] if _expected(sequence) else []


def _expected(sequence: bytes) -> bytes | None:
    """The pattern of the answer, if this is a question for the viewer."""
    for question, answer in _QUESTIONS.items():
        if found := question.fullmatch(sequence):
            return answer % found.groups()
    return None


class Query:
    def __init__(self, question: bytes, deadline: float, answer: bytes | None = None) -> None:
        self.question = question
        self.deadline = deadline
        self.answer = answer


class Asked:
    """What one viewer has been asked, and has not answered yet."""

    def __init__(self) -> None:
        self._queries: deque[tuple[bytes, Query]] = deque(maxlen=2 * MAX_PENDING)

    def ask(self, query: Query) -> bytes:
        """What to send. A status query follows, so that silence is known without waiting."""
        expected = _expected(query.question)
        assert expected
        self._queries += (expected, query), (re.escape(OK), Query(STATUS, query.deadline))
        return query.question + STATUS

    def take(self, answer: bytes) -> bool:
        """Whether it answers one of them. The earlier ones will then get no answer."""
        if not any(re.match(expected, answer) for expected, _ in self._queries):
            return False
        while True:
            expected, query = self._queries.popleft()
            query.answer = answer if re.match(expected, answer) else b""
            if query.answer:
                return True


class Answers:
    """tmux's input for the program, with the viewer's answers put in their places."""

    def __init__(self) -> None:
        self._marked: deque[Query] = deque()
        self.waiting: deque[bytes | Query] = deque()

    @property
    def expects_mark(self) -> bool:
        return bool(self._marked)

    def mark(self, query: Query) -> bytes:
        """What tmux gets in place of the question. Those of a flood go unanswered."""
        if len(self._marked) >= MAX_PENDING:
            return b""
        self._marked.append(query)
        return MARK

    def from_tmux(self, piece: bytes) -> None:
        self.waiting.append(self._marked.popleft() if piece == OK and self._marked else piece)

    def ready(self, now: float) -> bytes:
        parts = []
        while self.waiting:
            first = self.waiting[0]
            if isinstance(first, Query):
                if first.answer is None and now < first.deadline:
                    break
                first = first.answer or b""
            parts.append(first)
            self.waiting.popleft()
        return b"".join(parts)
