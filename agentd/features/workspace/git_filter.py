"""Giving each session's git its instructions, and keeping them true while leases come and go."""

import os
import shutil
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from agentd.confine.plan import Access, Bind, File, Link
from agentd.features.workspace.checkout import Checkout
from agentd.kernel.beneath import FOLDER, closing, read_file
from agentd.kernel.folders import converge, remove_tree
from agentd.projects import git
from agentd.projects.git import layout
from agentd.projects.leases import Journal, blocks
from agentd.projects.leases.journal import Entry
from agentd.projects.registry import Projects
from agentd.protocol import wire
from agentd.sessions.registry import Sessions
from agentd.sessions.session import Session
from agentd.sessions.start import Start
from agentd.settings import Config

_WHY = "keeps what agentd adds out of git's sight"
_SYSTEM_PATH = "/usr/local/bin:/usr/bin:/bin"


@dataclass(frozen=True)
class _Note:
    target: str
    own_ignores: str
    guarded: tuple[str, ...] = ()
    covered: tuple[str, ...] = ()


class GitFilter:
    def __init__(self, config: Config, journal: Journal, projects: Projects, sessions: Sessions):
        self._folders = converge(config.settings.runtime_dir / "git", config.parent_dir_mode)
        self._journal = journal
        self._projects = projects
        self._sessions = sessions

    def introduce(self, start: Start, guarded: Iterable[str], covered: Iterable[str]) -> None:
        """In a folder with no repository too: the session may make one."""
        assert start.workplace
        folder, target = start.workplace.folder, start.workplace.target
        found = layout.find(folder, start.resources)
        linked = found and found.git_dir != found.common.path
        git_dir = found.git_dir if found and linked else f"{target}/.git"
        system = os.fsencode(git.system_config(git_dir))
        files = {name: git.script(name) for name in ("clean", "clean.awk")}
        files["config"] = git.config(has_etc=start.namespaces).encode()
        if start.namespaces:
            attributes = Link("/etc/gitattributes", f"{git.NOW}/attributes", _WHY)
            start.steps += [File("/etc/gitconfig", system, _WHY), attributes]
        else:
            files["system"] = system
            start.environment["GIT_CONFIG_SYSTEM"] = f"{git.FOLDER}/system"
        start.steps += [File(f"{git.FOLDER}/{name}", data, _WHY) for name, data in files.items()]
        guarded = tuple(guarded)
        if guarded and found and shutil.which("git", path=_SYSTEM_PATH) == "/usr/bin/git":
            why = "explains a guard that git runs into"
            start.steps.append(File(f"{git.FOLDER}/bin/git", git.script("git"), why, 0o755))
            start.path.append(f"{git.FOLDER}/bin")
        if start.session:
            note = _Note(target, _own_ignores(start.home), guarded, tuple(covered))
            start.session.record.notes["git"] = wire.encode(note)
            directory = converge(self._folders / start.session.id, 0o755)
            leased = self._leased(Checkout.of(start.workplace).key, folder.descriptor)
            self._write(start.session, note, leased)
            start.steps.append(Bind(git.NOW, start.open(directory), Access.READ, _WHY))

    def cover(self, session: Session, root: int, paths: Iterable[str]) -> None:
        """Before a cover goes on, so that there is no moment in which git could stage it."""
        notes = session.record.notes
        note = wire.decode(_Note, notes["git"])
        note = replace(note, covered=tuple(dict.fromkeys((*note.covered, *paths))))
        notes["git"] = wire.encode(note)
        self._write(session, note, self._leased(notes["place"], root))

    def refresh(self, place: Checkout, coming: Entry | None = None) -> None:
        with ExitStack() as opened:
            root = place.open(self._projects, opened).descriptor
            leased = self._leased(place.key, root, coming)
        for session in self._sessions.live.values():
            notes = session.record.notes
            if notes.get("place") == place.key and "git" in notes and session.pidfd is not None:
                self._write(session, wire.decode(_Note, notes["git"]), leased)

    def forget(self, session: Session) -> None:
        folder = self._folders / session.id
        try:
            folder.rmdir()  # it is mostly empty
        except OSError:
            remove_tree(folder)

    def _leased(self, key: str, root: int, coming: Entry | None = None) -> git.GitView:
        entries = {entry.path: entry for entry in self._journal.entries(key) if not entry.is_folder}
        entries |= {coming.path: coming} if coming else {}
        made = [path for path, entry in entries.items() if blocks.is_all_ours(root, entry)]
        return git.GitView("", {path: entry.blocks for path, entry in entries.items()}, made=made)

    def _write(self, session: Session, note: _Note, leased: git.GitView) -> None:
        git_view = replace(
            leased,
            project=note.target,
            covered=note.covered,
            guarded=note.guarded,
            own_ignores=note.own_ignores,
        )
        git.write(self._folders / session.id, git_view)


def _own_ignores(home: Path) -> str:
    with suppress(OSError), closing(os.open(home, FOLDER)) as folder:
        return os.fsdecode(read_file(folder, ".config/git/ignore", 1 << 16))
    return ""
