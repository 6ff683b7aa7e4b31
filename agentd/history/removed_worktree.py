"""A worktree that agentd has removed, as it was when its session ended. An undo makes it again."""

import stat

from agentd.history.git_folder import GitFolder, is_object_id
from agentd.history.manifest import REPOSITORY, Entry, Manifest, PathKind, under_any
from agentd.history.store import Store


class RemovedWorktree:
    def __init__(self, store: Store, end: Manifest, git_folder: str, branch: str) -> None:
        self._store, self._end, self._git_folder = store, end, git_folder
        self._ref = f"refs/heads/{branch}"
        self.commit = self._tip(end)
        """Where its branch was."""

    def had(self, path: str) -> bool:
        own = self._git_folder, f"{REPOSITORY}/{self._ref}"
        return under_any(path, own) or not under_any(path, {REPOSITORY})

    def put_back_into(self, now: Manifest) -> Manifest:
        """Its removal is no later change that an undo has to respect."""
        path = f"{REPOSITORY}/{self._ref}"
        own = {p: entry for p, entry in self._end.items() if self.had(p) and p != path}
        if self.commit and not self._tip(now):
            content = self._store.add_bytes(f"{self.commit}\n".encode())
            own[path] = Entry(stat.S_IFREG | 0o644, *content, zone=PathKind.HISTORY)
        return own | now

    def _tip(self, manifest: Manifest) -> str | None:
        paths = {name: f"{REPOSITORY}/{name}" for name in (self._ref, "packed-refs")}
        files = {name: manifest[path] for name, path in paths.items() if path in manifest}
        value = GitFolder(self._store, files).refs.get(self._ref)
        return value if is_object_id(value) else None
