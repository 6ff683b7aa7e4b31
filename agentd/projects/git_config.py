"""Reading a repository's config where there is no time to start a confined git."""

import errno
import os
import re
from collections.abc import Mapping

from agentd.projects import tree

MAX_BYTES = 1 << 20
MAX_TOTAL = 4 * MAX_BYTES
MAX_FOLLOWED = 32 << 10

Settings = Mapping[str, tuple[str, ...]]
"""Each key's values, by the names of `git config --list`."""

_QUOTED = r'"(?:[^"\\\n]|\\.)*+"'
_TOKEN = re.compile(
    rf"""
    \[ (?P<section>[\w.-]++) (?:\s++ (?P<subsection>{_QUOTED}))? \]
    | (?P<name>[\w-]++) [ \t]*+ (?:= (?P<value>(?:{_QUOTED} | \\. | [^"\\\#;\n])*+))?
    | [\#;] [^\n]*+
    """,
    re.VERBOSE | re.DOTALL | re.ASCII,
)
_ESCAPE = re.compile(r'"|\\(.)', re.DOTALL)
_ESCAPED = {"n": "\n", "t": "\t", "b": "\b", "\n": "", None: ""}


class Configs:
    """Those beneath one open folder. Each is read once, and all together only up to a limit."""

    def __init__(self, root: int) -> None:
        self.root = root
        self.unread: list[str] = []
        """Those that were too large, and were taken as empty."""
        self.room_for_paths = MAX_FOLLOWED
        """How many more characters of the paths in them may be followed."""
        self._read: dict[str, Settings] = {}
        self._room = MAX_TOTAL

    def read(self, name: str) -> Settings:
        if name not in self._read:
            text, path = b"", tree.resolve(self.root, name).path or name
            try:
                text = tree.read(self.root, path, min(MAX_BYTES, self._room))
            except OSError as error:
                if error.errno == errno.EFBIG:
                    self.unread.append(name)
            self._room -= len(text)
            self._read[name] = parse(text)
        return self._read[name]


def read(root: int, path: str) -> Settings:
    """Without its includes. Raises OSError."""
    return parse(tree.read(root, path, MAX_BYTES))


def parse(text: bytes) -> Settings:
    settings: dict[str, list[str]] = {}
    section = ""
    for token in _TOKEN.finditer(os.fsdecode(text).replace("\r\n", "\n")):
        if token["section"]:
            section = token["section"].lower()
            if token["subsection"]:
                section += "." + re.sub(r"\\(.)", r"\1", token["subsection"][1:-1])
        elif token["name"]:
            written = "true" if token["value"] is None else token["value"].strip(" \t\r")
            value = _ESCAPE.sub(lambda found: _ESCAPED.get(found[1], found[1]), written)
            settings.setdefault(f"{section}.{token['name'].lower()}", []).append(value)
    return {key: tuple(values) for key, values in settings.items()}
