"""The patterns of gitignore(5). A test compares the result with git's.

Asking git would take a second walk of the project, and it waits for ever on a FIFO.
"""

import os
import re
import zlib
from functools import cached_property

from agentd.history.folders import FILE

MAX_FILE = 2**20

_TOKEN = re.compile(rb"\\.|\*+|\[(?>[!^]?\]?(?:\[:[a-z]+:\]|\\.|[^\]\\])*)\]|.", re.DOTALL)
_MEMBER = re.compile(rb"\[:([a-z]+):\]|\\?(.)(?:-\\?(.))?", re.DOTALL)
_NOTHING = b"(?!)"
_CLASSES = {
    b"alnum": rb"0-9A-Za-z",
    b"alpha": rb"A-Za-z",
    b"blank": rb" \t",
    b"cntrl": rb"\x00-\x1f\x7f",
    b"digit": rb"0-9",
    b"graph": rb"!-~",
    b"lower": rb"a-z",
    b"print": rb" -~",
    b"punct": rb"!-/:-@\[-`{-~",
    b"space": rb" \t\n\r",
    b"upper": rb"A-Z",
    b"xdigit": rb"0-9A-Fa-f",
}


class IgnoreRules:
    """One file's patterns, and those of the folders above it."""

    def __init__(
        self, text: bytes = b"", prefix: str = "", outer: "IgnoreRules | None" = None
    ) -> None:
        self._text = text
        self._prefix = prefix
        self._outer = outer
        self.checksum: int = zlib.crc32(text, outer.checksum if outer else 0)

    def with_file(self, folder: int, name: str, prefix: str) -> "IgnoreRules":
        """`prefix` is the path, with a final slash, that the file's patterns start from."""
        try:
            with open(os.open(name, FILE, dir_fd=folder), "rb") as file:
                return IgnoreRules(file.read(MAX_FILE) or b"", prefix, self)
        except OSError:
            return self

    def ignores(self, path: str, is_folder: bool) -> bool:
        rules = self
        while rules._outer:  # the outermost has no patterns
            relative = os.fsencode(path.removeprefix(rules._prefix))
            name = relative.rpartition(b"/")[2]
            for pattern, is_anchored, folders_only, is_negated in rules._patterns:
                applies = is_folder or not folders_only
                if applies and pattern.fullmatch(relative if is_anchored else name):
                    return not is_negated
            rules = rules._outer
        return False

    @cached_property
    def _patterns(self) -> list[tuple[re.Pattern[bytes], bool, bool, bool]]:
        """Last first, and only when a name is new: most scans need none."""
        patterns = []
        for raw in reversed(self._text.removeprefix(b"\xef\xbb\xbf").split(b"\n")):
            line = _without_trailing_spaces(raw.removesuffix(b"\r"))
            if not line or line.startswith(b"#"):
                continue
            glob = line.removeprefix(b"!").removesuffix(b"/")
            regex = re.compile(_translate(glob.removeprefix(b"/")), re.DOTALL)
            patterns.append((regex, b"/" in glob, line.endswith(b"/"), line.startswith(b"!")))
        return patterns


def _without_trailing_spaces(line: bytes) -> bytes:
    bare = line.rstrip(b" ")
    is_escaped = (len(bare) - len(bare.rstrip(b"\\"))) % 2
    return line[: len(bare) + is_escaped]


def _translate(glob: bytes) -> bytes:
    """Every wildcard but the last takes its first match for good, so that none backtracks."""
    names: list[list[bytes]] = [[]]
    for token in _TOKEN.findall(glob):
        if token in (b"/", b"\\/"):
            names.append([])
        else:
            names[-1].append(token)
    runs = [b""]
    for number, tokens in enumerate(names, 1):
        is_last = number == len(names)
        if len(tokens) == 1 and tokens[0].startswith(b"**"):
            runs.append(b"[^/]+" if is_last else b"")
        else:
            runs[-1] += _name(tokens) + (b"" if is_last else b"/")
    return _joined(runs, b"(?:[^/]+/)*")


def _name(tokens: list[bytes]) -> bytes:
    runs = [b""]
    for token in tokens:
        if token.startswith(b"*"):
            runs.append(b"")
        else:
            runs[-1] += _character(token)
    return _joined(runs, b"[^/]*")


def _joined(runs: list[bytes], wildcard: bytes) -> bytes:
    first, *others = runs
    middle = b"".join(b"(?>%s?%s)" % (wildcard, run) for run in others[:-1])
    return first + middle + (wildcard + others[-1] if others else b"")


def _character(token: bytes) -> bytes:
    if token == b"?":
        return b"[^/]"
    if token in (b"[", b"\\"):  # unfinished
        return _NOTHING
    if not token.startswith(b"["):
        return re.escape(token[-1:])
    is_negated = token[1] in b"!^"
    members = b""
    for name, low, high in _MEMBER.findall(token[1 + is_negated : -1]):
        if name and name not in _CLASSES:
            return _NOTHING
        members += _CLASSES[name] if name else b"\\x%02x-\\x%02x" % (low[0], max(low, high)[0])
    return b"(?!/)[%s%s]" % (b"^" * is_negated, members)
