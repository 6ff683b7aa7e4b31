"""From one session's rules and the folder as it is now, to the mounts that enforce them.

It is asked at the start, and again whenever the folder changes in a way that matters.
"""

import os
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from enum import StrEnum

from agentd.projects import guards, skills, tree, trust
from agentd.projects.skills import Skills


@dataclass(frozen=True)
class Rules:
    """Stored with the session's record, so a field that is added later needs a default."""

    protect: dict[str, str] = field(default_factory=dict)
    """Each path, and why."""
    unprotect: tuple[str, ...] = ()
    hide: tuple[str, ...] = ()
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
    how: GuardKind
    why: str
    content: bytes = field(default=b"", repr=False)
    version: object = None
    """When this changes, the cover is put on anew."""

    @property
    def is_writable(self) -> bool:
        """Whether git can replace the files at and beneath the path."""
        return self.how in (*_WRITABLE, GuardKind.REDIRECT)

    @property
    def alters_content(self) -> bool:
        return self.how in (GuardKind.COPY, GuardKind.KEPT, GuardKind.SKILL, GuardKind.BLANK)


@dataclass(frozen=True)
class GuardScan:
    covers: list[GuardMount]
    """Outer before inner."""
    held_back: list[trust.Item]

    @property
    def in_copies(self) -> list[GuardMount]:
        """Those whose mount point has to be in the copy of a held folder."""
        covers = {cover.path: cover for cover in self.covers}
        return [cover for cover in self.covers if _is_in_copy(cover.path, covers)]


def hidden(root: int, rules: Rules) -> Iterator[tuple[str, str]]:
    """Each name that the session may not see, and why."""
    yield from ((path, "hidden with --hide") for path in rules.hide)
    if rules.hide_secrets:
        yield from ((path, "secrets, hidden from readers") for path in guards.secrets_files(root))


def needing_trust(root: int, rules: Rules) -> list[trust.Item]:
    """What is hidden anyway is left out: showing it for review would give it away."""
    items = trust.survey(root, rules.trust)
    for name in rules.dotenv_files:
        items += filter(None, [trust.dotenv(root, name, rules.dotenv_variables)])
    if not items:
        return []
    unseen = [real for name, _ in hidden(root, rules) if (real := tree.resolve(root, name).path)]

    def is_unseen(path: str) -> bool:
        return any(tree.under(path, real) for real in unseen)

    return [
        replace(
            item, files={path: data for path, data in item.files.items() if not is_unseen(path)}
        )
        for item in items
        if not is_unseen(item.path)
    ]


def survey(root: int, rules: Rules, is_accepted: Callable[[trust.Item], bool]) -> GuardScan:
    """Of two covers for one path, the one that is laid later here wins."""
    covers: dict[str, GuardMount] = {}

    def follow(name: str, why: str) -> str | None:
        where = tree.resolve(root, name)
        for link in () if rules.read_only else where.links:
            if not _is_held(link, covers):
                covers.setdefault(link, GuardMount(link, GuardKind.GUARD, why))
        return where.path

    def lay(name: str, how: GuardKind, why: str, content: bytes = b"") -> None:
        if (path := follow(name, why)) and tree.status(root, path):
            covers[path] = GuardMount(path, how, why, content)

    for name in tree.possible(root, rules.protect):
        if not rules.read_only or rules.held_folders.keys() & tree.ancestors(name.rstrip("/")):
            lay(name, GuardKind.GUARD, rules.protect[name])
    _add_held(root, rules, covers)
    for name in rules.unprotect:
        if not any(tree.under(name, guarded) for guarded in covers):
            continue
        if not rules.read_only:
            lay(name, GuardKind.OPEN, "left open, by --unprotect or an agent's profile")
        else:
            lay(name, GuardKind.SEALED, "the project's own")
    held_back = []
    for item in needing_trust(root, rules):
        if not (accepted := is_accepted(item)):
            held_back.append(item)
        if _is_held(item.path, covers):
            follow(item.name, _HELD_BACK)  # the copy has the accepted bytes, or a stand-in
        elif not accepted:
            follow(item.name, _HELD_BACK)
            covers[item.path] = GuardMount(item.path, GuardKind.BLANK, _HELD_BACK)
        elif item.name not in rules.dotenv_files and not rules.lifts(item.name):
            # A copy, so that the agent gets the very bytes that were accepted.
            how = GuardKind.GUARD if item.is_folder else GuardKind.COPY
            lay(item.name, how, "accepted with `agentctl trust`", item.files.get(item.path, b""))
    for name, cover in _own_files(rules).items():
        if (path := follow(name, cover.why)) and not tree.is_folder(root, path):
            covers[path] = replace(cover, path=path)
    for path in rules.skill_paths:
        lay(path, GuardKind.SKILL, skills.WHY)
    for name, why in hidden(root, rules):
        lay(name, GuardKind.BLANK, why)
    _add_views(root, covers)
    _drop_unreachable(covers)
    if not rules.read_only:
        _add_pins(covers)
    return GuardScan(sorted(covers.values(), key=lambda cover: cover.path.count("/")), held_back)


HELD = "changes are held until `agentctl trust` applies them"
_HELD_BACK = "held back until you accept it with `agentctl trust`"


def _add_held(root: int, rules: Rules, covers: dict[str, GuardMount]) -> None:
    for kind, copies in (
        (GuardKind.HELD, rules.held_folders),
        (GuardKind.REDIRECT, rules.held_configs),
    ):
        for path, copy in copies.items():
            if tree.status(root, path):
                why = f"{covers[path].why}; {HELD}" if path in covers else HELD
                covers[path] = GuardMount(path, kind, why, os.fsencode(copy))
    for path, cover in list(covers.items()):
        if cover.how is GuardKind.GUARD and _is_in_copy(path, covers):
            if tree.is_folder(root, path):
                covers[path] = replace(cover, how=GuardKind.SEALED)
            else:
                del covers[path]


def _is_in_copy(path: str, covers: Mapping[str, GuardMount]) -> bool:
    above = (covers[folder].how for folder in reversed(tree.ancestors(path)) if folder in covers)
    return next((how for how in above if how is not GuardKind.PIN), None) is GuardKind.HELD


def _is_held(path: str, covers: Mapping[str, GuardMount]) -> bool:
    return covers[path].how is GuardKind.HELD if path in covers else _is_in_copy(path, covers)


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


def _add_views(root: int, covers: dict[str, GuardMount]) -> None:
    """A mount needs something to stand on, and we put no placeholder file into a project."""
    for path in list(covers):
        folders = tree.ancestors(path)
        blanked = [f for f in folders if f in covers and covers[f].how is GuardKind.BLANK]
        if tree.status(root, path) or blanked or _is_in_copy(path, covers):
            continue
        folder = next((f for f in reversed(folders) if tree.is_folder(root, f)), None)
        if folder is None or not tree.is_open(root, folder):
            del covers[path]
            continue
        entries = ((child, tree.status(root, child)) for child, _ in tree.children(root, folder))
        version = tuple(
            (child, info.st_ino, 0 if tree.is_folder(root, child) else info.st_ctime_ns)
            for child, info in entries
            if info
        )
        covers[folder] = GuardMount(
            folder, GuardKind.VIEW, "the session's own view", version=version
        )


def _drop_unreachable(covers: dict[str, GuardMount]) -> None:
    blanked = {path for path, cover in covers.items() if cover.how is GuardKind.BLANK}
    for path in list(covers):
        if blanked.intersection(tree.ancestors(path)):
            del covers[path]


def _add_pins(covers: dict[str, GuardMount]) -> None:
    """Renaming a folder would carry off the covers inside it, and leave their paths free."""
    for path in list(covers):
        for folder in tree.ancestors(path):
            if folder in covers and covers[folder].how not in _WRITABLE:
                break
            covers.setdefault(folder, GuardMount(folder, GuardKind.PIN, "it holds a guarded path"))
