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
from agentd.sessions.records import Note
from agentd.sessions.registry import Sessions
from agentd.sessions.session import Session
from agentd.sessions.start import SandboxSpec, StartContext, Workspace
from agentd.settings import Config

_WHY = "keeps what agentd adds out of git's sight"
_SYSTEM_PATH = "/usr/local/bin:/usr/bin:/bin"


@dataclass(frozen=True)
class HeldPaths:
    """What git must know of the held folders. See `GitView`."""

    needs_trust: tuple[str, ...] = ()
    held: tuple[str, ...] = ()
    ignored: tuple[str, ...] = ()


@dataclass(frozen=True)
class _Note:
    target: str
    own_ignores: str
    guarded: tuple[str, ...] = ()
    covered: tuple[str, ...] = ()
    held: HeldPaths = HeldPaths()


_NOTE = Note("git", _Note)


class GitFilter:
    def __init__(self, config: Config, journal: Journal, projects: Projects, sessions: Sessions):
        self._folders = converge(config.settings.runtime_dir / "git", config.parent_dir_mode)
        self._journal = journal
        self._projects = projects
        self._sessions = sessions

    def introduce(
        self,
        ctx: StartContext,
        ws: Workspace,
        spec: SandboxSpec,
        guarded: Iterable[str],
        covered: Iterable[str],
    ) -> None:
        """In a folder with no repository too: the session may make one."""
        folder, target = ws.folder, ws.target
        found = layout.find(folder, spec.resources)
        linked = found and found.git_dir != found.common.path
        git_dir = found.git_dir if found and linked else f"{target}/.git"
        system = os.fsencode(git.system_config(git_dir))
        files = {name: git.script(name) for name in ("clean", "clean.awk")}
        files["config"] = git.config(has_etc=ctx.namespaces).encode()
        if ctx.namespaces:
            attributes = Link("/etc/gitattributes", f"{git.NOW}/attributes", _WHY)
            spec.steps += [File("/etc/gitconfig", system, _WHY), attributes]
        else:
            files["system"] = system
            spec.environment["GIT_CONFIG_SYSTEM"] = f"{git.FOLDER}/system"
        spec.steps += [File(f"{git.FOLDER}/{name}", data, _WHY) for name, data in files.items()]
        guarded = tuple(guarded)
        may_meet_guards = found and ctx.namespaces and not ctx.read_only
        if may_meet_guards and shutil.which("git", path=_SYSTEM_PATH) == "/usr/bin/git":
            why = "explains a guard that git runs into"
            spec.steps.append(File(f"{git.FOLDER}/bin/git", git.script("git"), why, 0o755))
            spec.path.append(f"{git.FOLDER}/bin")
        if ctx.live:
            note = _Note(target, _own_ignores(ws.home), guarded, tuple(covered))
            _NOTE.set(ctx.live.session.record, note)
            directory = converge(self._folders / ctx.live.session.id, 0o755)
            leased = self._leased(Checkout.of(ws).key, folder.descriptor)
            self._write(ctx.live.session, note, leased)
            spec.steps.append(Bind(git.NOW, spec.open(directory), Access.READ, _WHY))

    def cover(self, session: Session, root: int, paths: Iterable[str]) -> None:
        """Before a cover goes on, so that there is no moment in which git could stage it."""
        note, place = _NOTE.get(session.record), Checkout.used_by(session.record)
        assert note and place
        note = replace(note, covered=tuple(dict.fromkeys((*note.covered, *paths))))
        _NOTE.set(session.record, note)
        self._write(session, note, self._leased(place.key, root))

    def hold(self, session: Session, paths: HeldPaths) -> None:
        note, place = _NOTE.get(session.record), Checkout.used_by(session.record)
        if note and place and note.held != paths:
            _NOTE.set(session.record, note := replace(note, held=paths))
            with ExitStack() as opened:
                root = place.open(self._projects, opened).descriptor
                self._write(session, note, self._leased(place.key, root))

    def refresh(self, place: Checkout, coming: Entry | None = None) -> None:
        with ExitStack() as opened:
            root = place.open(self._projects, opened).descriptor
            leased = self._leased(place.key, root, coming)
        for session in self._sessions.live.values():
            is_there = Checkout.used_by(session.record) == place and session.pidfd is not None
            if is_there and (note := _NOTE.get(session.record)):
                self._write(session, note, leased)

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
            made=[*leased.made, *note.held.ignored],
            needs_trust=note.held.needs_trust,
            held=note.held.held,
            own_ignores=note.own_ignores,
        )
        git.write(self._folders / session.id, git_view)


def _own_ignores(home: Path) -> str:
    with suppress(OSError), closing(os.open(home, FOLDER)) as folder:
        return os.fsdecode(read_file(folder, ".config/git/ignore", 1 << 16))
    return ""
