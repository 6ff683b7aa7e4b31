"""One attached terminal, and the tmux client that draws on it."""

import re
from typing import NamedTuple

from agentd.terminal.relay import keys, links, modes, mouse, queries
from agentd.terminal.relay.ends import End
from agentd.terminal.relay.modes import InputModes, ProgramModes
from agentd.terminal.relay.sequences import CSI, DCS, OLD_MOUSE, OSC, Piece, Splitter, without_c1

MAX_CLIPBOARD = 2**20
MAX_CLIPBOARD_SEQUENCE = (MAX_CLIPBOARD + 2) // 3 * 4 + 32

_MAX_UNREAD = 4 * MAX_CLIPBOARD_SEQUENCE
_ESCAPE_TIMEOUT = 0.01
_REST_TIMEOUT = 1.0
"""For the rest of a sequence or a paste that has clearly begun."""

# Neither cursor movements nor other colours, which are most of what tmux writes.
_STYLE = rb"(?:0[\d;]{0,9}|5[89][\d:]{0,20})?m"
_DRAWN = rb"\x1b(?:\[(?:[>?][\d;]{0,64}\$?[hlmnp]|1[46]t|%b)|%b|[=>])" % (_STYLE, OSC)
_TYPED = rb"\x1b(?:%b|%b|%b|%b|O[@-~]|[ -~])|[\x00-\x1f]" % (OLD_MOUSE, CSI, OSC, DCS)
_IDENTITY = re.compile(rb"\x1b(?:\[[>?][\d;]*c|P>\|)")
_ANSWER = re.compile(rb"\x1b(?:\][^\x07\x1b]|P.|\[\?|\[[>\d;]+[mnt])")
_FOCUS = (b"\x1b[I", b"\x1b[O")
_THEME = b"\x1b[?997;"
_SAVE_TITLE, _RESTORE_TITLE = b"\x1b[22;0t", b"\x1b[23;0t"
_PASTE, _PASTE_END = b"\x1b[200~", b"\x1b[201~"


class Options(NamedTuple):
    watch: bool
    clipboard: bool
    detach_key: str


class Viewer:
    def __init__(
        self,
        terminal: End,
        client: End,
        options: Options,
        program: End,
        program_modes: ProgramModes,
        program_links: links.Links,
    ) -> None:
        self.terminal, self.client = terminal, client
        self.watch = options.watch
        self.clipboard = options.clipboard
        self.asked = queries.Asked()
        self.typed_at = 0.0
        self.is_latest = False
        """Whether tmux is known to follow this viewer's size, outside the scrollback."""
        self._program, self._wanted, self._links = program, program_modes, program_links
        self._detach_key = keys.named(options.detach_key)
        self._drawn = Splitter(_DRAWN, MAX_CLIPBOARD_SEQUENCE)
        self._typed = Splitter(_TYPED)
        self._modes = InputModes()
        self._heard_at = 0.0
        self._in_link = self._pasting = self._scrolling = self._leaving = False
        terminal.outgoing += _SAVE_TITLE  # tmux does that for only some kinds of terminal

    @property
    def is_reading(self) -> bool:
        return len(self.terminal.outgoing) < _MAX_UNREAD

    def show(self, sequence: bytes) -> None:
        """Send a sequence past tmux. A terminal that has stopped reading misses it."""
        if self.is_reading:
            self.terminal.outgoing += sequence

    def follow_modes(self) -> None:
        if not self.watch and not self._leaving and self.is_reading:
            self._set_modes(self._wanted.input)

    def leave(self) -> None:
        """Give the terminal back the modes and the title that it came with."""
        self._leaving = True
        self._set_modes(InputModes())
        self.terminal.outgoing += _RESTORE_TITLE

    def _set_modes(self, new: InputModes) -> None:
        self.terminal.outgoing += self._modes.change_to(new)
        self._modes = new

    def from_tmux(self, data: bytes) -> None:
        for piece, is_sequence in self._drawn.feed(data):
            text = without_c1(piece)  # newer versions of tmux let those through
            self.terminal.outgoing += self._translate(text) if is_sequence else text
        self.follow_modes()

    def _translate(self, sequence: bytes) -> bytes:
        if sequence.endswith(b"m") and not sequence.startswith(b"\x1b[>"):
            return self._style(sequence)
        if modes.switches_screen(sequence):  # each screen has its own kitty flags
            self._set_modes(InputModes())
            self._leaving = sequence.endswith(b"l")
        if queries.for_viewer(sequence):  # its answer would be taken for the program's
            return b""
        if sequence.startswith(b"\x1b]52;"):  # tmux sends one viewer's selection to all
            mine = self._scrolling and len(sequence) <= MAX_CLIPBOARD_SEQUENCE
            return sequence if mine else b""
        return modes.without_input_modes(sequence)

    def _style(self, sequence: bytes) -> bytes:
        link, was_in_link = self._links.from_colour(sequence), self._in_link
        self._in_link = link is not None
        return link or (links.END + sequence if was_in_link else sequence)

    def from_terminal(self, data: bytes, now: float) -> None:
        self._heard_at = now
        self._route(self._typed.feed(data), now)
        if self._pasting and len(self._typed.unfinished) > len(_PASTE_END):
            self._route(self._typed.flush(), now)  # it is text, however it begins

    @property
    def deadline(self) -> float | None:
        """When to stop waiting for the rest of what the terminal has begun to send."""
        if 0 < len(self._typed.unfinished) <= 2 and not self._pasting:
            return self._heard_at + _ESCAPE_TIMEOUT
        return self._heard_at + _REST_TIMEOUT if self._typed.unfinished or self._pasting else None

    def stop_waiting(self, now: float) -> None:
        self._route(self._typed.flush(), now)
        self._pasting = False

    def _route(self, pieces: list[Piece], now: float) -> None:
        for piece, is_sequence in pieces:
            if self._pasting or piece == _PASTE or not is_sequence:
                self._pasting = (self._pasting or piece == _PASTE) and piece != _PASTE_END
                self._type(piece, now)
            elif _IDENTITY.match(piece):
                self.client.outgoing += piece
            elif _ANSWER.match(piece):  # one that nobody waits for is dropped
                is_report = piece.startswith(_THEME) and modes.THEME_REPORTS in self._modes.private
                if not self.asked.take(piece) and is_report:
                    self._program.outgoing += piece
            else:
                self._press(piece, now)

    def _press(self, sequence: bytes, now: float) -> None:
        key = keys.plain(sequence)
        if key == self._detach_key:
            self.client.outgoing += keys.DETACH
        elif self.watch:
            return
        elif key is None or sequence in _FOCUS:
            self._program.outgoing += sequence
        elif (typed := self._for_program(key, sequence)) is None:
            self.client.outgoing += key
            self._scrolling, self.is_latest, self.typed_at = True, False, now
        else:
            self._type(typed, now)

    def _for_program(self, key: bytes, sequence: bytes) -> bytes | None:
        """None if it is for tmux's scrollback."""
        if event := mouse.EVENT.fullmatch(key):
            return mouse.for_program(event, self._wanted)
        if key == keys.PAGE_UP and not self._wanted.alternate_screen:
            return None
        return None if key == keys.PAGE_DOWN and self._scrolling else sequence

    def _type(self, data: bytes, now: float) -> None:
        if self.watch:
            return
        if not self.is_latest:
            self.client.outgoing += keys.RESUME
        self._scrolling, self.is_latest, self.typed_at = False, True, now
        self._program.outgoing += data
