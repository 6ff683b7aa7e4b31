"""What a message may hold beside its text: files, or a command."""

import base64
import os
import re

from agentd.errors import Invalid, TooLarge
from agentd.protocol.conversations import Attachment

COMMAND = re.compile(r"/([A-Za-z][\w:-]*)(?:\s+(.*))?", re.DOTALL)
"""A message that starts with a path, such as /etc/hosts, is not one."""
MAX_SIZE = 5 * 2**20

_IMAGES = {
    ".png": "image/png",
    ".jpg": "image/jpeg",
    ".jpeg": "image/jpeg",
    ".gif": "image/gif",
    ".webp": "image/webp",
}
_IN_THE_PROJECT = "put it in the project, and name it in the message"


def of_file(path: str) -> Attachment:
    try:
        with open(path, "rb") as file:
            content = file.read(MAX_SIZE + 1)
    except OSError as error:
        cause = f"cannot read {path}: {error.strerror}"
        raise Invalid("bad_attachment", cause, "name an image or a text file") from None
    return of_bytes(path, content)


def of_bytes(path: str, content: bytes) -> Attachment:
    if len(content) > MAX_SIZE:
        raise TooLarge("bad_attachment", f"{path} is over {MAX_SIZE >> 20} MiB", _IN_THE_PROJECT)
    name = os.fsencode(os.path.basename(path)).decode(errors="replace")
    if media_type := _IMAGES.get(os.path.splitext(name)[1].lower()):
        return Attachment(name, base64.b64encode(content).decode(), media_type)
    try:
        return of_text(name, content.decode("utf-8-sig"))
    except UnicodeDecodeError:
        cause = f"{path} is neither an image nor text in UTF-8"
        raise Invalid("bad_attachment", cause, _IN_THE_PROJECT) from None


def of_text(name: str, text: str) -> Attachment:
    return Attachment(name, base64.b64encode(text.encode(errors="replace")).decode())
