"""A session's terminal."""

from functools import partial
from typing import Annotated

from fastapi import APIRouter, Depends

from agentd.api import audit
from agentd.api.peers import SessionToRead, TheCaller, ThePeer, TheSession, provided
from agentd.conversations.transcripts import Transcripts
from agentd.errors import Invalid
from agentd.features.conversations.logs import with_earlier_turns
from agentd.features.network.ssh_agent import SshAgent
from agentd.features.shell.service import Shells
from agentd.protocol.terminal import Attach, Attached, Keys, Log, Screen
from agentd.sessions import audience
from agentd.sessions.records import Purpose
from agentd.sessions.session import Session
from agentd.sessions.terminals import Terminals
from agentd.settings import Config

router = APIRouter(prefix="/sessions/{session}", tags=["terminal"])

TheTerminals = Annotated[Terminals, provided(Terminals)]

_SIZES = range(1, 10_001)
_MAX_KEYS = 100


async def _with_terminal(caller: TheCaller, found: TheSession) -> Session:
    audience.require_terminal(caller, found)
    return found


WithTerminal = Annotated[Session, Depends(_with_terminal)]


def check_size(request: Attach) -> None:
    if request.columns not in _SIZES or request.rows not in _SIZES:
        cause = f"a terminal cannot be {request.columns} by {request.rows}"
        raise Invalid("out_of_range", cause, "give its real size")


@router.get("/screen")
@audit.read
async def get_screen(
    caller: TheCaller, terminals: TheTerminals, found: SessionToRead, colours: bool = False
) -> Screen:
    """Return the text that the session's terminal shows now."""
    audience.require_terminal(caller, found)
    return await terminals.screen(found, colours=colours)


@router.get("/logs")
@audit.read
async def get_logs(
    transcripts: Annotated[Transcripts, provided(Transcripts)],
    caller: TheCaller,
    terminals: TheTerminals,
    found: SessionToRead,
) -> Log:
    """Return the terminal's scrollback and screen, also after its end, or an ended ask's output."""
    if found.record.purpose is not Purpose.ASK:
        audience.require_terminal(caller, found)
    text = audience.without_notice(await terminals.log(found))
    return Log(await with_earlier_turns(transcripts, found.record, text))


@router.post("/attach")
@audit.change
async def attach(
    caller: TheCaller,
    peer: ThePeer,
    terminals: TheTerminals,
    ssh_agent: Annotated[SshAgent, provided(SshAgent)],
    shells: Annotated[Shells, provided(Shells)],
    config: Annotated[Config, provided(Config)],
    found: WithTerminal,
    request: Attach,
) -> Attached:
    """Attach to the session's terminal. The answer carries the master of a pty (SCM_RIGHTS).

    Read it, write it and set its size. It reaches end of file when the viewer detaches or the
    session ends, and closing it detaches.
    """
    peer.require_descriptors()
    check_size(request)
    pane = await terminals.pane(found)
    if request.ssh_agent and not request.watch:
        ssh_agent.renew(caller, found, request.ssh_agent)
    started = partial(shells.tie_to, caller, found) if caller.token else None
    peer.enclose([await pane.attach(request, started)])
    return Attached(config.settings.terminal.detach_key)


@router.post("/keys", status_code=204)
@audit.change
async def press_keys(terminals: TheTerminals, found: WithTerminal, request: Keys) -> None:
    """Press named keys in the session's terminal, whatever is on its screen."""
    if not 0 < len(request.keys) <= _MAX_KEYS:
        raise Invalid(
            "out_of_range", f"{len(request.keys)} keys were named", f"name 1 to {_MAX_KEYS}"
        )
    pane = await terminals.pane(found)
    async with pane.typing:
        await pane.press(*request.keys)
