"""Make a message safe to hand to a CLI's input box."""

import re
import unicodedata

from agentd.agents.profile import Typing
from agentd.errors import Invalid

# ESC could end a bracketed paste early, and the rest would be typed as keys.
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")
# After these, Enter picks a completion or adds a line.
_OPEN_ENDED = re.compile(r"\\\Z|\A[@$]")


def cleaned(text: str) -> str:
    text = text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
    if found := _CONTROL.search(text):
        raise Invalid(
            "control_character",
            f"the message holds U+{ord(found[0]):04X}, which an agent would take for a key",
            "remove control characters; tabs and newlines are fine",
        )
    if not _visible(text):
        raise Invalid("empty_message", "the message is empty", "give some text")
    return text.rstrip()


def as_plain_text(typing: Typing, text: str) -> str:
    """Keep the CLI from obeying `text` itself. A space in front won't do: most of them trim."""
    return f"\\{text}" if typing.commands.match(_visible(text)) else text


def for_pasting(text: str) -> str:
    return f"{text} " if _OPEN_ENDED.search(text.split()[-1]) else text


def _visible(text: str) -> str:
    """`text` from the first character that no CLI would trim or remove as invisible."""
    for index, character in enumerate(text):
        blank = unicodedata.category(character)[0] in "CMZ"
        if not blank and character not in "\u115f\u1160\u2800\u3164\uffa0":
            return text[index:]
    return ""
