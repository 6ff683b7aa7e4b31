"""Worktrees, checkpoints and undo."""

from agentd.sessions.linked import LinkedWorktrees
from agentd.wiring.assembly import Assembly
from agentd.wiring.core import Core


def assemble(core: Core, assembly: Assembly) -> None:
    id_mapped = not core.config.rootless
    assembly.add(LinkedWorktrees(core.grants, core.projects, id_mapped=id_mapped))
