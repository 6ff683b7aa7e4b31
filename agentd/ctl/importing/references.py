"""Bringing a file together with the files that it names.

A session's home is at another place, so where a text names something that is brought, the name is
rewritten. To name a file is not to need it: a hook may list the secrets that it guards. So a script
or a skill draws along only other programs and what it loads from its own folder.
"""

import os
import re
import shlex
import shutil
from collections.abc import Sequence
from contextlib import suppress
from functools import cache, cached_property
from pathlib import PurePath

from agentd.ctl.importing import scripts, tokens
from agentd.ctl.importing.source import Source, is_executable, is_within

_SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/etc", "/dev", "/proc", "/tmp")
_BIN = ".local/bin"
_SYSTEM_PATH = "/usr/local/bin:/usr/bin:/bin"
_PROGRAMS = ("/usr", "/bin", "/sbin")
_OF_THE_SHELL = {
    *("if", "for", "while", "until", "case", "cd", "command", "eval", "exec", "exit", "export"),
    *("read", "set", "source", "trap", "type", "unset", "umask"),
}
_MAX_SCRIPT = 256 << 10
"""A longer one is a bundle, which holds what it imports."""
_PROSE = (".md", ".txt")
_INSTALLS = ("pyvenv.cfg", "node_modules")
_NAME = r"""(?:\\ |[^\s"'`$;:,|&<>(){}\[\]*\\])"""
_IMPORT = re.compile(rf"(?<!\S)@({_NAME}+)")
_RELATIVE = re.compile(rf"(?:^|[\s\"':])(\.\.?/{_NAME}+)")
_PROGRAM = re.compile(r"\w[\w.+-]*")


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
        """A string of the settings in `folder`. If it `runs`, it is a command line."""
        for name in _RELATIVE.findall(text):
            if os.path.isfile(place := os.path.normpath(f"{self._source.place(folder)}/{name}")):
                self._follow(place, needed_by)
        with suppress(ValueError):
            for number, word in enumerate(shlex.split(text)):
                if word.startswith("/") and self._source.path(word) is None:
                    self._follow(word, needed_by)
                elif runs and number == 0 and _PROGRAM.fullmatch(word):
                    self._first_word(word, needed_by)
        if runs:
            self._programs(text, needed_by)
        return self.rewrite(text, needed_by)

    @cached_property
    def _on_path(self) -> dict[str, str]:
        """The person's programs, by name. ~/bin is on PATH only in some of their shells."""
        found: dict[str, str] = {}
        for folder in (self._source.place(_BIN), *os.get_exec_path(), self._source.place("bin")):
            if folder.startswith("/") and not any(is_within(folder, top) for top in _PROGRAMS):
                with suppress(OSError):
                    for name in os.listdir(folder):
                        if name not in found and is_executable(f"{folder}/{name}"):
                            found[name] = f"{folder}/{name}"
        return found

    def _first_word(self, name: str, needed_by: str) -> None:
        """Only of this word is it certain that it is a program, so that it can be missed."""
        places = ":".join([_SYSTEM_PATH, *(f"{top}/bin" for top in self._source.toolchains)])
        if not (name in self._on_path or name in _OF_THE_SHELL or shutil.which(name, path=places)):
            why = f"it runs {name}, which sessions will lack, as it is not on your PATH"
            self._source.leave_out(needed_by, why, unless=(f"{_BIN}/{name}",))

    def _programs(self, text: str, needed_by: str) -> None:
        source = self._source
        for name in sorted(scripts.bare_words(text) - {self._part}):
            path, place = f"{_BIN}/{name}", self._on_path.get(name)
            if not place:
                source.not_found.add(path)
                continue
            if path in source.files or source.in_toolchain(place):
                continue
            if other := shutil.which(name, path=_SYSTEM_PATH):
                if place == source.place(path):  # a copy would hide it from the whole session
                    why = f"{needed_by} will run {other} instead; `home import --add` brings it"
                    source.leave_out(f"~/{path}", why, unless=(path,))
            elif not source.path(place) or self._install_of(place) or not self.bring(path, place):
                self._lacks(place, needed_by, unless=(path,))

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
        is_program = place.endswith(scripts.SUFFIXES) or is_executable(place)
        wanted = (needed_by or (programs and is_program)) and os.path.exists(place)
        if wanted and path not in source.files and path not in self._seen:
            if os.path.isdir(place) or (not is_own and self._install_of(place)):
                if not is_own:
                    self._lacks(place, needed_by or "a script")
                    return place
            elif not (is_program or is_own or source.with_tokens or _is_judged_by_name(place)):
                source.skip(path, f"{needed_by} may fail without it, but {tokens.MAY_HOLD_ONE}")
            elif not self.bring(path):
                why = f"it will not work without ~/{path}"
                source.leave_out(needed_by or "a script", why, unless=(path,))
        is_there = is_own or path in source.files or path in self._seen or path in source.withheld
        return f"{source.target}/{path}" if is_there else None

    def _text(self, text: str, path: str, place: str) -> str:
        if path.endswith(".md"):
            for name in _IMPORT.findall(text.removeprefix("\ufeff")):
                self._import(name.replace("\\ ", " ").rstrip("."), path, place)
        elif text.startswith("#!") or path.endswith(scripts.SUFFIXES):
            if len(text) <= _MAX_SCRIPT:
                self._neighbours(text, path, place)
                self._programs(text, f"~/{path}")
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

    def _neighbours(self, text: str, path: str, place: str) -> None:
        """What a script loads from its own folder, or from that of the file that it links to."""
        source = self._source
        folders = [os.path.dirname(each) for each in (place, os.path.realpath(place))]
        for name in sorted(scripts.names_beside(text, os.path.splitext(path)[1])):
            places = (os.path.normpath(f"{folder}/{name}") for folder in folders)
            found = next(filter(os.path.exists, places), None)
            beside = os.path.normpath(os.path.join(os.path.dirname(path), name))
            if not found or is_within(place, found) or name == "." or beside in source.files:
                continue
            if is_within(beside, ".."):
                self._lacks(found, f"~/{path}")
            elif os.path.isdir(found):
                source.named_by_scripts[source.path(found) or beside] = path
            elif found.endswith((*scripts.SUFFIXES, ".txt")) or is_executable(found):
                self.bring(beside, found)
            elif source.path(folders[0]) == ".":  # all of the home lies beside this script
                source.named_by_scripts[beside] = path
            else:
                self._data(beside, found, path)

    def _data(self, path: str, place: str, script: str) -> None:
        source = self._source
        if path in self._seen or (content := source.read(path, place)) is None:
            return
        if not source.with_tokens and tokens.in_data(content.decode(errors="replace")):
            source.skip(path, f"~/{script} may fail without it, but {tokens.MAY_HOLD_ONE}")
        else:
            self.bring(path, place)

    def _install_of(self, place: str) -> str | None:
        """The virtual environment or Node package without which this program would not run."""
        for folder in (*PurePath(place).parents, *PurePath(os.path.realpath(place)).parents):
            is_in_home = self._source.path(str(folder)) not in (None, ".")
            if is_in_home and any(os.path.exists(folder / name) for name in _INSTALLS):
                return str(folder)
        return None

    def _lacks(self, place: str, needed_by: str, unless: tuple[str, ...] = ()) -> None:
        shown = shlex.quote(self._install_of(place) or place)
        remedy = f"`--read {shown}` shows it in a session, `person set --toolchain` in all"
        self._source.leave_out(place, f"{needed_by} will not work without it; {remedy}", unless)


def _is_judged_by_name(place: str) -> bool:
    """Prose comes and a key never does, so `--tokens` makes no difference to either."""
    return place.endswith(_PROSE) or tokens.is_private_key(b"", place)
