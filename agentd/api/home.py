"""The settings in the caller's home that hold in all their projects."""

from typing import Annotated

from fastapi import APIRouter

from agentd.api import audit
from agentd.api.peers import TheCaller, ThePeer, provided
from agentd.features.homes.changes import HomeChanges
from agentd.features.homes.imports import HomeImports
from agentd.protocol.home import AcceptHomeChanges, HomeChange, RevertedHome, RevertHomeChanges
from agentd.protocol.home_import import ImportBegun, ImportedFile, ImportRules

router = APIRouter(prefix="/home", tags=["home"])

TheChanges = Annotated[HomeChanges, provided(HomeChanges)]
TheImports = Annotated[HomeImports, provided(HomeImports)]


@router.get("/changes")
@audit.read
async def list_home_changes(caller: TheCaller, changes: TheChanges) -> list[HomeChange]:
    """List the hooks, permissions and MCP servers that differ from what the caller accepted."""
    return await changes.listed(caller.require_person())


@router.post("/changes/accept")
@audit.change
async def accept_home_changes(
    caller: TheCaller, changes: TheChanges, request: AcceptHomeChanges
) -> list[HomeChange]:
    """Keep these changes, and list those that are left."""
    await changes.accept(caller.require_person(), request.accept)
    return await changes.listed(caller.require_person())


@router.post("/changes/revert")
@audit.revocation
async def revert_home_changes(
    caller: TheCaller, changes: TheChanges, request: RevertHomeChanges
) -> RevertedHome:
    """Put back what was last accepted at these paths. The files that this replaces are saved."""
    return await changes.revert(caller.require_person(), request.paths)


@router.get("/import")
@audit.read
async def get_import_rules(caller: TheCaller, imports: TheImports) -> ImportRules:
    """Show which files of a person's own home make up each CLI's set-up."""
    return imports.rules(caller.require_person())


@router.post("/import")
@audit.change
async def begin_home_import(caller: TheCaller, peer: ThePeer, imports: TheImports) -> ImportBegun:
    """Start a confined session that writes files into the caller's home.

    The answer carries a pipe (SCM_RIGHTS). Write the client's `HomeImport` to it as JSON, close
    it, and finish the import.
    """
    begun, pipe = await imports.begin(caller)
    peer.enclose([pipe])
    return begun


@router.post("/import/{id}/finish")
@audit.change
async def finish_home_import(caller: TheCaller, imports: TheImports, id: str) -> list[ImportedFile]:
    """Write what was sent, and list what became of each file. It counts as accepted."""
    return await imports.finish(caller.require_person(), id)
