"""tmux's control mode, as bytes in and messages out.

tmux does not escape a command's output, so a captured screen can hold lines that look like the end
of its block, and like further answers. Each command is therefore followed by one that prints a
random word. Nothing between the command's `%begin` and that word is believed until the word has
come; the block's true end is then the last line that claims to be.
"""

import re
import secrets
from collections import deque
from dataclasses import dataclass

MAX_REPLY = 8 * 2**20
"""Of a longer one, the last lines are kept."""

_SPECIAL = re.compile(rb"[^A-Za-z0-9 ,./:=@_+-]")
_OUR_BLOCK = re.compile(rb"%begin (\d+ \d+ 1)")


@dataclass(frozen=True)
class TmuxReply:
    ok: bool
    lines: list[str]


@dataclass(frozen=True)
class Output:
    """A pane has written something."""

    pane: str


def quote(word: str) -> bytes:
    """A word that tmux takes as it is: every character that means something becomes octal."""
    return b'"' + _SPECIAL.sub(lambda match: b"\\%03o" % match[0][0], word.encode()) + b'"'


class Protocol:
    def __init__(self) -> None:
        self._unfinished = b""
        self._fences: deque[bytes] = deque()
        self._block: deque[bytes] = deque()
        self._block_size = 0
        self._block_id: bytes | None = None

    def command(self, *words: str) -> bytes:
        """What to send. Every command gets one Reply, in order."""
        self._fences.append(secrets.token_hex(12).encode())
        return b" ".join(map(quote, words)) + b"\ndisplay-message -p " + self._fences[-1] + b"\n"

    def feed(self, data: bytes) -> list[TmuxReply | Output]:
        *lines, self._unfinished = (self._unfinished + data).split(b"\n")
        messages: list[TmuxReply | Output] = []
        for line in lines:
            if self._block_id is None:
                if self._fences and (begin := _OUR_BLOCK.fullmatch(line)):
                    self._block_id = begin[1]
                else:
                    messages += _notifications([line])
            elif line == self._fences[0]:
                messages += self._close_block(self._block_id)
            else:
                self._block.append(line)
                self._block_size += len(line)
                while self._block_size > MAX_REPLY:
                    self._block_size -= len(self._block.popleft())
        return messages

    def _close_block(self, block_id: bytes) -> list[TmuxReply | Output]:
        lines = list(self._block)
        self._block, self._block_size, self._block_id = deque(), 0, None
        self._fences.popleft()
        ends = {b"%end " + block_id: True, b"%error " + block_id: False}
        for position in reversed(range(len(lines))):
            if lines[position] in ends:
                body = [line.decode(errors="replace") for line in lines[:position]]
                return [
                    TmuxReply(ends[lines[position]], body),
                    *_notifications(lines[position + 1 :]),
                ]
        return [TmuxReply(False, ["its answer had no end"])]


def _notifications(lines: list[bytes]) -> list[Output]:
    outputs = [line.split(b" ", 2)[1] for line in lines if line.startswith(b"%output ")]
    return [Output(pane.decode(errors="replace")) for pane in outputs]
