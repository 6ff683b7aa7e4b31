"""A line editor that stands between a person's keys and a program that must obey only a few.

No key is ever passed on. Each line is held back until Enter, and what the program then gets is our
own copy of an allowed command. So there is nothing for a menu, the program's history or a paste
to act on, and no need to know which keys are dangerous in which program.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

MAX_LINE = 200

_ENTER = "\r\n"
_ERASE = "\x7f\x08"
_CLEAR = "\x15\x17\x1b"  # Ctrl-U, Ctrl-W, Escape
_LEAVE = "\x03\x04\x1d"  # Ctrl-C, Ctrl-D, Ctrl-]
# Dropped only so that an arrow leaves no litter in the line. Safety does not depend on it.
_KEY_SEQUENCE = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|O.)")


@dataclass(frozen=True)
class Passed:
    command: str


@dataclass(frozen=True)
class Erased:
    line: str


@dataclass(frozen=True)
class Left:
    pass


class InputFilter:
    def __init__(self, allowed: Sequence[str]) -> None:
        self._allowed = allowed
        self.line = ""

    def feed(self, keys: bytes) -> Iterator[Passed | Erased | Left]:
        for key in _KEY_SEQUENCE.sub("", keys.decode("ascii", errors="replace")):
            if key in _LEAVE:
                yield Left()
            elif key in _ENTER:
                yield from self._judge()
            elif key in _ERASE:
                self.line = self.line[:-1]
            elif key in _CLEAR:
                self.line = ""
            elif key.isprintable() and len(self.line) < MAX_LINE:
                self.line += key

    def _judge(self) -> Iterator[Passed | Erased]:
        line, self.line = self.line.strip(), ""
        if line in self._allowed:
            yield Passed(self._allowed[self._allowed.index(line)])
        elif line:
            yield Erased(line)
