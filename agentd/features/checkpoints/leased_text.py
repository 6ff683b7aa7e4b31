"""What we lease into a folder is nobody's work: no checkpoint has it, and no undo takes it."""

from contextlib import ExitStack, suppress
from dataclasses import dataclass

from agentd.errors import NotFound
from agentd.features.workspace.checkout import Checkout
from agentd.projects import leases
from agentd.projects.leases import blocks, folders
from agentd.projects.leases.journal import JournalEntry as Leased
from agentd.projects.registry import Projects


@dataclass(frozen=True)
class LeasedText:
    journal: leases.Journal
    projects: Projects

    def now(self, checkout: Checkout) -> list[Leased]:
        if not (entries := self.journal.entries(checkout.key)):
            return []
        with ExitStack() as opened:
            root = checkout.open(self.projects, opened).descriptor
            return [each for each in entries if not each.is_folder or folders.is_ours(root, each)]

    def put_back(self, checkout: Checkout) -> None:
        """After an undo, for the sessions that still rely on their prompt."""
        held = {hold.path for hold in self.journal.holds(checkout.key)}
        with ExitStack() as opened, suppress(NotFound):
            root = checkout.open(self.projects, opened).descriptor
            for entry in self.journal.entries(checkout.key):
                if entry.blocks and entry.path in held:
                    with suppress(OSError):  # the name is no longer a file's that can hold a block
                        blocks.put(self.journal, root, entry)
