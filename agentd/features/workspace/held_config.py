"""Keeping a person's copy of git's config and the real one in step.

A session wrote the text, so it is read and edited by git in a sandbox, never by the daemon.
"""

import os
import shlex
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field

from anyio.to_thread import run_sync

from agentd.errors import Conflict
from agentd.features.workspace.sandbox_shell import SandboxShell, SandboxShells
from agentd.history.shell import output_of
from agentd.people.slots import Person
from agentd.projects import tree
from agentd.projects.held import config
from agentd.projects.held.config import HeldConfig, Settings, Texts
from agentd.projects.held.store import Guarded, open_root

MAX_CHANGED_VALUES = 500


@dataclass(frozen=True)
class Pending:
    held: Settings
    replaced: Settings
    """What the real file has for those keys."""


_NOTHING = Pending({}, {})


@dataclass(frozen=True)
class HeldConfigs:
    """The caller holds the store's lock. Any method may raise OSError or AgentdError."""

    shells: SandboxShells
    _last: dict[HeldConfig, tuple[int, Pending]] = field(default_factory=dict)

    async def sync(self, person: Person, held: HeldConfig) -> Pending:
        """Pass branch tracking on to the real file, and the real file's changes to the copy."""
        pending = await self._sync(person, held)
        with suppress(OSError):  # on a full disk it is still held, and only not announced
            held.store.mark_config(held.guarded, is_held=bool(pending.held))
        return pending

    async def _sync(self, person: Person, held: HeldConfig) -> Pending:
        texts = await run_sync(held.read)
        if texts.copy == texts.real:
            return _NOTHING
        if (last := self._last.get(held)) and last[0] == hash(texts):
            return last[1]
        async with self._git(person) as git:
            real, base, copy = [await git.parse(t) for t in (texts.real, texts.base, texts.copy)]
            mine = config.changes(base, copy)
            theirs = {
                key: new for key, new in config.changes(base, real).items() if key not in mine
            }
            mine = {key: new for key, new in mine.items() if new != real.get(key, ())}
            passed = config.tracking(mine, real)
            new_real = await git.edit(texts.real, passed)
            if len(new_real) > max(len(texts.real), config.MAX_WITH_TRACKING):
                passed, new_real = {}, texts.real
            new_copy = await git.edit(texts.copy, theirs)
        with suppress(BlockingIOError, PermissionError):  # then it is held, and tried again
            await run_sync(_write, held, texts, new_real, new_copy)
            mine = {key: new for key, new in mine.items() if key not in passed}
            texts = Texts(new_real, new_real, new_copy)
        pending = Pending(mine, {key: real.get(key, ()) for key in mine})
        if texts.real == new_real and texts.copy == new_copy:
            self._last[held] = hash(texts), pending
        return pending

    async def apply(self, person: Person, held: HeldConfig, pending: Pending) -> None:
        texts = await run_sync(held.read)
        async with self._git(person) as git:
            edited = await git.edit(texts.real, pending.held)
        await run_sync(held.write_real, texts.real, edited)

    async def withdraw(self, person: Person, held: HeldConfig, repository: Guarded) -> bool:
        """Leave only what is inert in a new config. Returns whether there was more, now held."""
        text, main = await run_sync(lambda: (held.read().real, _read(repository)))
        async with self._git(person) as git:
            known = await git.parse(main)
            urls = {url for key in known if key.startswith("submodule.") for url in known[key]}
            settings: Settings = {}
            with suppress(Conflict):
                settings = await git.parse(text)
            kept = dict(config.inert(settings, urls))
            worktree = settings.get("core.worktree", ())
            if len(worktree) == 1 and await run_sync(_leads_back, held.guarded, worktree[0]):
                kept["core.worktree"] = worktree
            if settings and kept == settings:
                return False
            inert = await git.edit(b"", kept)
        await run_sync(held.replace_real, inert)
        return True

    @asynccontextmanager
    async def _git(self, person: Person) -> AsyncIterator["_Git"]:
        async with self.shells.open(person, None, ()) as shell:
            yield _Git(shell)


@dataclass(frozen=True)
class _Git:
    shell: SandboxShell

    async def parse(self, text: bytes) -> Settings:
        listed = await self.shell.run("git", "config", "--file=-", "--list", "-z", stdin=text)
        if listed.status:
            cause = f"git cannot read it: {listed.complaint}"
            raise Conflict("unreviewable", cause, "mend it in a session, or discard it")
        return config.from_listing(listed.output)

    async def edit(self, text: bytes, changes: Settings) -> bytes:
        if not changes:
            return text
        if sum(1 + len(values) for values in changes.values()) > MAX_CHANGED_VALUES:
            cause = f"it has over {MAX_CHANGED_VALUES} changes"
            raise Conflict("unreviewable", cause, "make them outside agentd, and discard it")
        file = f"{self.shell.scratch}/config"
        lines = []
        for key, values in changes.items():
            git = ("git", "config", f"--file={file}")
            # Status 5 means that there was nothing to unset.
            lines.append(f"{shlex.join((*git, '--unset-all', '--', key))} || [ $? = 5 ]")
            lines += [shlex.join((*git, "--add", "--", key, value)) for value in values]
        lines.append(shlex.join(("cat", file)))
        await output_of(self.shell, "cp", "/dev/stdin", file, stdin=text)
        return await output_of(self.shell, "sh", "-es", stdin=os.fsencode("\n".join(lines)))


def _write(held: HeldConfig, old: Texts, real: bytes, copy: bytes) -> None:
    held.write_copy(old.copy, copy)
    held.write_base(old.real)
    held.write_real(old.real, real)
    held.write_base(real)


def _read(guarded: Guarded) -> bytes:
    with open_root(guarded.root) as root:
        return tree.read(root, guarded.path, config.MAX_BYTES)


def _leads_back(guarded: Guarded, worktree: str) -> bool:
    """Whether that is a checkout whose `.git` file names the folder of this config."""
    git_dir = os.path.dirname(guarded.host_path)
    checkout = os.path.normpath(os.path.join(git_dir, worktree))
    with suppress(OSError):
        pointer = os.fsdecode(_read(Guarded(checkout, ".git", is_folder=False)))
        named = os.path.join(checkout, pointer.strip().removeprefix("gitdir: "))
        return os.path.normpath(worktree) == worktree and os.path.normpath(named) == git_dir
    return False
