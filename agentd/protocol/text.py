"""Rules for names, and for showing text that somebody else wrote."""

import re
from collections.abc import Sequence

from agentd.errors import Invalid

_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,63}")
# C0 and C1 controls but tab and newline, Unicode's line separators, the marks that reverse the
# direction of text, and the surrogates that stand for bytes that were not UTF-8.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def check_name(name: str, of: str) -> str:
    if not _NAME.fullmatch(name):
        raise Invalid(
            "bad_name",
            f"{name[:80]!r} cannot be the name of a {of}",
            "use at most 64 letters, digits, '.', '_' and '-', starting with a letter or digit",
        )
    return name


def as_name(text: str) -> str:
    """The nearest valid name, with room for a suffix."""
    return re.sub(r"[^A-Za-z0-9._-]+", "-", text).strip("._-")[:56] or "unnamed"


def listed(names: Sequence[str], most: int | None = None) -> str:
    """As in "alice, bob and carol", or with `most`, "alice, bob and 7 more"."""
    if most and len(names) > most:
        names = [*names[: most - 1], f"{len(names) - most + 1} more"]
    return " and ".join(filter(None, (", ".join(names[:-1]), *names[-1:])))


def printable(text: str) -> str:
    """The text, with whatever could drive a terminal spelled out as an escape."""
    return _UNSAFE.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def spelled_out(text: str) -> str:
    """For a text under review: whatever has no mark of its own is an escape too, such as U+200B."""
    return "".join(
        one if one.isprintable() or one in "\t\n" else one.encode("unicode_escape").decode()
        for one in text
    )


def one_line(text: str) -> str:
    return printable(text).replace("\n", "\\n").replace("\t", "\\t")
