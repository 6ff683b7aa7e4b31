"""Reading a repository's config where there is no time to start a confined git."""

import os
import re
from collections.abc import Mapping

from agentd.projects import tree

MAX_BYTES = 1 << 20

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
