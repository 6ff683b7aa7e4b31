"""What a script or a command line may need, as far as its text tells."""

import os
import re
from collections.abc import Iterator

SUFFIXES = (
    *(".sh", ".bash", ".zsh", ".py", ".js", ".mjs", ".cjs", ".ts"),
    *(".rb", ".pl", ".jq", ".awk"),
)

_COMMENT = re.compile(r"^[ \t]*(?:#(?!!)|//).*", re.MULTILINE)
_BARE_WORD = re.compile(r"(?<![\w./$-])\w[\w.+-]*+(?![/=])")
_WORD = re.compile(r"[\w-]+(?:[./][\w-]+)*")
_RELATIVE = re.compile(r"(?<![\w./])\.\.?/[\w./-]+")
_OWN_FOLDER = re.compile(r"__file__|__dir|dirname|import\.meta|argv\[0]|BASH_SOURCE|\$\{?0|FindBin")
_QUOTED = re.compile(r"""(?=["'`]/?([\w.][\w. /-]{0,200})["'`])""")
_AFTER_A_FOLDER = re.compile(r"""(?:\)|(?<!HOME)\}|\$(?!HOME\b)\w+)"?/([\w.][\w./-]*)""")
_ARGUMENT = re.compile(r"(?<=[\s<=])[\w-]+(?:[./][\w-]+)+")
_MODULES = (".py", "/__init__.py")
_REQUIRED = (".js", ".cjs", ".mjs", ".ts", ".json", ".rb", "/index.js", "/index.ts")


def bare_words(text: str) -> set[str]:
    """Any of them may be a program that is looked up on PATH, as after `xargs` or in a string."""
    return set(_BARE_WORD.findall(_COMMENT.sub("", text)))


def names_beside(text: str, suffix: str) -> set[str]:
    """Possible paths, from the script's own folder, of what it loads. Most will not exist."""
    code = _COMMENT.sub("", text)
    names = {word for word in _WORD.findall(code) if word.endswith((*SUFFIXES, ".txt"))}
    names |= {name.partition("/")[2] for name in names if "/" in name}  # after $DIR/
    names.update(_RELATIVE.findall(code))
    if _OWN_FOLDER.search(code):
        names.update(*(each.findall(code) for each in (_QUOTED, _AFTER_A_FOLDER, _ARGUMENT)))
    for line in set(code.splitlines()):
        if "import" in line or "require" in line or "from" in line:
            names.update(_modules(line, suffix))
    return set(map(os.path.normpath, names))


def _modules(line: str, suffix: str) -> Iterator[str]:
    for name in _RELATIVE.findall(line):
        yield from (name + ending for ending in _REQUIRED)
    words = [word.replace(".", "/") for word in _WORD.findall(line)]
    if words[:1] == ["from"]:  # from package import module
        words += [f"{words[1]}/{word}" for word in words[3:]]
    for word in words:
        yield from (word + ending for ending in {*_MODULES, suffix or ".py"})
        yield f"{word.partition('/')[0]}/__init__.py"
