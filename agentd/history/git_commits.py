"""The commits of a repository, with those that only the checkpoint still has."""

from collections.abc import Iterable

from agentd.history.git import MAX_COMPARED, Git
from agentd.history.git_folder import Moments, is_object_id


class Commits:
    def __init__(self, git: Git, common: Moments) -> None:
        self._git, self._then, self._now = git, common.then, common.now
        self._has_pruned: bool | None = None

    def between(self, known: Iterable[str], tip: str) -> tuple[str, ...]:
        """Those that lead to `tip` and to none of `known`. None at all, if that cannot be told."""
        ids = list(filter(is_object_id, known))
        is_comparable = is_object_id(tip) and all(map(self._can_read, (*ids, tip)))
        return self._git.commits(tip, ids) if is_comparable else ()

    def _can_read(self, commit: str) -> bool:
        if self._now.has_object(commit) or not self._then.has_object(commit):
            return True
        if self._has_pruned is None:
            self._has_pruned = self._add_pruned()
        return self._has_pruned

    def _add_pruned(self) -> bool:
        gone = self._then.containers.keys() - self._now.containers.keys()
        names = gone | {name.replace(".idx", ".pack") for name in gone}
        if sum(self._then.files[name].size for name in names) > MAX_COMPARED:
            return False
        self._git.add((name, self._then.content(name) or b"") for name in names)
        return True
