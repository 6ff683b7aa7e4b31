"""Which of the host's git settings a session gets.

Keys are allowed by name, because a token can be anywhere: in `http.extraHeader`, in `lfs.url`, or
in the key itself, as with `url.*.insteadOf`. Keys that name a file or an interactive program of the
host are left out too, since git fails when that is missing.
"""

import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

LIST = ("config", "--list", "-z", "--show-scope", "--show-origin")
"""The arguments for git whose output `parse` reads."""

# By section. `*` after a dot is any subsection, and alone it is any key that has no subsection.
_ALLOWED = {
    **dict.fromkeys(("advice", "alias", "am", "apply", "checkout", "clean", "color"), "*"),
    **dict.fromkeys(("color.*", "column", "feature", "gc", "grep", "i18n", "index"), "*"),
    **dict.fromkeys(("notes", "notes.*", "pack", "pretty", "pull", "rebase", "rerere"), "*"),
    **dict.fromkeys(("stash", "status", "versionsort", "worktree"), "*"),
    "blame": "blankBoundary coloring date markIgnoredLines markUnblamableLines showEmail showRoot",
    "branch": "autoSetupMerge autoSetupRebase sort",
    "commit": "cleanup status verbose",
    "core": (
        "abbrev autocrlf bigFileThreshold checkStat commentChar commentString compression eol "
        "fileMode ignoreCase looseCompression preloadIndex quotePath safecrlf sharedRepository "
        "symlinks trustctime whitespace"
    ),
    "diff": (
        "algorithm colorMoved colorMovedWS context ignoreSubmodules indentHeuristic "
        "interHunkContext mnemonicPrefix noPrefix relative renameLimit renames submodule "
        "wordRegex wsErrorHighlight"
    ),
    "diff.*": "algorithm binary cachetextconv textconv wordRegex xfuncname",
    "fetch": "all fsckObjects parallel prune pruneTags recurseSubmodules writeCommitGraph",
    "filter.*": "clean process required smudge",
    "format": "coverLetter numbered pretty signOff subjectPrefix",
    "help": "autoCorrect",
    "init": "defaultBranch defaultObjectFormat defaultRefFormat",
    "lfs": (
        "allowIncompletePush concurrentTransfers fetchExclude fetchInclude locksVerify "
        "skipDownloadErrors"
    ),
    "log": "abbrevCommit date decorate diffMerges follow mailmap showRoot",
    "merge": (
        "autoStash conflictStyle default directoryRenames ff log renameLimit renames renormalize "
        "stat"
    ),
    "merge.*": "driver name recursive",
    "protocol": "allow version",
    "protocol.*": "allow",
    "push": "autoSetupRemote default followTags recurseSubmodules useForceIfIncludes",
    "remote": "pushDefault",
    "submodule": "fetchJobs recurse",
    "tag": "sort",
    "transfer": "fsckObjects",
}
_FALSE = ("false", "no", "off", "0", "")


@dataclass(frozen=True)
class Setting:
    section: str
    subsection: str | None
    name: str
    """In lower case, as is the section."""
    value: str | None
    """None for a key that stands alone, which means true."""

    @property
    def key(self) -> str:
        """With `*` for the subsection, which may hold a token."""
        return f"{self.section}.{'' if self.subsection is None else '*.'}{self.name}"

    @property
    def is_allowed(self) -> bool:
        names = _ALLOWED.get(self.key.rpartition(".")[0], "")
        return names == "*" or self.name in names.lower().split()


@dataclass(frozen=True)
class HostSettings:
    """The system's and one user's, in the order in which git reads them."""

    settings: tuple[Setting, ...] = ()
    ignore: str = ""
    attributes: str = ""
    unreadable: bool = False

    def allowed(self) -> list[Setting]:
        return [setting for setting in self.settings if setting.is_allowed]

    def left_out(self) -> list[str]:
        return sorted({setting.key for setting in self.settings if not setting.is_allowed})

    def value(self, key: str) -> str | None:
        values = [each.value for each in self.settings if each.key == key.lower()]
        return ("true" if values[-1] is None else values[-1]) if values else None

    def is_on(self, key: str) -> bool:
        return (self.value(key) or "").lower() not in _FALSE


def allowed_keys() -> list[str]:
    """As globs, in lower case."""
    return [f"{part}.{name}" for part, names in _ALLOWED.items() for name in names.lower().split()]


def parse(listing: bytes) -> Iterator[tuple[str, Setting]]:
    """The system's and the user's settings, each with the file that it is in."""
    fields = iter(os.fsdecode(listing).split("\0"))
    for scope, origin, entry in zip(fields, fields, fields, strict=False):
        if scope in ("system", "global"):
            key, has_value, value = entry.partition("\n")
            section, _, rest = key.partition(".")
            subsection, has_subsection, name = rest.rpartition(".")
            setting = Setting(
                section, subsection if has_subsection else None, name, value if has_value else None
            )
            yield origin.removeprefix("file:"), setting


def render(settings: Iterable[Setting]) -> str:
    """As a config file."""
    lines = []
    for each in settings:
        subsection = "" if each.subsection is None else f" {quoted(each.subsection)}"
        value = "" if each.value is None else f" = {quoted(each.value)}"
        lines.append(f"[{each.section}{subsection}]\n\t{each.name}{value}\n")
    return "".join(lines)


def quoted(text: str) -> str:
    return '"' + re.sub(r'(["\\])', r"\\\1", text).replace("\n", "\\n") + '"'
