"""A modern terminal, as far as a program can tell: it keeps modes, encodes keys and answers.

It follows xterm's and kitty's specifications, and shares no code with the relay that it checks.
"""

import base64
import os
import re
import select
import termios
import threading
from contextlib import suppress

from tests.rig.daemon import eventually
from tests.rig.viewer import Viewer

_TOKEN = re.compile(
    r"\x1b\[(?P<csi>[0-?]*[ -/]*[@-~])|\x1b\](?P<osc>[^\x07\x1b]*)(?P<end>\x07|\x1b\\)"
    r"|\x1b[P_].*?\x1b\\|\x1b(?P<esc>[ -/]*[0-OQ-Z\\^`-~])|(?P<text>[^\x1b]+)",
    re.DOTALL,
)
_ANSWERS = {
    "c": "?62;22c",
    "5n": "0n",
    "6n": "1;1R",
    "14t": "4;480;800t",
    "16t": "6;20;10t",
    "?996n": "?997;1n",
}
_MODIFIERS = {"shift": 1, "alt": 2, "ctrl": 4}
_CODES = {"enter": 13, "escape": 27, "tab": 9, "backspace": 127}
_NUM_LOCK = 128


class Emulator(Viewer):
    def __init__(self, *arguments, kitty=True, num_lock=False, **options):
        super().__init__(*arguments, **options)
        self.has_kitty, self.num_lock = kitty, num_lock
        self.private, self.keypad, self.modify_other_keys = set(), False, 0
        self._stacks = {False: [0], True: [0]}
        self.text, self.title, self.clipboard = "", None, "the person's password"
        self.notifications, self.linked, self.strings = [], {}, []
        self._link, self._titles = "", []
        self._done = threading.Event()
        self._reader = threading.Thread(target=self._follow)
        self._reader.start()

    def __exit__(self, *_):
        self._done.set()
        self._reader.join()
        super().__exit__()

    @property
    def kitty(self):
        return self._stacks[1049 in self.private][-1]

    @property
    def modes(self):
        flags = [stack[-1] for stack in self._stacks.values()]
        return self.private & {1, 1004, 2004, 2031}, self.keypad, self.modify_other_keys, flags

    def expect(self, text):
        try:
            eventually(lambda: text in self.text)
        except AssertionError:
            raise AssertionError(f"no {text!r} in {self.text[-3000:]!r}") from None

    def finish(self):
        self._reader.join(30)
        return self.process.wait(5)

    def press(self, *chords):
        self.type("".join(map(self._encode, chords)))

    def paste(self, text):
        data = (f"\x1b[200~{text}\x1b[201~" if 2004 in self.private else text).encode()
        while data:
            data = data[os.write(self.master, data) :]

    def _encode(self, chord):
        *held, key = chord.split("+")
        modifiers = sum(_MODIFIERS[name] for name in held)
        if self.kitty:
            return self._encode_kitty(key, modifiers)
        if key == "up":
            plain = "\x1bOA" if 1 in self.private else "\x1b[A"
            return f"\x1b[1;{modifiers + 1}A" if modifiers else plain
        if key == "pageup":
            return "\x1b[5~"
        code = _CODES.get(key) or ord(key)
        if modifiers and self.modify_other_keys == 2:
            return f"\x1b[27;{modifiers + 1};{code}~"
        return "\x1b" * ("alt" in held) + chr(code & 0x1F if "ctrl" in held else code)

    def _encode_kitty(self, key, modifiers):
        named = {"up": (1, "A"), "pageup": (5, "~")}
        code, final = named.get(key) or (_CODES.get(key) or ord(key), "u")
        if final == "u" and key != "escape" and not modifiers and not self.kitty & 8:
            return chr(code)
        number = modifiers + 1 + _NUM_LOCK * self.num_lock
        release = f"\x1b[{code};{number}:3{final}" if self.kitty & 2 else ""
        return f"\x1b[{code}{f';{number}' * (number > 1)}{final}{release}"

    def _follow(self):
        unread = ""
        with suppress(OSError):
            while not self._done.is_set():
                if select.select([self.master], [], [], 0.05)[0]:
                    unread += (new := os.read(self.master, 2**16).decode("latin-1"))
                    if len(unread) > 2**17 and new.isprintable():  # still the same long string
                        continue
                    while token := _TOKEN.match(unread):
                        unread = unread[token.end() :]
                        self._take(token)

    def _take(self, token):
        if token["text"]:
            self.text += token["text"]
            if self._link:
                drawn = "".join(filter(str.isprintable, token["text"]))
                self.linked[self._link] = self.linked.get(self._link, "") + drawn
        elif token["csi"]:
            self._csi(token["csi"])
        elif token["osc"]:
            self._osc(token["osc"].encode("latin-1").decode(errors="replace"), token["end"])
        elif token["esc"] in ("=", ">"):
            self.keypad = token["esc"] == "="

    def _csi(self, body):
        stack = self._stacks[1049 in self.private]
        numbers = [int(number) for number in re.findall(r"\d+", body)]
        match body[0], body[-1]:
            case _ if body in _ANSWERS:
                self.type(f"\x1b[{_ANSWERS[body]}")
            case _ if body == "18t":
                self.type("\x1b[8;{};{}t".format(*termios.tcgetwinsize(self.master)))
            case "2", "t" if numbers[0] == 22:
                self._titles.append(self.title)
            case "2", "t" if numbers[0] == 23 and self._titles:
                self.title = self._titles.pop()
            case "?", "h":
                self.private |= set(numbers)
            case "?", "l":
                self.private -= set(numbers)
            case "?", "p":
                self.type(f"\x1b[?{numbers[0]};{1 if numbers[0] in self.private else 2}$y")
            case ">", "m":
                self.modify_other_keys = numbers[1] if numbers[1:] else 0
            case _, "u" if not self.has_kitty:
                pass
            case "?", "u":
                self.type(f"\x1b[?{self.kitty}u")
            case ">", "u":
                stack.append(numbers[0])
            case "=", "u":
                stack[-1] = numbers[0]
            case "<", "u":
                stack[:] = stack[: -(numbers or [1])[0]] or [0]

    def _osc(self, body, end):
        self.strings.append(body)
        number, _, rest = body.partition(";")
        if number in ("0", "2"):
            self.title = rest
        elif number == "8":
            self._link = rest.partition(";")[2]
        elif number in ("9", "99", "777"):
            self.notifications.append(body)
        elif number == "52" and rest.endswith("?"):
            self.type(f"\x1b]52;c;{base64.b64encode(self.clipboard.encode()).decode()}{end}")
        elif number == "52":
            self.clipboard = base64.b64decode(rest.partition(";")[2]).decode()
        elif number in ("10", "11") and rest == "?;?":
            for each in (int(number), int(number) + 1):
                self._osc(f"{each};?", end)
        elif rest.endswith("?"):
            self.type(f"\x1b]{body[:-1]}rgb:1212/3434/5656{end}")
