"""Worktrees that an agent has made in a folder which its profile leaves unguarded."""

import os
import re
from collections.abc import Iterable
from dataclasses import replace

from agentd.errors import Conflict
from agentd.features.workspace.scanner import GuardScanner
from agentd.projects import tree, trust
from agentd.projects.guard_mounts import Rules
from agentd.projects.held import stand_ins
from agentd.projects.held.entries import Blob
from agentd.protocol.text import one_line
from agentd.sessions.start import StartContext


async def check(
    scanner: GuardScanner,
    ctx: StartContext,
    root: int,
    rules: Rules,
    folders: Iterable[str],
    accepted: trust.Acceptances,
) -> list[str]:
    """Notices of their files that need trust. A mask would not do there, as git would commit it.

    An agent whose arguments send it to such a worktree is refused.
    """
    notices, worktrees = [], list[str]()
    for folder in folders:
        entries = tree.children(root, tree.resolve(root, folder).path or folder)
        worktrees += [folder + os.path.basename(path) for path, _ in entries]
        if len(entries) >= tree.MAX_ENTRIES:
            cause = f"{folder} has too many entries to check the agents' settings in them"
            if folder in ctx.profile.project.unguarded:
                raise Conflict("cannot_guard", cause, "remove those that are unused")
            notices.append(cause)
    for item in await _unaccepted(scanner, ctx.person.uid, root, rules, worktrees, accepted):
        cause = f"{one_line(item.name)} is not what you accepted"
        if any(tree.under(item.name, one) and _is_sent_to(ctx, one) for one in worktrees):
            raise Conflict("cannot_guard", cause, "run `agentctl trust` in that worktree")
        notices.append(f"{cause}, and an agent that works in that worktree loads it: read it first")
    return notices


def _is_sent_to(ctx: StartContext, worktree: str) -> bool:
    """As by `-w NAME`, `-wNAME` or `--worktree=NAME`. A `/` in a name is a `+` in its folder's."""
    folder, name = os.path.split(worktree)
    naming = re.compile(rf"(-[a-z]|--[\w-]+=)?{re.escape(name)}")
    return f"{folder}/" in ctx.profile.project.unguarded and any(
        naming.fullmatch(argument.replace("/", "+")) for argument in ctx.request.argv
    )


async def _unaccepted(
    scanner: GuardScanner,
    uid: int,
    root: int,
    rules: Rules,
    worktrees: list[str],
    accepted: trust.Acceptances,
) -> list[trust.Item]:
    if not worktrees:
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
        item
        for item in items
        if any(tree.under(item.name, worktree) for worktree in worktrees) and not is_known(item)
    ]
