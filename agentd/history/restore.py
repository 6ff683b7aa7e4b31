"""Bringing paths of a folder to the state that a snapshot gives them."""

import stat
from collections import defaultdict
from collections.abc import Iterable, Mapping

from agentd.history.changes import same_content
from agentd.history.manifest import Entry, Manifest, lineage
from agentd.history.shell import Shell, as_input
from agentd.history.store import Store

# No session may set the setuid or setgid bit, and neither does an undo.
PERMISSIONS = 0o1777


async def restore(
    shell: Shell, store: Store, now: Manifest, wanted: Mapping[bytes, Entry | None]
) -> None:
    """One file's failure must not strand the rest, so it is for the caller to look again."""
    replaced = [path for path in sorted(wanted) if not _stays(now.entries.get(path), wanted[path])]
    going = {path: entry for path in replaced if (entry := now.entries.get(path))}
    coming = {path: entry for path in replaced if (entry := wanted[path])}
    above = {folder for path in replaced for folder in lineage(path)}
    locked = {
        path: entry
        for path in above
        if (entry := now.entries.get(path)) and entry.is_folder and not entry.mode & stat.S_IWUSR
    }

    await _each(shell, locked, "chmod", "u+w")
    await _each(shell, (path for path in going if not going[path].is_folder), "rm", "-f")
    # Never recursively: whatever has turned up in a folder since we looked keeps it there.
    await _each(shell, (path for path in reversed(going) if going[path].is_folder), "rmdir")
    await _each(shell, (path for path in coming if coming[path].is_folder), "mkdir")
    if files := {path: entry for path, entry in coming.items() if not entry.is_folder}:
        await shell.run("git", "checkout-index", "--all", env=await store.index_of(files))

    by_mode = defaultdict(list)
    for path, final in {**locked, **wanted}.items():
        if final and not final.is_link:
            by_mode[final.mode & PERMISSIONS].append(path)
    for mode, paths in by_mode.items():
        await _each(shell, paths, "chmod", f"{mode:o}")


def is_restored(found: Entry | None, wanted: Entry | None) -> bool:
    if found is None or wanted is None:
        return found is wanted
    return same_content(found, wanted) and not (found.mode ^ wanted.mode) & PERMISSIONS


def _stays(present: Entry | None, wanted: Entry | None) -> bool:
    return present is not None and wanted is not None and same_content(present, wanted)


async def _each(shell: Shell, paths: Iterable[bytes], *command: str) -> None:
    if arguments := [b"./" + path for path in paths]:
        await shell.run("xargs", "-0", *command, stdin=as_input(arguments))
