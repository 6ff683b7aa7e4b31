"""Where the names of guarded and hidden paths lead, in the snapshots that are being compared.

A session can make links and the owner can move things, so the folder as it is now does not tell.
"""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import filterfalse

from agentd.history.changes import Span, UndoPolicy
from agentd.history.folders import OpenFolders
from agentd.history.manifest import (
    REPOSITORY,
    Manifest,
    PathKind,
    is_out_of_sight,
    parents,
    same,
    under_any,
)
from agentd.history.store import Store

_MAX_LINKS = 40
_SETTING_FILES = ("/config", "/config.worktree", "/commondir")


class Protection:
    def __init__(
        self,
        store: Store,
        folders: OpenFolders,
        span: Span,
        policy: UndoPolicy,
        hidden: frozenset[str],
    ) -> None:
        self._store, self._folders, self._span = store, folders, span
        self._ways: set[str] = set()
        then, end, now = span.then, span.end, span.now

        guarded = self._resolved(policy.guarded, then)

        def will_go(link: str) -> bool:
            return self._is_new(link) and policy.wants(link) and not under_any(link, guarded)

        guarded |= self._resolved(policy.guarded, now, will_go)
        since = self._resolved(policy.guarded_since, now, will_go)
        if policy.has_guards:
            guarded |= set(self._git_settings(REPOSITORY))
            since |= {p for p in self._git_settings(".git") if not under_any(p, policy.unguarded)}

        def is_known_history(path: str) -> bool:
            """No later link hides this: half of a repository cannot be compared or restored."""
            known = next((then[each] for each in (path, *parents(path)) if each in then), None)
            return known is not None and known.zone == PathKind.HISTORY

        later = filterfalse(is_known_history, self._resolved(hidden, now, self._is_changed))
        self.hidden = self._resolved(hidden, then).union(later)
        """These paths, and what is beneath them, are passed over."""
        doubtful = self._resolved(hidden, end) | self._resolved(hidden, now) | set(self._moved())
        beneath = {path for path in (*end, *now) if under_any(path, doubtful)} if doubtful else ()
        beneath = set(filterfalse(is_known_history, beneath))
        self.withheld = {path for path in beneath if path in then}
        """The session began with these in view, but what they hold by now may be hidden."""
        self.hidden |= {path for path in beneath if path not in then}
        self.policy = replace(
            policy, guarded=guarded, guarded_since=since, ways=frozenset(self._ways)
        )

    def visible(self, manifest: Manifest) -> Manifest:
        if not self.hidden:
            return manifest
        return {path: e for path, e in manifest.items() if not under_any(path, self.hidden)}

    def appeared(self) -> Iterator[str]:
        """The outermost hidden paths that the session may have made itself."""
        for path in self.hidden & self._span.now.keys():
            if self._is_new(path) and not under_any(path.rpartition("/")[0], self.hidden):
                yield path

    def _git_settings(self, top: str) -> Iterator[str]:
        """By name: a submodule's folder that is gone has no guard, but could come back."""
        then, now = self._span.then, self._span.now

        def is_ref(path: str) -> bool:
            beside = (os.path.split(folder) for folder in parents(path))
            return any(
                name in ("refs", "logs") and (above == top or f"{above}/HEAD" in then)
                for above, name in beside
            )

        for path, entry in (*then.items(), *now.items()):
            is_named = path.endswith("/hooks") or (
                path.endswith(_SETTING_FILES) and not entry.is_folder
            )
            if is_named and path.startswith(f"{top}/") and not is_ref(path):
                yield path

    def _is_changed(self, path: str) -> bool:
        """By the session, and not since."""
        old, left, present = (each.get(path) for each in vars(self._span).values())
        return not same(old, left) and same(left, present)

    def _is_new(self, path: str) -> bool:
        return path not in self._span.then and self._is_changed(path)

    def _moved(self) -> Iterator[str]:
        """Paths that have the inode of a hidden one which is gone. It may only have been reused."""
        then = self._span.then
        hidden = [path for path in then if under_any(path, self.hidden)] if self.hidden else []
        for later in (self._span.end, self._span.now):
            if gone := {then[path].inode for path in hidden if path not in later} - {0}:
                yield from (path for path, entry in later.items() if entry.inode in gone)

    def _resolved(
        self,
        names: Iterable[str],
        manifest: Manifest,
        is_passed_over: Callable[[str], bool] = lambda link: False,
    ) -> frozenset[str]:
        """Each name, and where in the project its links lead."""
        paths = set(names)
        for name in names:
            pending, walked, links = name.split("/")[::-1], list[str](), 0
            while pending and links < _MAX_LINKS:
                if (part := pending.pop()) == "..":
                    if not walked:
                        break
                    walked.pop()
                elif part not in ("", "."):
                    self._ways.add(path := "/".join([*walked, part]))
                    if (target := self._target(path, manifest)) is None or is_passed_over(path):
                        walked.append(part)
                    elif target.startswith("/"):
                        break
                    else:
                        pending += target.split("/")[::-1]
                        links += 1
            else:
                paths.add("/".join(walked) or name)
        return frozenset(paths)

    def _target(self, path: str, manifest: Manifest) -> str | None:
        if (entry := manifest.get(path)) and entry.is_link and entry.digest:
            return os.fsdecode(self._store.read(entry))
        if is_out_of_sight(path, manifest) or (entry and entry.omitted):
            with suppress(OSError):
                folder, name = self._folders.locate(path)
                return os.readlink(name, dir_fd=folder)
        return None
