"""Worktrees, checkpoints and undo, and the gauges that `top` reads."""

from agentd.api import history, load
from agentd.features.checkpoints.checkpoints import Checkpoints
from agentd.features.checkpoints.diff import Comparisons
from agentd.features.checkpoints.leased_text import LeasedText
from agentd.features.checkpoints.snapshots import Snapshots
from agentd.features.checkpoints.stores import CheckpointStores
from agentd.features.checkpoints.undo import UndoService
from agentd.features.checkpoints.writers import Writers
from agentd.features.limits.load import Gauges
from agentd.features.workspace.linked_worktree import LinkedWorktrees
from agentd.features.workspace.sandbox_shell import SandboxShells
from agentd.features.worktrees.service import WorktreeService
from agentd.gateway.usage_store import UsageStore
from agentd.history.index import CheckpointIndex
from agentd.history.worktrees import Worktrees
from agentd.projects.leases import Journal
from agentd.wiring.assembly import Assembly
from agentd.wiring.core import Core


def assemble(core: Core, assembly: Assembly) -> None:
    config, database = core.config, core.database
    people, projects, sessions = core.people, core.projects, core.sessions
    ledger = CheckpointIndex(database)
    workbenches = SandboxShells(core.starter, projects, config.settings.runtime_dir / "empty")
    shelves = CheckpointStores(config, ledger, workbenches, people, projects, sessions)
    leased_text = LeasedText(Journal(database), projects)
    snapshots = Snapshots(config, projects, shelves, workbenches, leased_text)
    links = LinkedWorktrees(
        core.grants, projects, sessions, core.events, id_mapped=not config.rootless
    )
    writers = Writers(database, ledger, people, projects, sessions)

    # In this order: the folder is chosen, its repository found, and then its files recorded.
    assembly.add(
        WorktreeService(Worktrees(database), workbenches, links, people, projects, sessions)
    )
    assembly.add(links)
    assembly.add(Checkpoints(snapshots, ledger, people, core.tasks))
    assembly.add(
        UndoService(Comparisons(ledger, people, projects, core.catalog, writers), snapshots, ledger)
    )
    assembly.add(Gauges(sessions, UsageStore(database)))
    assembly.routers += [history.router, load.router]
