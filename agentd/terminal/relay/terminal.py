"""One session's terminal: the program's pty, its tmux pane and its viewers."""

import re
from collections import deque
from collections.abc import Callable, Iterator
from functools import partial

from agentd.terminal.relay import links, modes, queries
from agentd.terminal.relay.ends import End
from agentd.terminal.relay.queries import Query
from agentd.terminal.relay.sequences import APC, OSC, Piece, Splitter, is_text
from agentd.terminal.relay.viewer import MAX_CLIPBOARD, MAX_CLIPBOARD_SEQUENCE, Options, Viewer

_MAX_UNREAD_KEYS = 8 * 2**20
"""Until then, the detach key gets past a paste that the program does not read."""
_RESIZE_INTERVAL = 0.05
_RESIZE_TIMEOUT = 1.0
"""How long after a viewer has left tmux may still resize the pane."""
_VIEWER_TIMEOUT = 0.5

_MODE_OR_QUERY = rb"\[(?:[<-?][\d;]{0,64}\$?[hlmnpu]|5n|1[468]t)|[=>c]"
# A doubled ESC is inside tmux's passthrough, which stays off.
_WRITTEN = rb"\x1b(?<!\x1b\x1b)(?:%b|%b|%b)" % (_MODE_OR_QUERY, OSC, APC)
_END = rb"(?:\x07|\x1b\\)"
_CLIPBOARD = re.compile(rb"\x1b\]52;[cpqs0-7]{0,12};([A-Za-z0-9+/]*)={0,2}" + _END)
# iTerm2's, rxvt's and kitty's. After 9, numbers are ConEmu's commands: only 4, progress, is safe.
_NOTIFICATION = re.compile(
    rb"\x1b\](?:9;(?:4;|(?!\s*\d+\s*[;\x07\x1b]))|777;notify;|99;)[^\x00-\x1f\x7f]{0,4096}" + _END
)
_BELL = b"\x07"

Reader = Callable[[float], None]


class Terminal:
    def __init__(self, program: End, pane: End, slave: End, *, viewer_expected: bool) -> None:
        self._program, self._pane = program, pane
        self._slave = slave  # held open, or the pty would hang up before its program starts
        self._viewers: list[Viewer] = []
        self._leaving: list[End] = []
        self._modes = modes.ProgramModes()
        self._links = links.Links()
        self._answers = queries.Answers()
        self._written = Splitter(_WRITTEN, MAX_CLIPBOARD_SEQUENCE)
        self._unsent: deque[Piece] = deque()
        self._from_pane = Splitter(re.escape(queries.OK))
        self._viewer_expected = viewer_expected
        self._viewer_deadline: float | None = None
        self._resize_until = 0.0
        self._is_open = True

    def attach(self, terminal: End, client: End, options: Options, now: float) -> None:
        viewer = Viewer(terminal, client, options, self._program, self._modes, self._links)
        viewer.typed_at = now
        if not viewer.watch and not self._typist:
            self._report_focus(b"\x1b[I")
        self._viewers.append(viewer)
        viewer.follow_modes()

    @property
    def _typist(self) -> Viewer | None:
        """The viewer that typed or attached last. It gets the queries and the clipboard."""
        typists = [viewer for viewer in self._viewers if not viewer.watch]
        return max(typists, key=lambda viewer: viewer.typed_at, default=None)

    def ends(self) -> Iterator[tuple[End, Reader, bool]]:
        """Each end that is still needed, what reads it, and whether there is room for more."""
        takes_keys = len(self._program.outgoing) < _MAX_UNREAD_KEYS
        if self._is_open:
            yield self._program, self._read_program, self._pane.has_room and not self._unsent
            takes_answers = len(self._answers.waiting) < queries.MAX_PENDING
            yield self._pane, self._read_pane, takes_keys and takes_answers
            yield self._slave, lambda _: self._close(), False
        for viewer in self._viewers:
            has_room = takes_keys and viewer.client.has_room
            yield viewer.terminal, partial(self._read_viewer, viewer), has_room
            yield viewer.client, partial(self._read_client, viewer), viewer.terminal.has_room
        for end in self._leaving:
            yield end, partial(_discard, end), False

    def advance(self, now: float) -> float | None:
        """Write what is ready. Returns when to be called again, if nothing happens before."""
        typist = self._typist
        for viewer in self._viewers:
            if viewer.deadline is not None and viewer.deadline <= now:
                viewer.stop_waiting(now)
            viewer.is_latest &= viewer is typist
            # No signal reaches us from a pty that is not our controlling terminal.
            viewer.client.resize_like(viewer.terminal)
            self._resize_until = now + _RESIZE_TIMEOUT
        if self._is_open:
            self._program.resize_like(self._pane)
            self._send_on(now)
            self._program.outgoing += self._answers.ready(now)
        for end, _, _ in self.ends():
            end.flush()
        self._leaving = [end for end in self._leaving if end.outgoing]
        deadlines = [viewer.deadline for viewer in self._viewers if viewer.deadline is not None]
        if now < self._resize_until or (self._is_open and (self._answers.waiting or self._unsent)):
            deadlines.append(now + _RESIZE_INTERVAL)
        return min(deadlines, default=None)

    def _read_program(self, now: float) -> None:
        try:
            self._unsent += self._written.feed(self._program.read())
        except EOFError:
            self._close()

    def _send_on(self, now: float) -> None:
        while self._unsent:
            piece, is_sequence = self._unsent[0]
            if is_sequence and self._waits_for_viewer(piece, now):
                return
            self._unsent.popleft()
            for_tmux = self._handle(piece, now) if is_sequence else self._links.keep_open(piece)
            self._pane.outgoing += for_tmux

    def _waits_for_viewer(self, sequence: bytes, now: float) -> bool:
        """`run` attaches just after the start, and a quick program may speak before that."""
        if not self._viewer_expected or self._typist:
            self._viewer_expected = False
            return False
        if not any(test(sequence) for test in _NEEDS_VIEWER):
            return False
        self._viewer_deadline = self._viewer_deadline or now + _VIEWER_TIMEOUT
        self._viewer_expected = now < self._viewer_deadline
        return self._viewer_expected

    def _handle(self, sequence: bytes, now: float) -> bytes:
        """Act on a sequence of the program's, and return what tmux gets in its place."""
        if sequence.startswith(b"\x1b]8;"):
            return self._links.to_colour(sequence)
        if sequence.startswith(b"\x1b]52;"):
            self._copy(sequence)
            return b""
        if sequence.startswith(b"\x1b_"):  # kitty's images, which tmux would take for a title
            return b""
        if _NOTIFICATION.fullmatch(sequence) and is_text(sequence):
            for viewer in self._viewers:
                if not viewer.watch:
                    viewer.show(sequence)
            return b""
        if answer := self._own_answer(sequence):
            return self._answers.mark(Query(sequence, now, answer))
        if questions := queries.for_viewer(sequence):
            return b"".join(self._ask(question, now) for question in questions)
        for_tmux = self._modes.follow(sequence)
        for viewer in self._viewers:
            viewer.follow_modes()
        return for_tmux

    def _own_answer(self, question: bytes) -> bytes | None:
        if question == queries.STATUS:
            return queries.OK
        if question == queries.SIZE:  # tmux 3.3 has rows and columns the wrong way round
            return b"\x1b[8;%d;%dt" % self._program.size()
        return self._modes.report(question)

    def _copy(self, sequence: bytes) -> None:
        if (viewer := self._typist) and viewer.clipboard:
            copied = _CLIPBOARD.fullmatch(sequence)
            if copied and len(copied[1]) * 3 // 4 <= MAX_CLIPBOARD:
                viewer.show(sequence)
            elif len(sequence) > MAX_CLIPBOARD:
                viewer.show(_BELL)

    def _ask(self, question: bytes, now: float) -> bytes:
        query = Query(question, now + queries.TIMEOUT)
        if viewer := self._typist:
            viewer.show(viewer.asked.ask(query))
        elif question == queries.KITTY:  # whoever attaches later will get these flags
            query.answer = b"\x1b[?%du" % self._modes.input.kitty
        else:  # some versions of tmux would guess, and call any background black
            return b""
        return self._answers.mark(query)

    def _read_pane(self, _: float) -> None:
        try:
            data = self._pane.read()
        except EOFError:
            self._close()
            return
        pieces = self._from_pane.feed(data)
        if not self._answers.expects_mark:
            pieces += self._from_pane.flush()
        for piece, _is_ok in pieces:
            self._answers.from_tmux(piece)

    def _close(self) -> None:
        self._is_open = False

    def _read_viewer(self, viewer: Viewer, now: float) -> None:
        try:
            viewer.from_terminal(viewer.terminal.read(), now)
        except EOFError:
            self._remove(viewer)

    def _read_client(self, viewer: Viewer, _: float) -> None:
        try:
            viewer.from_tmux(viewer.client.read())
        except EOFError:
            viewer.leave()
            self._leaving.append(viewer.terminal)
            self._remove(viewer)

    def _remove(self, viewer: Viewer) -> None:
        self._viewers.remove(viewer)
        if not viewer.watch and not self._typist:
            self._report_focus(b"\x1b[O")

    def _report_focus(self, report: bytes) -> None:
        if modes.FOCUS in self._modes.private:
            self._program.outgoing += report


_NEEDS_VIEWER = (queries.for_viewer, _CLIPBOARD.fullmatch, _NOTIFICATION.fullmatch)


def _discard(end: End, _: float) -> None:
    end.outgoing.clear()
