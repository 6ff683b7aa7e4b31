"""Recognising the few keys that are not the program's, in any mode that a terminal may be in."""

import re

PAGE_UP, PAGE_DOWN = b"\x1b[5~", b"\x1b[6~"

# No keyboard sends these. The relay sends them to tmux, which knows them as User0 and User1.
RESUME = b"\x1b[990~"
"""Leave the scrollback, and let this viewer's size count."""
DETACH = b"\x1b[991~"

_F_KEYS = [b"\x1bO%c" % letter for letter in b"PQRS"]
_F_KEYS += [b"\x1b[%d~" % number for number in (15, 17, 18, 19, 20, 21, 23, 24)]
_SAME_F_KEY = {b"\x1b[%d~" % number: key for number, key in enumerate(_F_KEYS[:4], 11)}

_XTERM = re.compile(rb"\x1b\[27;(?P<modifiers>\d+);(?P<code>\d+)~")
_KITTY = re.compile(
    rb"\x1b\[(?P<code>\d*)(?::\d*(?::(?P<latin>\d+))?)?"
    rb"(?:;(?P<modifiers>\d*)(?::(?P<event>\d))?(?:;[\d:]*)?)?(?P<final>[u~A-HPQS])"
)
_SHIFT, _ALT, _CONTROL, _LOCKS = 1, 2, 4, 64 | 128
_RELEASE = b"3"
_MODIFIER_KEYS = range(57441, 57455)


def named(name: str) -> bytes:
    """What a terminal in its default modes sends for C-x, M-x or F1 to F12."""
    if name.startswith("F"):
        return dict(enumerate(_F_KEYS, 1)).get(int(name[1:]), b"")
    return _modified(ord(name[2]), _CONTROL if name.startswith("C") else _ALT)


def plain(sequence: bytes) -> bytes | None:
    """The key as the default modes would have sent it. None where they would send nothing."""
    if found := _XTERM.fullmatch(sequence) or _KITTY.fullmatch(sequence):
        key = found.groupdict()
        code = int(key.get("latin") or key["code"] or 1)
        modifiers = (int(key["modifiers"] or 1) - 1) & ~_LOCKS
        final = key.get("final", b"u")
        if key.get("event") == _RELEASE or code in _MODIFIER_KEYS:
            return None
        if final == b"u" and code < 128:
            return _modified(code, modifiers) or sequence
        if not modifiers:
            sequence = b"\x1b[%d~" % code if final == b"~" else b"\x1bO" + final
    return _SAME_F_KEY.get(sequence, sequence)


def _modified(code: int, modifiers: int) -> bytes:
    character = bytes([code]).upper() if modifiers & _SHIFT else bytes([code])
    if modifiers & ~_SHIFT == _ALT:
        return b"\x1b" + character
    if modifiers == _CONTROL:
        # Only some characters have a control code. The others need an extended mode.
        return bytes([code & 0x1F]) if 0x40 <= code < 0x7F else b"\x1b[%d;5u" % code
    return b""
