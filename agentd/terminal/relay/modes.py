"""The modes that decide what a terminal sends for a key, a paste or a change of focus.

Keys go from a viewer straight to the program, so the viewer's terminal has to be in the program's
modes and not in tmux's. They are recorded while nobody is attached, too.
"""

import re
from typing import NamedTuple

CURSOR_KEYS, FOCUS, BRACKETED_PASTE, THEME_REPORTS = 1, 1004, 2004, 2031
_MIRRORED = frozenset((CURSOR_KEYS, FOCUS, BRACKETED_PASTE, THEME_REPORTS))
_REPORTS = frozenset((FOCUS, THEME_REPORTS))
CLICKS, DRAGS, MOTION, SGR_MOUSE, ALTERNATE_SCROLL = 1000, 1002, 1003, 1006, 1007
MOUSE_TRACKING = frozenset((CLICKS, DRAGS, MOTION))
_SHOW_CURSOR = 25
_ALTERNATE_SCREEN = frozenset((47, 1047, 1049))
_AT_FIRST = frozenset((_SHOW_CURSOR, ALTERNATE_SCROLL))
_TRACKED = _MIRRORED | MOUSE_TRACKING | _ALTERNATE_SCREEN | _AT_FIRST | {SGR_MOUSE}
_ESCAPE_KEY = 7727  # tmux sets it for mintty, where it changes what Escape sends
_KITTY_FLAGS = 0b11111
_MAX_KITTY_STACK = 16

_PRIVATE = re.compile(rb"\x1b\[\?([\d;]+)([hl])")
_REQUEST = re.compile(rb"\x1b\[\?(\d+)\$p")
_MODIFY_OTHER_KEYS = re.compile(rb"\x1b\[>(?:4(?:;(\d*))?)?[mn]")
_KITTY = re.compile(rb"\x1b\[([<=>])(\d*)(?:;(\d*))?u")
_KEYPAD = {b"\x1b=": True, b"\x1b>": False}
_RESET = b"\x1bc"


class InputModes(NamedTuple):
    private: frozenset[int] = frozenset()
    keypad: bool = False
    modify_other_keys: int = 0
    kitty: int = 0

    def change_to(self, new: "InputModes") -> bytes:
        """What takes a terminal from these modes to the new ones."""
        parts = [b"\x1b[?%dl" % mode for mode in sorted(self.private - new.private)]
        parts += [b"\x1b[?%dh" % mode for mode in sorted(new.private - self.private)]
        if new.keypad != self.keypad:
            parts.append(b"\x1b=" if new.keypad else b"\x1b>")
        if new.modify_other_keys != self.modify_other_keys:
            parts.append(_modify_other_keys(new.modify_other_keys))
        # At most one entry of the terminal's stack is ours, so one pop always undoes it.
        if new.kitty != self.kitty:
            parts.append(b"\x1b[<u" if self.kitty else b"")
            parts.append(b"\x1b[>%du" % new.kitty if new.kitty else b"")
        return b"".join(parts)


class ProgramModes:
    """What a program has asked for so far."""

    def __init__(self) -> None:
        self._reset()

    def _reset(self) -> None:
        self.private = set(_AT_FIRST)
        self._keypad = False
        self._modify_other_keys = 0
        self._kitty_stacks: tuple[list[int], list[int]] = ([0], [0])  # one for each screen

    @property
    def input(self) -> InputModes:
        private = _MIRRORED.intersection(self.private)
        return InputModes(private, self._keypad, self._modify_other_keys, self._kitty_stack[-1])

    @property
    def alternate_screen(self) -> bool:
        return bool(self.private & _ALTERNATE_SCREEN)

    @property
    def _kitty_stack(self) -> list[int]:
        return self._kitty_stacks[self.alternate_screen]

    def report(self, sequence: bytes) -> bytes | None:
        """The answer, if it asks about a mode that does not depend on the viewer's terminal."""
        request = _REQUEST.fullmatch(sequence)
        if not request or (mode := int(request[1])) not in _TRACKED - _MIRRORED:
            return None
        return b"\x1b[?%d;%d$y" % (mode, 1 if mode in self.private else 2)

    def follow(self, sequence: bytes) -> bytes:
        """Record a sequence of the program's, and return what tmux is to see in its place."""
        before = self._level_for_tmux
        for_tmux = self._record(sequence)
        if (level := self._level_for_tmux) != before:
            for_tmux += _modify_other_keys(level)
        return for_tmux

    @property
    def _level_for_tmux(self) -> int:
        """tmux encodes what `agentctl keys` presses, and knows modifyOtherKeys but not kitty."""
        return self._modify_other_keys or min(self._kitty_stack[-1], 1)

    def _record(self, sequence: bytes) -> bytes:
        if private := _PRIVATE.fullmatch(sequence):
            for mode in _numbers(private):
                self._set(mode, on=private[2] == b"h")
            return _without(private, _REPORTS)  # or tmux would send each report again
        if kitty := _KITTY.fullmatch(sequence):
            self._change_kitty(*kitty.groups(b""))
            return b""
        if modify := _MODIFY_OTHER_KEYS.fullmatch(sequence):
            self._modify_other_keys = min(int(modify[1] or 0), 3)
            return b""
        if sequence in _KEYPAD:
            self._keypad = _KEYPAD[sequence]
        elif sequence == _RESET:
            self._reset()
        return sequence

    def _set(self, mode: int, *, on: bool) -> None:
        for exclusive in (MOUSE_TRACKING, _ALTERNATE_SCREEN):
            if mode in exclusive:
                self.private -= exclusive
        if not on:
            self.private.discard(mode)
        elif mode in _TRACKED:
            self.private.add(mode)

    def _change_kitty(self, operation: bytes, number: bytes, how: bytes) -> None:
        stack, flags = self._kitty_stack, int(number or 0) & _KITTY_FLAGS
        if operation == b">":
            stack[:] = [*stack, flags][-_MAX_KITTY_STACK:]
        elif operation == b"<":
            stack[:] = stack[: -(int(number or 0) or 1)] or [0]
        elif how == b"2":
            stack[-1] |= flags
        elif how == b"3":
            stack[-1] &= ~flags
        else:
            stack[-1] = flags


def without_input_modes(sequence: bytes) -> bytes:
    """As much of a sequence of tmux's as the viewer is to see."""
    if private := _PRIVATE.fullmatch(sequence):
        return _without(private, _MIRRORED | {_ESCAPE_KEY})
    return b"" if sequence in _KEYPAD or _MODIFY_OTHER_KEYS.fullmatch(sequence) else sequence


def switches_screen(sequence: bytes) -> bool:
    private = _PRIVATE.fullmatch(sequence)
    return private is not None and not _ALTERNATE_SCREEN.isdisjoint(_numbers(private))


def _modify_other_keys(level: int) -> bytes:
    return b"\x1b[>4;%dm" % level if level else b"\x1b[>4m"


def _numbers(private: re.Match[bytes]) -> list[int]:
    return [int(number) for number in private[1].split(b";") if number]


def _without(private: re.Match[bytes], modes: frozenset[int]) -> bytes:
    kept = [b"%d" % mode for mode in _numbers(private) if mode not in modes]
    return b"\x1b[?%b%b" % (b";".join(kept), private[2]) if kept else b""
