"""What we lease into a folder is nobody's work: no checkpoint has it, and no undo takes it."""

import os
import stat
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from dataclasses import dataclass

from agentd.features.workspace.checkout import Checkout
from agentd.history.manifest import Entry, Manifest
from agentd.history.store import Store
from agentd.projects import leases
from agentd.projects.leases import blocks, folders
from agentd.projects.leases.journal import Entry as Leased
from agentd.projects.registry import Projects
from agentd.protocol import markers


@dataclass(frozen=True)
class LeasedText:
    journal: leases.Journal
    projects: Projects

    def now(self, place: Checkout) -> list[Leased]:
        if not (entries := self.journal.entries(place.key)):
            return []
        with ExitStack() as opened:
            root = place.open(self.projects, opened).descriptor
            return [each for each in entries if not each.is_folder or folders.is_ours(root, each)]

    def put_back(self, place: Checkout) -> None:
        """After an undo, for the sessions that still rely on their prompt."""
        held = {hold.path for hold in self.journal.holds(place.key)}
        with ExitStack() as opened:
            root = place.open(self.projects, opened).descriptor
            for entry in self.journal.entries(place.key):
                if entry.blocks and entry.path in held:
                    with suppress(OSError):  # the name is no longer a file's that can hold a block
                        blocks.put(self.journal, root, entry)


async def without(leased: Iterable[Leased], manifest: Manifest, store: Store) -> Manifest:
    changed: dict[bytes, Entry | None] = {}
    # Backwards, so that what is in a folder is settled before the folder is.
    for lease in sorted(leased, key=lambda each: each.path, reverse=True):
        path = os.fsencode(lease.path)
        if (entry := changed.get(path, manifest.entries.get(path))) is None:
            continue
        if lease.is_folder and entry.is_folder:
            prefix = path + b"/"
            inside = (other for other in manifest.entries if other.startswith(prefix))
            if not any(changed.get(other, True) for other in inside):
                changed[path] = None
        elif stat.S_ISREG(entry.mode):
            content = await store.read(entry.blob)
            theirs = markers.remove_all(content, map(str.encode, lease.blocks))
            if theirs != content:
                all_ours = lease.created and not theirs
                changed[path] = None if all_ours else Entry(entry.mode, await store.write(theirs))
    return manifest.with_entries(changed) if changed else manifest
