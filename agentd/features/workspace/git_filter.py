"""Giving each session's git its instructions, and keeping them true while leases come and go."""

import os
from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import dataclass, replace

from agentd.confine.plan import Access, Bind, File, Link
from agentd.features.workspace.checkout import Checkout
from agentd.features.workspace.git_settings import GitSettings
from agentd.kernel.folders import converge, remove_tree
from agentd.projects import git, tree
from agentd.projects.git import entry_points, layout
from agentd.projects.git.settings import Setting, render
from agentd.projects.leases import Journal, blocks
from agentd.projects.leases.journal import JournalEntry
from agentd.projects.registry import Projects
from agentd.sessions.records import Note
from agentd.sessions.registry import Sessions
from agentd.sessions.session import Session
from agentd.sessions.start import SandboxSpec, StartContext, Workspace
from agentd.settings import Config

_WHY = "git's settings, which keep what agentd adds out of commits"
_SCRIPTS = ("clean", "clean.awk", "if-masked", "lfs-pointer")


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
    covered: tuple[str, ...] = ()  # the masked paths, by their name in stored records
    held: HeldPaths = HeldPaths()
    own_attributes: str = ""


_NOTE = Note("git", _Note)


class GitFilter:
    def __init__(
        self,
        config: Config,
        settings: GitSettings,
        journal: Journal,
        projects: Projects,
        sessions: Sessions,
    ) -> None:
        self._folders = converge(config.settings.runtime_dir / "git", config.parent_dir_mode)
        self._settings = settings
        self._journal = journal
        self._projects = projects
        self._sessions = sessions

    async def configure(
        self, ctx: StartContext, ws: Workspace, spec: SandboxSpec, more: Iterable[Setting]
    ) -> None:
        """In a folder with no repository too: the session may make one."""
        host = await self._settings.for_session(ctx, ws, spec)
        found = layout.find(ws.folder, spec.resources)
        linked = found and found.git_dir != found.common.path
        git_dir = found.git_dir if found and linked else f"{ws.target}/.git"
        hides = bool(ctx.request.hide or self._projects.settings.of(ws.project.id).hide)
        if hides and found and not ctx.read_only and layout.defines_filter(found):
            spec.notices.append(
                "the repository's own git filter outranks agentd's, so git can commit a hidden file"
                " that has it as a blank; `git update-index --skip-worktree FILE` prevents that"
            )
        texts = entry_points.files(host, git_dir, read_only=ctx.read_only, hides=hides)
        texts["settings"] += render(more)
        texts["config"] = git.config(namespaces=ctx.namespaces)
        files = {name: os.fsencode(text) for name, text in texts.items()}
        files |= {name: git.script(name) for name in _SCRIPTS}
        spec.steps += [File(f"{git.FOLDER}/{name}", data, _WHY) for name, data in files.items()]
        spec.environment["GIT_CONFIG_SYSTEM"] = entry_points.SYSTEM
        if ctx.namespaces:
            spec.steps += [
                Link("/etc/gitconfig", entry_points.SETTINGS, _WHY),
                # This one holds even if the person sets core.attributesFile in the session.
                Link("/etc/gitattributes", f"{git.NOW}/attributes", _WHY),
            ]
        if found and ctx.namespaces and not ctx.read_only:
            why = "explains a guard that git runs into"
            spec.steps.append(File(f"{git.FOLDER}/bin/git", git.script("git"), why, 0o755))
            spec.path.insert(0, f"{git.FOLDER}/bin")  # before a toolchain's git
        if ctx.live:
            note = _Note(ws.target, host.ignore, own_attributes=host.attributes)
            _NOTE.set(ctx.live.session.record, note)
            directory = converge(self._folders / ctx.live.session.id, 0o755)
            spec.steps.append(Bind(git.NOW, spec.open(directory), Access.READ, _WHY))

    def introduce(
        self, ctx: StartContext, ws: Workspace, guarded: Iterable[str], masked: Iterable[str]
    ) -> None:
        """Tell a configured session's git what it cannot replace, and what it must not stage."""
        if ctx.live:
            note = _NOTE.get(ctx.live.session.record)
            assert note
            note = replace(note, guarded=tuple(guarded), covered=tuple(masked))
            _NOTE.set(ctx.live.session.record, note)
            leased = self._leased(Checkout.of(ws).key, ws.folder.descriptor)
            self._write(ctx.live.session, note, leased)

    def mask(self, session: Session, root: int, paths: Iterable[str]) -> None:
        """Call it before mounting over these, or git could stage what the mount shows."""
        note, checkout = _NOTE.get(session.record), Checkout.used_by(session.record)
        assert note and checkout
        note = replace(note, covered=tuple(dict.fromkeys((*note.covered, *paths))))
        _NOTE.set(session.record, note)
        self._write(session, note, self._leased(checkout.key, root))

    def hold(self, session: Session, paths: HeldPaths) -> None:
        note, checkout = _NOTE.get(session.record), Checkout.used_by(session.record)
        if note and checkout and note.held != paths:
            _NOTE.set(session.record, note := replace(note, held=paths))
            with ExitStack() as opened:
                root = checkout.open(self._projects, opened).descriptor
                self._write(session, note, self._leased(checkout.key, root))

    def refresh(self, checkout: Checkout, coming: JournalEntry | None = None) -> None:
        with ExitStack() as opened:
            root = checkout.open(self._projects, opened).descriptor
            leased = self._leased(checkout.key, root, coming)
        for session in self._sessions.live.values():
            is_there = Checkout.used_by(session.record) == checkout and session.pidfd is not None
            if is_there and (note := _NOTE.get(session.record)):
                self._write(session, note, leased)

    def forget(self, session: Session) -> None:
        folder = self._folders / session.id
        try:
            folder.rmdir()  # it is mostly empty
        except OSError:
            remove_tree(folder)

    def _leased(self, key: str, root: int, coming: JournalEntry | None = None) -> git.GitView:
        entries = {entry.path: entry for entry in self._journal.entries(key) if not entry.is_folder}
        entries |= {coming.path: coming} if coming else {}
        found = {path: tree.status(root, path) for path in entries}
        made = [path for path, entry in entries.items() if blocks.is_all_ours(root, entry)]
        sizes = {path: info.st_size for path in made if (info := found[path])}
        leased = {path: entry.blocks for path, entry in entries.items()}
        return git.GitView("", leased, made=made, sizes=sizes)

    def _write(self, session: Session, note: _Note, leased: git.GitView) -> None:
        git_view = replace(
            leased,
            project=note.target,
            masked=note.covered,
            guarded=note.guarded,
            made=[*leased.made, *note.held.ignored],
            needs_trust=note.held.needs_trust,
            held=note.held.held,
            own_ignores=note.own_ignores,
            own_attributes=note.own_attributes,
        )
        git.write(self._folders / session.id, git_view)
