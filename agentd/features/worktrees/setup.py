"""The project's set-up command for a new worktree, and what the person is told if it fails."""

import os
import re
from collections.abc import Awaitable, Callable
from dataclasses import replace

from agentd.confine.plan import HOME
from agentd.errors import Conflict
from agentd.kernel.beneath import FOLDER, closing, write_file
from agentd.protocol.sessions import NO_ACCOUNT, StartSession
from agentd.sessions.capture import Captured
from agentd.sessions.session import Session
from agentd.sessions.start import StartContext, Workspace

TIMEOUT = 1800.0
LOG = ".agentd-setup.log"

_MAX_LOGGED = 1 << 18
_MAX_QUOTED = 300
_COLOUR_OR_MOVE = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")


Runner = Callable[[StartContext, Workspace, str], Awaitable[None]]
"""Runs a set-up command for a start, and raises if it fails."""


def request_for(ctx: StartContext, ws: Workspace, command: str) -> StartSession:
    """A session like the one that is starting, with its guards, network and limits."""
    assert ctx.live
    return replace(
        ctx.live.session.record.asked or ctx.request,
        project=ws.project.name,
        cwd=None,
        agent="shell",
        name=None,
        argv=("sh", "-c", f"exec 2>&1\n{command}"),
        terminal=False,
        timeout=TIMEOUT,
        account=NO_ACCOUNT,
        provider=None,
        checkpoint=False,
    )


def require_success(
    ctx: StartContext, ws: Workspace, result: Captured, mask: Callable[[Session, str], str]
) -> None:
    if result.exit_code:
        remedy = "mend it with `agentctl worktree setup`; it has this session's --allow-host"
        plain = _COLOUR_OR_MOVE.sub("", result.stdout.decode(errors="replace"))
        output = mask(result.session, plain)[-_MAX_LOGGED:]
        if _log(ctx, ws, output):
            read = f"agentctl exec -p {ws.project.name} -- cat {HOME}/{LOG}"
            remedy = f"read `{read}`, and {remedy}"
        raise Conflict("setup_failed", _cause(result, output), remedy)


def _cause(result: Captured, output: str) -> str:
    ended_by = result.session.record.ended_by
    how = f"was ended ({ended_by})" if ended_by else f"exited with status {result.exit_code}"
    lines = [line.strip() for line in output.splitlines() if line.strip()]
    last_words = lines[-1][:_MAX_QUOTED] if lines else "it printed nothing"
    return f"the set-up command {how}: {last_words}"


def _log(ctx: StartContext, ws: Workspace, output: str) -> bool:
    """In the person's home, as the worktree goes with the failed start."""
    try:
        with closing(os.open(ws.home, FOLDER)) as home:
            write_file(home, LOG, output.encode(), (ctx.person.uid, ctx.person.gid))
    except OSError:
        return False
    return True
