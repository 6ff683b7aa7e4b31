"""The project's set-up command for a new worktree, and what the person is told if it fails."""

import os
import re
from dataclasses import replace

from agentd.confine.plan import HOME
from agentd.errors import Conflict
from agentd.history.worktrees import Worktree
from agentd.kernel.beneath import FOLDER, closing, write_file
from agentd.sessions.capture import Captured, capture
from agentd.sessions.records import Purpose
from agentd.sessions.start import Start
from agentd.sessions.starter import Starter

TIMEOUT = 1800.0
LOG = ".agentd-setup.log"

_MAX_LOGGED = 1 << 18
_MAX_QUOTED = 300
_COLOUR_OR_MOVE = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")


async def run(starter: Starter, start: Start, worktree: Worktree, command: str) -> None:
    """As a session like the one that is starting, with its guards, network and limits."""

    async def join(setup: Start) -> None:
        assert setup.session
        setup.session.record.notes["worktree"] = worktree.folder

    assert start.workplace
    project = start.workplace.project.name
    request = replace(
        start.request,
        project=project,
        cwd=None,
        agent="shell",
        name=None,
        argv=("sh", "-c", f"exec 2>&1\n{command}"),
        terminal=False,
        timeout=TIMEOUT,
        account=None,
        checkpoint=False,
    )
    result = await capture(await starter.start(start.caller, request, Purpose.EXEC, before=join))
    if result.exit_code:
        remedy = "mend it with `agentctl worktree setup`; it has this session's --allow-host"
        plain = _COLOUR_OR_MOVE.sub("", result.stdout.decode(errors="replace"))
        output = starter.terminals.masked(result.session, plain)[-_MAX_LOGGED:]
        if _log(start, output):
            remedy = f"read `agentctl exec -p {project} -- cat {HOME}/{LOG}`, and {remedy}"
        raise Conflict("setup_failed", _cause(result, output), remedy)


def _cause(result: Captured, output: str) -> str:
    ended_by = result.session.record.ended_by
    how = f"was ended ({ended_by})" if ended_by else f"exited with status {result.exit_code}"
    lines = [line.strip() for line in output.splitlines() if line.strip()]
    last_words = lines[-1][:_MAX_QUOTED] if lines else "it printed nothing"
    return f"the set-up command {how}: {last_words}"


def _log(start: Start, output: str) -> bool:
    """In the person's home, as the worktree goes with the failed start."""
    try:
        with closing(os.open(start.home, FOLDER)) as home:
            write_file(home, LOG, output.encode(), (start.person.uid, start.person.gid))
    except OSError:
        return False
    return True
