"""Files that a CLI takes only from the project, or saves there: the session gets its own."""

import hashlib
import json
import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote

from agentd.agents import documents
from agentd.agents.profile import Document
from agentd.kernel.beneath import FOLDER, closing, read_file, write_file
from agentd.kernel.folders import converge
from agentd.projects import trust
from agentd.projects.held.stand_ins import nothing_for
from agentd.sessions.start import StartContext, Workspace

Theirs = Callable[[str], bytes | None]
"""The project's own file of that name, if it has one that this session may see."""


def composed(
    wanted: Mapping[str, str | Document], theirs: Theirs, notices: list[str]
) -> dict[str, str]:
    files = {}
    for path, ours in wanted.items():
        try:
            content = (
                ours if isinstance(ours, str) else documents.merged(_table(theirs(path)), ours)
            )
        except (ValueError, RecursionError) as error:
            notices.append(f"{path} is not plain JSON ({error}), so agentd adds nothing to it")
        else:
            files[path] = documents.encoded(path, content).decode(errors="replace")
    return files


def _table(content: bytes | None) -> Document:
    table = json.loads(content) if content and content.strip() else {}
    if not isinstance(table, dict):
        raise ValueError("it holds no object")
    return table


def kept(ctx: StartContext, ws: Workspace, path: str, theirs: Theirs) -> Path | None:
    """The person's copy. It follows the project's file for as long as the CLI hasn't changed it."""
    folder = ws.home.with_name(f"{ws.home.name}.kept-{ws.project.id}")
    copy = folder / quote(path, safe="")
    if not ctx.live:
        return copy if copy.exists() else None
    seed = theirs(path) or nothing_for(path)
    seeded = converge(folder, 0o700) / f"{copy.name}%seed"
    if not (copy.exists() and seeded.exists()) or _digest(seed) != seeded.read_text() == _of(copy):
        with closing(os.open(folder, FOLDER)) as handle:
            write_file(handle, copy.name, seed, (ctx.person.uid, ctx.person.gid))
        seeded.write_text(_digest(seed))
    return copy


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _of(copy: Path) -> str | None:
    """A session has this file, and may have made it huge or taken a lease on it."""
    with suppress(OSError), closing(os.open(copy.parent, FOLDER)) as folder:
        return _digest(read_file(folder, copy.name, trust.MAX_BYTES))
    return None
