"""From one session's rules and the folder as it is now, to the mounts that enforce them.

It is asked at the start, and again whenever the folder changes in a way that matters.
"""

import os
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from enum import StrEnum
from functools import cache

from agentd.projects import guards, skills, tree, trust
from agentd.projects.skills import Skills


@dataclass(frozen=True)
class Rules:
    """Stored with the session's record, so a field that is added later needs a default."""

    protect: dict[str, str] = field(default_factory=dict)
    """Each path, and why."""
    unprotect: tuple[str, ...] = ()
    hide: tuple[str, ...] = ()
    inner_projects: tuple[str, ...] = ()
    """The folders of those that are not the person's own."""
    hide_secrets: bool = False
    trust: tuple[str, ...] = ()
    dotenv_files: tuple[str, ...] = ()
    dotenv_variables: tuple[str, ...] = ()
    composed: dict[str, str] = field(default_factory=dict)
    """Files of the session's own view, with their content."""
    kept: dict[str, str] = field(default_factory=dict)
    """Files that the CLI saves, with the daemon's path of the person's copy."""
    skills: Skills | None = None
    skill_paths: tuple[str, ...] = ()
    """Where they are mounted."""
    read_only: bool = False
    held_folders: dict[str, str] = field(default_factory=dict)
    """Guarded folders, each with the daemon's path of the copy that holds the person's changes."""
    held_configs: dict[str, str] = field(default_factory=dict)
    """Git's config files, each with the session's path of the person's copy."""

    def lifts(self, path: str) -> bool:
        return any(tree.under(path.rstrip("/"), lifted.rstrip("/")) for lifted in self.unprotect)


class GuardKind(StrEnum):
    PIN = "pin"  # writable, but it cannot be renamed
    OPEN = "open"  # writable, inside a guard
    GUARD = "guard"
    HELD = "held"  # the person's writable copy of a guarded folder
    REDIRECT = "redirect"  # a link to the person's copy of a guarded file
    SEALED = "sealed"  # the project's own folder, read-only, inside a held one
    VIEW = "view"  # a folder of the session's own, which shows the real one's entries
    COPY = "copy"
    KEPT = "kept"
    SKILL = "skill"
    BLANK = "blank"


_WRITABLE = (GuardKind.PIN, GuardKind.OPEN, GuardKind.HELD)


@dataclass(frozen=True)
class GuardMount:
    path: str
    kind: GuardKind
    why: str
    content: bytes = field(default=b"", repr=False)
    version: object = None
    """When this changes, the mount is made again."""

    @property
    def is_writable(self) -> bool:
        """Whether git can replace the files at and beneath the path."""
        return self.kind in (*_WRITABLE, GuardKind.REDIRECT)

    @property
    def alters_content(self) -> bool:
        return self.kind in (GuardKind.COPY, GuardKind.KEPT, GuardKind.SKILL, GuardKind.BLANK)


@dataclass(frozen=True)
class GuardScan:
    mounts: list[GuardMount]
    """Outer before inner."""
    held_back: list[trust.Item]

    @property
    def in_copies(self) -> list[GuardMount]:
        """Those whose mount point has to be in the copy of a held folder."""
        mounts = {mount.path: mount for mount in self.mounts}
        return [mount for mount in self.mounts if _is_in_copy(mount.path, mounts)]


def hidden(root: int, rules: Rules) -> Iterator[tuple[str, str]]:
    """Each name that the session may not see, and why."""
    yield from ((path, "hidden with --hide") for path in rules.hide)
    yield from ((path, "another project") for path in rules.inner_projects)
    if rules.hide_secrets:
        yield from ((path, "secrets, hidden from readers") for path in guards.secrets_files(root))


def hidden_paths(root: int, rules: Rules) -> list[str]:
    """Where those names lead."""
    return [real for name, _ in hidden(root, rules) if (real := tree.resolve(root, name).path)]


def needing_trust(root: int, rules: Rules) -> list[trust.Item]:
    """What is hidden anyway is left out: showing it for review would give it away."""
    unseen = cache(lambda: hidden_paths(root, rules))  # a search, which most projects don't need

    def is_hidden(path: str) -> bool:
        return any(tree.under(path, real) for real in unseen())

    variables = rules.dotenv_variables
    dotenvs = (trust.dotenv(root, name, variables, is_hidden) for name in rules.dotenv_files)
    return [*trust.find(root, rules.trust, is_hidden), *filter(None, dotenvs)]


def scan(root: int, rules: Rules, is_accepted: Callable[[trust.Item], bool]) -> GuardScan:
    """Of two mounts for one path, the one that is added later here wins."""
    mounts: dict[str, GuardMount] = {}

    def follow(name: str, why: str) -> str | None:
        where = tree.resolve(root, name)
        for link in () if rules.read_only else where.links:
            if not _is_held(link, mounts):
                mounts.setdefault(link, GuardMount(link, GuardKind.GUARD, why))
        return where.path

    def add(name: str, kind: GuardKind, why: str, content: bytes = b"") -> None:
        if (path := follow(name, why)) and tree.status(root, path):
            mounts[path] = GuardMount(path, kind, why, content)

    for name in tree.possible(root, rules.protect):
        if not rules.read_only or rules.held_folders.keys() & tree.ancestors(name.rstrip("/")):
            add(name, GuardKind.GUARD, rules.protect[name])
    _add_held(root, rules, mounts)
    for name in rules.unprotect:
        if not any(tree.under(name, guarded) for guarded in mounts):
            continue
        if not rules.read_only:
            add(name, GuardKind.OPEN, "left open, by --unprotect or an agent's profile")
        else:
            add(name, GuardKind.SEALED, "the project's own")
    held_back = []
    for item in needing_trust(root, rules):
        if not (accepted := is_accepted(item)):
            held_back.append(item)
        if _is_held(item.path, mounts):
            follow(item.name, _HELD_BACK)  # the copy has the accepted bytes, or a stand-in
        elif not accepted:
            follow(item.name, _HELD_BACK)
            mounts[item.path] = GuardMount(item.path, GuardKind.BLANK, _HELD_BACK)
        elif item.name not in rules.dotenv_files and not rules.lifts(item.name):
            # A copy, so that the agent gets the very bytes that were accepted.
            kind = GuardKind.GUARD if item.is_folder else GuardKind.COPY
            add(item.name, kind, "accepted with `agentctl trust`", item.files.get(item.path, b""))
    for name, mount in _own_files(rules).items():
        if (path := follow(name, mount.why)) and not tree.is_folder(root, path):
            mounts[path] = replace(mount, path=path)
    for path in rules.skill_paths:
        add(path, GuardKind.SKILL, skills.WHY)
    for name, why in hidden(root, rules):
        add(name, GuardKind.BLANK, why)
    _add_views(root, mounts)
    _drop_unreachable(mounts)
    if not rules.read_only:
        _add_pins(mounts)
    return GuardScan(sorted(mounts.values(), key=lambda mount: mount.path.count("/")), held_back)


HELD = "changes are held until `agentctl trust` applies them"
_HELD_BACK = "held back until you accept it with `agentctl trust`"


def _add_held(root: int, rules: Rules, mounts: dict[str, GuardMount]) -> None:
    for kind, copies in (
        (GuardKind.HELD, rules.held_folders),
        (GuardKind.REDIRECT, rules.held_configs),
    ):
        for path, copy in copies.items():
            if tree.status(root, path):
                why = f"{mounts[path].why}; {HELD}" if path in mounts else HELD
                mounts[path] = GuardMount(path, kind, why, os.fsencode(copy))
    for path, mount in list(mounts.items()):
        if mount.kind is GuardKind.GUARD and _is_in_copy(path, mounts):
            if tree.is_folder(root, path):
                mounts[path] = replace(mount, kind=GuardKind.SEALED)
            else:
                del mounts[path]


def _is_in_copy(path: str, mounts: Mapping[str, GuardMount]) -> bool:
    above = (mounts[folder].kind for folder in reversed(tree.ancestors(path)) if folder in mounts)
    return next((kind for kind in above if kind is not GuardKind.PIN), None) is GuardKind.HELD


def _is_held(path: str, mounts: Mapping[str, GuardMount]) -> bool:
    return mounts[path].kind is GuardKind.HELD if path in mounts else _is_in_copy(path, mounts)


def _own_files(rules: Rules) -> Mapping[str, GuardMount]:
    kept = {
        name: GuardMount(
            name, GuardKind.KEPT, "your own copy, kept between sessions", os.fsencode(source)
        )
        for name, source in rules.kept.items()
    }
    return kept | {
        name: GuardMount(name, GuardKind.COPY, "composed for this session", content.encode())
        for name, content in rules.composed.items()
    }


def _add_views(root: int, mounts: dict[str, GuardMount]) -> None:
    """A mount needs something to stand on, and we put no placeholder file into a project."""
    for path in list(mounts):
        folders = tree.ancestors(path)
        blanked = [f for f in folders if f in mounts and mounts[f].kind is GuardKind.BLANK]
        if tree.status(root, path) or blanked or _is_in_copy(path, mounts):
            continue
        folder = next((f for f in reversed(folders) if tree.is_folder(root, f)), None)
        if folder is None or not tree.is_open(root, folder):
            del mounts[path]
            continue
        entries = ((child, tree.status(root, child)) for child, _ in tree.children(root, folder))
        version = tuple(
            (child, info.st_ino, 0 if tree.is_folder(root, child) else info.st_ctime_ns)
            for child, info in entries
            if info
        )
        mounts[folder] = GuardMount(
            folder, GuardKind.VIEW, "the session's own view", version=version
        )


def _drop_unreachable(mounts: dict[str, GuardMount]) -> None:
    blanked = {path for path, mount in mounts.items() if mount.kind is GuardKind.BLANK}
    for path in list(mounts):
        if blanked.intersection(tree.ancestors(path)):
            del mounts[path]


def _add_pins(mounts: dict[str, GuardMount]) -> None:
    """Renaming a folder would carry off the mounts inside it, and leave their paths free."""
    for path in list(mounts):
        for folder in tree.ancestors(path):
            if folder in mounts and mounts[folder].kind not in _WRITABLE:
                break
            mounts.setdefault(folder, GuardMount(folder, GuardKind.PIN, "it holds a guarded path"))
