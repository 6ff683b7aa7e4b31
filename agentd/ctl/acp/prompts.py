"""From an editor's prompt to a message."""

import os
from dataclasses import dataclass
from urllib.parse import unquote

from agentd.client import composing
from agentd.errors import Invalid
from agentd.protocol.conversations import Attachment, SendMessage

_MAX_NAME = 255


@dataclass(frozen=True)
class Folders:
    """The project as the editor knows it, and as the agent does. They differ between hosts."""

    editors: str
    agents: str

    def name_of(self, uri: str) -> str:
        """A file's path, as the agent would open it. Any other URI stays as it is."""
        if not uri.startswith("file:///"):
            return uri
        path, folder = unquote(uri.removeprefix("file://")), os.path.join(self.editors, "")
        return os.path.join(self.agents, path[len(folder) :]) if path.startswith(folder) else path


def message_of(blocks: object, folders: Folders) -> SendMessage:
    """A link is only named: agentctl reads no file for an editor, as it is not confined."""
    if not isinstance(blocks, list):
        raise Invalid("bad_request", "session/prompt has no prompt", "give an array of blocks")
    words, attached = list[str](), list[Attachment]()
    for block in blocks:
        match block:
            case {"type": "text", "text": str(text)}:
                words.append(text)
            case {"type": "resource_link", "uri": str(uri)}:
                words.append(folders.name_of(uri))
            case {"type": "image", "data": str(data), "mimeType": str(kind)}:
                attached.append(Attachment(f"image-{len(attached) + 1}", data, kind))
            case {"type": "resource", "resource": {"uri": str(uri), "text": str(text)}}:
                words.append(folders.name_of(uri))
                attached.append(composing.of_text(words[-1][-_MAX_NAME:], text))
            case {"type": "resource", "resource": {"uri": str(uri), "blob": str(data)} as resource}:
                words.append(folders.name_of(uri))
                kind = resource.get("mimeType") or "text/plain"
                attached.append(Attachment(words[-1][-_MAX_NAME:], data, kind))
            case _:
                cause = "a part of the prompt is not text, an image, a resource or a link"
                raise Invalid("bad_request", cause, "leave it out")
    text = _joined(words) or " ".join(f"[{each.name}]" for each in attached)
    return SendMessage(
        text, attachments=tuple(attached), command=bool(composing.COMMAND.fullmatch(text))
    )


def _joined(words: list[str]) -> str:
    text = ""
    for word in filter(None, words):
        text += word if not text or text[-1].isspace() or word[0].isspace() else f" {word}"
    return text
