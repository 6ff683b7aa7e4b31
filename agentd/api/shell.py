"""Getting into a live session: commands, terminals and copies."""

from typing import Annotated

from fastapi import APIRouter
from fastapi.responses import StreamingResponse

from agentd.api import audit
from agentd.api.peers import TheCaller, ThePeer, TheSession, provided
from agentd.api.sessions import in_pieces
from agentd.api.terminal import check_size
from agentd.features.shell.service import Shells
from agentd.protocol.shell import CopyFiles, OpenShell, RunInSession, ShellResult

router = APIRouter(prefix="/sessions/{session}", tags=["shell"])

TheShells = Annotated[Shells, provided(Shells)]


@router.post("/exec", response_model=ShellResult)
@audit.change
async def run_in_session(
    caller: TheCaller, peer: ThePeer, shells: TheShells, found: TheSession, request: RunInSession
) -> ShellResult | StreamingResponse:
    """Run one command in a live session, and answer with up to 8 MiB of each output, as text."""
    async with peer.while_connected():
        exit_code, output = await shells.run(caller, found, request, until=peer.until_closed)
    if output.is_large:
        return in_pieces({"exit_code": exit_code}, output)
    return ShellResult(exit_code, *output.texts(), output.truncated)


@router.post("/shell", status_code=204)
@audit.change
async def open_shell(
    caller: TheCaller, peer: ThePeer, shells: TheShells, found: TheSession, request: OpenShell
) -> None:
    """Start a command or a shell in a live session. The answer carries descriptors (SCM_RIGHTS).

    They are its stdin, stdout and stderr, or with `terminal` the master of a pty, and then a
    lifeline and a status pipe. A byte written to the lifeline is a signal's number, and closing it
    ends the command. The status pipe gets the exit status, as a line of text.
    """
    peer.require_descriptors()
    if request.terminal:
        check_size(request.terminal)
        peer.enclose(await shells.open_terminal(caller, found, request.argv, request.terminal))
    else:
        peer.enclose((await shells.start(caller, found, request.argv)).descriptors)


@router.post("/copy", status_code=204)
@audit.change
async def copy_files(
    caller: TheCaller, peer: ThePeer, shells: TheShells, found: TheSession, request: CopyFiles
) -> None:
    """Start the session's side of a copy. The answer carries the pipes of `open_shell`.

    The files go to its stdin, or come from its stdout, in the format of `agentd.kernel.archive`.
    Its stderr then has a line for each thing that it could not copy.
    """
    peer.require_descriptors()
    peer.enclose((await shells.copy(caller, found, request)).descriptors)
