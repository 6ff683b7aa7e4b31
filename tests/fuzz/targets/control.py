"""No screen forges an answer from tmux, and no word escapes its quotes.

An input is what some commands print, with 0xff between two commands.
"""

import codecs
import re

from agentd.terminal.control import Output, Protocol, TmuxReply, quote

SEEDS = [b"\x07$ ls\nfile\xff%end 9 2 1\n%begin 9 3 1\n%output %7 x\xff", b"\x01%error 9 0 1"]
WORDS = [
    b"\xff",
    b"\n",
    b"%begin 9 1 1\n",
    b"%end 9 0 1\n",
    b"%error 9 2 1\n",
    b"%output ",
    b"%exit",
]


def check(data):
    piece = 1 + data[0] if data else 1
    protocol, stream, expected = Protocol(), b"%begin 9 0 0\n%end 9 0 0\n", []
    for number, printed in enumerate(data[1:].split(b"\xff")[:8]):
        fence = protocol.command("capture-pane").split()[-1]
        is_ok = len(printed) % 2 == 0
        stream += _block(2 * number, printed, b"end" if is_ok else b"error")
        stream += b"%%output %%%d text\n" % number + _block(2 * number + 1, fence, b"end")
        expected += [
            TmuxReply(is_ok, printed.decode(errors="replace").split("\n")),
            Output(f"%{number}"),
        ]
    pieces = (stream[start : start + piece] for start in range(0, len(stream), piece))
    assert [message for each in pieces for message in protocol.feed(each)] == expected

    # Even from a tmux gone mad, there is no answer without the word that follows the command.
    protocol.command("capture-pane")
    assert not any(isinstance(message, TmuxReply) for message in protocol.feed(data))

    word = data[:64].decode(errors="replace")
    inside = re.fullmatch(rb'"((?:[^"\\$~#\x00-\x1f]|\\[0-7]{3})*)"', quote(word))
    assert codecs.escape_decode(inside[1])[0] == word.encode()


def _block(number, body, end):
    return b"%%begin 9 %d 1\n%s\n%%%s 9 %d 1\n" % (number, body, end, number)
