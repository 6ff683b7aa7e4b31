"""Worktrees that an agent has made in a folder which its profile leaves unguarded."""

from collections.abc import Iterable
from dataclasses import replace

from agentd.features.workspace.scanner import GuardScanner
from agentd.projects import tree, trust
from agentd.projects.guard_mounts import Rules
from agentd.projects.held import stand_ins
from agentd.projects.held.entries import Blob
from agentd.protocol.text import one_line


async def notices(
    scanner: GuardScanner,
    uid: int,
    root: int,
    rules: Rules,
    folders: Iterable[str],
    accepted: trust.Acceptances,
) -> list[str]:
    """Of their files that need trust. A mask would not do there, as git would commit it."""
    entries = (entry for folder in folders for entry in tree.children(root, folder.rstrip("/")))
    if not (worktrees := [path for path, is_folder in entries if is_folder]):
        return []
    names = (f"{worktree}/{name}" for worktree in worktrees for name in rules.trust)
    items = await scanner.needing_trust(
        uid, root, replace(rules, trust=(*rules.trust, *names), dotenv_files=())
    )
    known = {data for item in filter(accepted.includes, items) for data in item.files.values()}

    def is_known(item: trust.Item) -> bool:
        unknown = {path: data for path, data in item.files.items() if data not in known}
        return not item.problem and all(stand_ins.is_blank(p, Blob(unknown[p])) for p in unknown)

    return [
        f"{one_line(item.name)} is not what you accepted, and an agent that works in that"
        " worktree loads it: read it first"
        for item in items
        if any(tree.under(item.name, worktree) for worktree in worktrees) and not is_known(item)
    ]
