"""Git in a session sees the project as the people left it.

It is told through a folder of the session's own, which we rewrite as leases come and go. Nothing
is added to the repository. `entry_points` has how git finds that folder.

    the block in AGENTS.md    a clean filter takes it out
    a file that we mount over a clean filter answers with what the index has
    a file that we made       it is ignored
    a held file's stand-in    a filter swaps it for the held content: see `held.stand_ins`
"""

import functools
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from importlib import resources
from pathlib import Path

from agentd.projects.git.settings import quoted

FOLDER = "/agent/git"
NOW = f"{FOLDER}/now"

_EXCLUDES = f"\texcludesFile = {NOW}/exclude"
_ATTRIBUTES = f"\tattributesFile = {NOW}/attributes"


@dataclass(frozen=True)
class GitView:
    """What git has to overlook. Paths are relative to `project`."""

    project: str
    blocks: Mapping[str, Sequence[str]]
    masked: Sequence[str] = ()
    made: Sequence[str] = ()
    sizes: Mapping[str, int] = field(default_factory=dict)
    """Of the leased files among those. At another size, this view is about to be replaced."""
    guarded: Sequence[str] = ()
    """Git cannot replace or remove these."""
    needs_trust: Sequence[str] = ()
    """Git checks out a stand-in for what the person has not accepted at or beneath these."""
    held: Sequence[str] = ()
    """Files that somebody holds a change to, so that a stand-in may be in their place."""
    # Git's settings name one file of each kind, so ours have to repeat the person's.
    own_ignores: str = ""
    own_attributes: str = ""


@functools.cache
def config(*, namespaces: bool) -> str:
    """For FOLDER/config. The paths in NOW/config hold only where there are mounts."""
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
    for name, smudge in (("agentd-trust", "smudge"), ("agentd-held", "release")):
        lines += [
            f'[filter "{name}"]',
            f"\tclean = /bin/sh {FOLDER}/stand-in clean %f $PPID",
            f"\tsmudge = /bin/sh {FOLDER}/stand-in {smudge} %f",
            "\trequired = true",
        ]
    if namespaces:
        lines += ["[alias]", f"\tstand-in = !/bin/sh {FOLDER}/stand-in command"]
        lines += ["[include]", f"\tpath = {NOW}/config"]
    else:
        lines += ["[core]", _ATTRIBUTES, _EXCLUDES]
    return _lines(lines)


@functools.cache
def script(name: str) -> bytes:
    """One of this package's scripts, for FOLDER. They read what `write` puts in NOW."""
    return resources.files(__package__).joinpath(name).read_bytes()


def write(directory: Path, git_view: GitView) -> None:
    """Bring `directory`, which the session sees as NOW, up to date."""
    blocks = [block for held in git_view.blocks.values() for block in held]
    # Named by label, so that the name of a block never comes to mean another.
    wanted = {f"block-{block.split()[2]}": block for block in blocks}
    ignored = [*git_view.masked, *git_view.made]
    attributes = _attributes(git_view)
    settings = [*([_EXCLUDES] if ignored else []), *([_ATTRIBUTES] if attributes else [])]
    wanted |= {
        "attributes": _lines(filter(None, [git_view.own_attributes, *attributes])),
        "exclude": _lines(filter(None, [git_view.own_ignores, *_patterns(ignored)])),
        "config": _lines(["[core]", *settings] if settings else []),
        "project": _lines([git_view.project] if ignored or git_view.guarded else []),
        "guarded": _pathspecs(git_view.guarded),
        "held": _pathspecs(git_view.held),
        "filtered": _pathspecs([*git_view.held, *git_view.needs_trust, *git_view.masked]),
        "ours": _lines(_patterns(ignored)),
        "sizes": _lines(f"{size} {path}" for path, size in git_view.sizes.items()),
    }
    # Git takes a missing file for an empty one, and in most folders all of these are empty.
    wanted = {name: text for name, text in wanted.items() if text}
    for name, text in wanted.items():
        _put(directory / name, text.encode(errors="surrogateescape"))
    for name in sorted(os.listdir(directory) - wanted.keys()):  # `sizes` goes last
        (directory / name).unlink()


def _attributes(git_view: GitView) -> list[str]:
    lines = [f"{quoted('/' + literal(path))} filter=agentd-block" for path in git_view.blocks]
    # Of two lines for one file, the later wins. Sessions that 0.1.0 started know "covered".
    filtered = {"held": git_view.held, "trust": git_view.needs_trust, "covered": git_view.masked}
    for name, paths in filtered.items():
        for path in paths:
            for pattern in (f"/{literal(path)}", f"/{literal(path)}/**"):
                lines.append(f"{quoted(pattern)} filter=agentd-{name} agentd={name}")
    return lines


def _patterns(paths: Iterable[str]) -> list[str]:
    return [f"/{literal(path)}" for path in paths if "\n" not in path]


def _pathspecs(paths: Iterable[str]) -> str:
    return "".join(f":(literal){path}\0" for path in paths)


def _lines(lines: Iterable[str]) -> str:
    return "".join(f"{line}\n" for line in lines)


def literal(path: str) -> str:
    """A glob that matches only `path`."""
    return re.sub(r"([][*?\\ ])", r"\\\1", path)


def _put(path: Path, content: bytes) -> None:
    if path.exists() and path.read_bytes() == content:
        return
    draft = path.with_name(".draft")
    draft.write_bytes(content)
    draft.chmod(0o644)
    draft.rename(path)
