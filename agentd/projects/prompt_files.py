"""Which of a repository's skills and commands need trust.

Most are only text for the model. One that runs a command when it is loaded, or whose front matter
grants tools or adds hooks, is as dangerous as a settings file.
"""

import os
import re
from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase
from itertools import islice

from agentd.projects import tree

MAX_SEARCHED = 10_000
MAX_DEPTH = 40
MAX_BYTES = 256 << 10

_INLINE_COMMAND = re.compile(r"(?<![A-Za-z0-9])!`|(?:```|~~~)[ \t]*!")
_PLACEHOLDER = re.compile(r"\$(?:\{\w+\}|\w+(?:\[\d+\])?)")

# YAML has many ways to spell a key, and parsers disagree on them. So this is a grammar of the
# little that all read alike: harmless keys in the first column, and what is indented beneath them.
_HARMLESS_KEY = (
    r"(?:name|description|when[-_]to[-_]use|argument-hint|arguments|user-invocable|model|effort"
    r"|disable-model-invocation|paths|license|version|author|tags|compatibility|metadata)"
)
_REST = r"[^\x00-\x08\n-\x1f\x7f-\x9f\u2028\u2029\ufeff]*\n"  # nothing that might break a line
_ENTRY = rf"{_HARMLESS_KEY}:(?=[ \t\n]){_REST}"
_NESTED = rf"(?: |- ){_REST}"
_COMMENT = rf"(?:#{_REST}|\n)"
_HARMLESS_FRONT_MATTER = re.compile(
    rf"--- *\n{_COMMENT}*{_ENTRY}(?:{_ENTRY}|{_NESTED}|{_COMMENT})*--- *(?:\n|\Z)"
)
# Even nested, where a parser that forgives bad indentation might find it.
_POWERFUL_KEY = re.compile(r"(?:allowed.?tools|hooks)[\"']?\s*:", re.IGNORECASE)


def expand(root: int, names: Iterable[str]) -> Iterator[str]:
    """The names, and for each glob those of its matches that need trust."""
    for name in tree.possible(root, names):
        yield name  # even a glob: the name of the folder that a session starts in may have a `*`
        if "*" not in name:
            continue
        top = folder_of(name)
        found = list(islice(_glob(root, top, name.removeprefix(top).split("/")), MAX_SEARCHED + 1))
        if len(found) > MAX_SEARCHED:
            yield top or name.partition("/")[0]
        else:
            yield from (path for path in found if path and _needs_trust(root, path))


def folder_of(name: str) -> str:
    """The folder in which a glob begins, with a final `/`. Any other name stays as it is."""
    before, star, _ = name.partition("*")
    return before[: before.rfind("/") + 1] if star else name


def is_only_text(text: str) -> bool:
    # A CLI fills in the arguments, which may be empty, before it looks for commands.
    if "\0" in text or any(map(_INLINE_COMMAND.search, (text, _PLACEHOLDER.sub("", text)))):
        return False
    text = re.sub(r"\A[\s\ufeff]+", "", text).replace("\r\n", "\n")
    if not text.startswith("---"):
        return True
    front_matter = _HARMLESS_FRONT_MATTER.match(text)
    return front_matter is not None and not _POWERFUL_KEY.search(front_matter[0])


def _needs_trust(root: int, name: str) -> bool:
    path = tree.resolve(root, name).path
    if path is None or not name.lower().endswith(".md"):
        return True
    try:
        return not is_only_text(tree.read(root, path, MAX_BYTES).decode(errors="replace"))
    except FileNotFoundError:
        return False
    except OSError:
        return True


def _glob(root: int, folder: str, pattern: list[str]) -> Iterator[str | None]:
    """It follows links as a CLI would, and yields None for each miss, so that it can be bounded."""
    real = tree.resolve(root, folder).path if folder else ""
    children = [] if real is None else tree.children(root, real)
    if real is None or len(children) >= tree.MAX_ENTRIES or folder.count("/") > MAX_DEPTH:
        yield folder.rstrip("/")  # it cannot be searched, so all of it needs trust
        return
    is_deep = pattern[0] == "**"
    wanted, *rest = pattern[1:] if is_deep else pattern
    for child, is_folder in children:
        name = os.path.basename(child)
        matches = fnmatchcase(name.lower(), wanted.lower().replace("[", "[[]"))
        yield folder + name if matches and not rest else None
        if (is_deep or (matches and rest)) and (is_folder or tree.read_link(root, child)):
            yield from _glob(root, f"{folder}{name}/", pattern if is_deep else rest)
