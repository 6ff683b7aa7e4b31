"""Bringing a file together with the files that it names.

A session's home is at another place, so where a text names something that is brought, the name is
rewritten. To name a file is not to need it: a hook may list the secrets that it guards. So a script
or a skill draws only other programs along, and only a command in the settings draws data.
"""

import os
import re
import shlex
import shutil
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from pathlib import PurePath

from agentd.ctl.importing import tokens
from agentd.ctl.importing.source import Source, is_executable, is_within

_SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/etc", "/dev", "/proc", "/tmp")
_SCRIPTS = (
    ".sh",
    ".bash",
    ".zsh",
    ".py",
    ".js",
    ".mjs",
    ".cjs",
    ".ts",
    ".rb",
    ".pl",
    ".jq",
    ".awk",
)
_BESIDE = (*_SCRIPTS, ".txt")
_MAX_SCRIPT = 256 << 10
"""A longer one is a bundle, which holds what it imports."""
_PROSE = (".md", ".txt")
_INSTALLS = ("pyvenv.cfg", "node_modules")
_NAME = r"""(?:\\ |[^\s"'`$;:,|&<>(){}\[\]*\\])"""
_IMPORT = re.compile(rf"(?<!\S)@({_NAME}+)")
_RELATIVE = re.compile(rf"(?:^|[\s\"':])(\.\.?/{_NAME}+)")
_NAMES_A_SCRIPT = re.compile("|".join(map(re.escape, _BESIDE)))
_WORD = re.compile(r"[\w-]+(?:[./][\w-]+)*")


class References:
    def __init__(
        self, source: Source, part: str, folders: Sequence[str] = (), settings: Sequence[str] = ()
    ) -> None:
        """`folders` are the CLI's own. `settings` are brought elsewhere, without their secrets."""
        self._source, self._part, self._folders = source, part, folders
        self._seen = set(settings)
        places = {source.home, os.path.realpath(source.home), *source.moved.values()}
        self._tops = (*places, "~", "HOME")
        tops = "|".join(map(re.escape, sorted(places, key=len, reverse=True)))
        self._mention = re.compile(
            rf"""(?<![\w.~-])(?P<top>{tops}|~|\$HOME|\$\{{HOME\}})(?P<quote>"?)"""
            rf"""(?P<rest>(?:/{_NAME}*)+?)(?P<more>(?: {_NAME}+){{0,3}})(?!{_NAME})"""
        )

    def bring(self, path: str, place: str | None = None) -> bool:
        """Returns whether the file is part of the import."""
        source, place = self._source, place or self._source.place(path)
        if path not in self._seen and path not in source.files:
            self._seen.add(path)
            if (content := source.read(path, place)) is None:
                self._seen.remove(path)
                return False
            with suppress(UnicodeDecodeError):
                if b"\0" not in content and "/node_modules/" not in path:
                    content = self._text(content.decode(), path, place).encode()
            source.add(path, self._part, content, executable=is_executable(place))
        return True

    def rewrite(self, text: str, needed_by: str | None = None, *, programs: bool = False) -> str:
        """Also bring what `text` names: all if it is `needed_by` a setting, or just `programs`."""

        @cache
        def rewritten(top: str, quote: str, rest: str, more: str) -> str:
            start = top if top.startswith("/") else self._source.home
            words = more.split(" ")  # in quotes, a path can have spaces
            longest = (rest + " ".join(words[:count]) for count in range(len(words), 1, -1))
            name = next((each for each in longest if os.path.exists(start + each)), rest)
            place = os.path.normpath(start + name.replace("\\ ", " ").rstrip("."))
            seen_at = self._follow(place, needed_by, programs=programs)
            if seen_at == place:
                top = start
            elif seen_at and top.startswith("/"):
                top = os.path.normpath(f"{self._source.target}/{self._source.path(top)}")
            return top + quote + rest + self.rewrite(more, needed_by, programs=programs)

        if not any(top in text for top in self._tops):
            return text
        return self._mention.sub(lambda mention: rewritten(*mention.groups()), text)

    def command(self, text: str, needed_by: str, folder: str, *, runs: bool) -> str:
        """A string of the settings in `folder`. If it `runs`, its first word is a program."""
        for name in _RELATIVE.findall(text):
            if os.path.isfile(place := os.path.normpath(f"{self._source.place(folder)}/{name}")):
                self._follow(place, needed_by)
        with suppress(ValueError):
            for number, word in enumerate(shlex.split(text)):
                if word.startswith("/") and self._source.path(word) is None:
                    self._follow(word, needed_by)
                elif runs and number == 0 and _WORD.fullmatch(word) and "/" not in word:
                    self._program(word, needed_by)
        return self.rewrite(text, needed_by)

    def _program(self, name: str, needed_by: str) -> None:
        source, path = self._source, f".local/bin/{name}"
        place = shutil.which(name, path=source.place(".local/bin")) or shutil.which(name)
        if not place or path in source.files or shutil.which(name, path="/usr/bin:/bin"):
            return
        if source.in_toolchain(place) or is_within(place, "/usr"):
            return
        if source.path(place) is None or self._install_of(place) or not self.bring(path, place):
            self._lacks(place, needed_by)

    def _follow(self, place: str, needed_by: str | None, *, programs: bool = False) -> str | None:
        """Bring it if it is needed. Returns where sessions will have it, if they will."""
        source, path = self._source, self._source.path(place)
        if source.in_toolchain(place) or (not path and any(is_within(place, s) for s in _SYSTEM)):
            return place
        if path is None:
            if needed_by and os.path.exists(place):
                self._lacks(place, needed_by)
            return None
        is_own = any(is_within(path, folder) for folder in self._folders)
        is_program = place.endswith(_SCRIPTS) or is_executable(place)
        wanted = (needed_by or (programs and is_program)) and os.path.exists(place)
        if wanted and path not in source.files and path not in self._seen:
            if os.path.isdir(place) or (not is_own and self._install_of(place)):
                if not is_own:
                    self._lacks(place, needed_by or "a script")
                    return place
            elif not (is_program or is_own or place.endswith(_PROSE) or source.with_tokens):
                source.skip(path, f"{needed_by} may fail without it, but {tokens.MAY_HOLD_ONE}")
            elif not self.bring(path):
                source.leave_out(needed_by or "a script", f"it will not work without ~/{path}")
        is_there = is_own or path in source.files or path in self._seen
        return f"{source.target}/{path}" if is_there else None

    def _text(self, text: str, path: str, place: str) -> str:
        if path.endswith(".md"):
            for name in _IMPORT.findall(text.removeprefix("\ufeff")):
                self._import(name.replace("\\ ", " ").rstrip("."), path, place)
        elif text.startswith("#!") or path.endswith(_SCRIPTS):
            if len(text) <= _MAX_SCRIPT:
                self._neighbours(text, path)
                self._note_names(text, path)
        else:
            return self.rewrite(text)
        return self.rewrite(text, programs=True)

    def _note_names(self, text: str, path: str) -> None:
        source = self._source
        for top, _, rest, _ in set(self._mention.findall(text)):
            place = os.path.normpath((top if top.startswith("/") else source.home) + rest)
            named = source.path(place)
            if named and os.path.isfile(place) and not source.in_toolchain(place):
                source.named_by_scripts[named] = path

    def _import(self, name: str, path: str, place: str) -> None:
        """`@name` in a CLI's instructions. A relative one starts where a linked file really is."""
        if name.startswith(("~/", "/")):
            if os.path.isfile(named := re.sub("^~", lambda _: self._source.home, name)):
                self._follow(os.path.normpath(named), f"~/{path}")
            return
        real = os.path.normpath(f"{os.path.dirname(os.path.realpath(place))}/{name}")
        beside = os.path.normpath(f"{os.path.dirname(path)}/{name}")
        if os.path.isfile(real) and real.endswith(_PROSE) and not beside.startswith("../"):
            self.bring(beside, real)
        elif os.path.isfile(named := os.path.normpath(self._source.place(beside))):
            self._follow(named, f"~/{path}")

    def _neighbours(self, text: str, path: str) -> None:
        """The scripts and word lists that a script loads from its own folder."""
        folder, suffix = os.path.dirname(path), os.path.splitext(path)[1]
        lines = set(text.splitlines())
        naming = "\n".join(filter(_NAMES_A_SCRIPT.search, lines))
        words = {*_WORD.findall(naming), *_RELATIVE.findall(naming)}
        names = {word for word in words if word.endswith(_BESIDE)}
        names |= {name.partition("/")[2] for name in names if "/" in name}  # after $DIR/
        for line in (line for line in lines if "import" in line or "require" in line):
            names |= {word.replace(".", "/") + (suffix or ".py") for word in _WORD.findall(line)}
        for name in sorted(names):
            beside = os.path.normpath(os.path.join(folder, name))
            if not beside.startswith(("../", "/")) and os.path.isfile(self._source.place(beside)):
                self.bring(beside)

    def _install_of(self, place: str) -> str | None:
        """The virtual environment or Node package without which this program would not run."""
        for folder in (*PurePath(place).parents, *PurePath(os.path.realpath(place)).parents):
            is_in_home = self._source.path(str(folder)) not in (None, ".")
            if is_in_home and any(os.path.exists(folder / name) for name in _INSTALLS):
                return str(folder)
        return None

    def _lacks(self, place: str, needed_by: str) -> None:
        shown = shlex.quote(self._install_of(place) or place)
        remedy = f"`--read {shown}` shows it in a session, `person set --toolchain` in all"
        self._source.leave_out(place, f"{needed_by} will not work without it; {remedy}")
