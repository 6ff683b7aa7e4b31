"""Git in a session sees the project as the people left it.

It is told through a folder of the session's own, which we rewrite as leases come and go. Nothing
is added to the repository, and no variable is needed, which agents tend to drop:

    the block in AGENTS.md    a clean filter takes it out
    a file that we cover      a clean filter answers with what the index has
    a file that we made       it is ignored
"""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from importlib import resources
from pathlib import Path

FOLDER = "/agent/git"
NOW = f"{FOLDER}/now"

_EXCLUDES = f"\texcludesFile = {NOW}/exclude"


@dataclass(frozen=True)
class Outlook:
    """What git has to overlook. Paths are relative to `project`."""

    project: str
    blocks: Mapping[str, Sequence[str]]
    covered: Sequence[str] = ()
    made: Sequence[str] = ()
    guarded: Sequence[str] = ()
    # Git takes one ignore file from its settings, so ours has to repeat the person's.
    own_ignores: bytes = b""


def system_config(git_dir: str) -> str:
    """Other repositories in the session are none of our business."""
    return f"[includeIf {_quoted('gitdir:' + _literal(git_dir))}]\n\tpath = {FOLDER}/config\n"


def config(*, has_etc: bool) -> str:
    """For FOLDER/config. Given /etc/gitattributes, git's own setting is left to the person."""
    lines = [
        '[filter "agentd-block"]',
        f"\tclean = /bin/sh {FOLDER}/clean",
        "\tsmudge = cat",
        "\trequired = true",
        '[filter "agentd-covered"]',
        "\tclean = git cat-file blob :0:%f",
        "\tsmudge = cat",
        "\trequired = true",
    ]
    if has_etc:
        lines += ["[include]", f"\tpath = {NOW}/config"]
    else:
        lines += ["[core]", f"\tattributesFile = {NOW}/attributes", _EXCLUDES]
    return "\n".join([*lines, ""])


def script(name: str) -> bytes:
    """`clean`, `clean.awk` or `git`, for FOLDER. They read what `write` puts in NOW."""
    return resources.files(__package__).joinpath(name).read_bytes()


def write(directory: Path, outlook: Outlook) -> None:
    """Bring `directory`, which the session sees as NOW, up to date."""
    blocks = [block for held in outlook.blocks.values() for block in held]
    # Named by label, so that the name of a block never comes to mean another.
    wanted = {f"block-{block.split()[2]}": block for block in blocks}
    for name, block in wanted.items():
        _put(directory / name, block.encode())
    for stale in directory.glob("block-*"):
        if stale.name not in wanted:
            stale.unlink()
    ignored = [*outlook.covered, *outlook.made]
    files = {
        "attributes": _attributes(outlook),
        "config": f"[core]\n{_EXCLUDES}\n" if ignored else "",
        "project": f"{outlook.project}\n",
        "guarded": "".join(f":(literal){path}\0" for path in outlook.guarded),
    }
    _put(directory / "exclude", outlook.own_ignores + b"\n" + os.fsencode(_exclude(ignored)))
    for name, text in files.items():
        _put(directory / name, os.fsencode(text))


def _attributes(outlook: Outlook) -> str:
    lines = [f"{_quoted('/' + _literal(path))} filter=agentd-block" for path in outlook.blocks]
    for path in outlook.covered:
        for pattern in (f"/{_literal(path)}", f"/{_literal(path)}/**"):
            lines.append(f"{_quoted(pattern)} filter=agentd-covered")
    return "\n".join([*lines, ""])


def _exclude(paths: Iterable[str]) -> str:
    return "".join(f"/{_literal(path)}\n" for path in paths if "\n" not in path)


def _literal(path: str) -> str:
    """A glob that matches only `path`."""
    return re.sub(r"([][*?\\ ])", r"\\\1", path)


def _quoted(text: str) -> str:
    return '"' + re.sub(r'(["\\])', r"\\\1", text).replace("\n", "\\n") + '"'


def _put(path: Path, content: bytes) -> None:
    if path.exists() and path.read_bytes() == content:
        return
    draft = path.with_name(".draft")
    draft.write_bytes(content)
    draft.chmod(0o644)
    draft.rename(path)
