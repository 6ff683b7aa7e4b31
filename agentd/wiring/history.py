"""Worktrees, checkpoints and undo, and the gauges that `top` reads."""

from agentd.api import history, load
from agentd.gateway.ledger import Ledger as UsageLedger
from agentd.history.ledger import Ledger
from agentd.history.worktrees import Worktrees
from agentd.operations.history.checkpoints import Checkpoints
from agentd.operations.history.comparing import Questions
from agentd.operations.history.leased import LeasedText
from agentd.operations.history.shelves import Shelves
from agentd.operations.history.snapshots import Snapshots
from agentd.operations.history.undoing import Undoing
from agentd.operations.history.workbench import Workbenches
from agentd.operations.history.worktrees import OwnWorktrees
from agentd.operations.history.writers import Writers
from agentd.projects.leases import Journal
from agentd.sessions.linked import LinkedWorktrees
from agentd.sessions.load import Gauges
from agentd.wiring.assembly import Assembly
from agentd.wiring.core import Core


def assemble(core: Core, assembly: Assembly) -> None:
    config, database = core.config, core.database
    people, projects, sessions = core.people, core.projects, core.sessions
    ledger = Ledger(database)
    workbenches = Workbenches(core.starter, projects, config.settings.runtime_dir / "empty")
    shelves = Shelves(config, ledger, workbenches, people, projects, sessions)
    leased_text = LeasedText(Journal(database), projects)
    snapshots = Snapshots(config, projects, shelves, workbenches, leased_text)
    links = LinkedWorktrees(
        core.grants, projects, sessions, core.events, id_mapped=not config.rootless
    )
    writers = Writers(database, ledger, people, projects, sessions)

    # In this order: the folder is chosen, its repository found, and then its files recorded.
    assembly.add(OwnWorktrees(Worktrees(database), workbenches, links, people, projects, sessions))
    assembly.add(links)
    assembly.add(Checkpoints(snapshots, ledger, people, core.tasks))
    assembly.add(
        Undoing(Questions(ledger, people, projects, core.catalog, writers), snapshots, ledger)
    )
    assembly.add(Gauges(sessions, UsageLedger(database)))
    assembly.routers += [history.router, load.router]
