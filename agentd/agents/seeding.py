"""Answer a CLI's first-run questions in its settings files, without changing existing values."""

import json
import os
import stat

from agentd.agents.documents import merged
from agentd.agents.profile import Document
from agentd.kernel.beneath import closing, make_folders, openat2, read_handle, write_file

MAX_SETTINGS = 4 << 20


def seed(home: int, owner: tuple[int, int], path: str, defaults: Document) -> str | None:
    """Add the keys that the file lacks. If it had to be left alone, return why."""
    try:
        present, mode = read_settings(home, path)
        wanted = merged(present, merged(defaults, present))  # their values, in their order
        if wanted != present:
            os.close(make_folders(home, os.path.dirname(path), owner))
            # Not indented: that could make a session's deeply nested JSON a thousand times longer.
            write_file(home, path, f"{json.dumps(wanted)}\n".encode(), owner, mode)
    except OSError as error:
        return error.strerror
    except (ValueError, RecursionError):
        return "it is not a plain JSON object"
    return None


def read_settings(home: int, path: str) -> tuple[Document, int]:
    """A JSON object, and the mode of its file."""
    try:
        handle = openat2(home, path, os.O_PATH)
    except FileNotFoundError:
        return {}, 0o600
    with closing(handle):
        document = json.loads(read_handle(handle, MAX_SETTINGS).strip() or b"{}")
        if not isinstance(document, dict):
            raise ValueError(path)
        return document, stat.S_IMODE(os.fstat(handle).st_mode) & 0o777
