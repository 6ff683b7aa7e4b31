"""The slot table."""

from dataclasses import replace
from typing import Annotated, Any

from fastapi import APIRouter, Request

from agentd.api import audit
from agentd.api.peers import TheCaller, provided
from agentd.features.admin.overview import Overview
from agentd.features.admin.people import PeopleService
from agentd.people.callers import Caller
from agentd.people.slots import Person
from agentd.protocol.people import AddPerson, ChangePerson, PersonInfo, RemovedPerson

router = APIRouter(prefix="/people", tags=["people"])

TheService = Annotated[PeopleService, provided(PeopleService)]


def _sees_all(caller: Caller, person: Person) -> bool:
    return (caller.admin or caller.uid == person.uid) and caller.projects is None


def _shown_to(caller: Caller, service: PeopleService, person: Person) -> PersonInfo:
    """Everybody may see who else has a slot, in order to share, but not their own choices."""
    info = service.describe(person)
    return (
        info
        if _sees_all(caller, person)
        else replace(info, toolchains=None, account=None, limits=None, email=None, subject=None)
    )


def _only_drops_admin(request: Request, details: dict[str, Any]) -> bool:
    return details.keys() == {"admin", *request.path_params} and details["admin"] is False


@router.get("")
@audit.read
async def list_people(caller: TheCaller, service: TheService) -> list[PersonInfo]:
    """List everybody who has a slot. Only administrators see other people's toolchains."""
    return [_shown_to(caller, service, person) for person in service.people.all()]


@router.post("", status_code=201)
@audit.change
async def add_person(caller: TheCaller, service: TheService, request: AddPerson) -> PersonInfo:
    """Give a person a slot: a uid and a home for their sessions. For administrators."""
    return service.describe(await service.add(caller, request))


@router.get("/{name}")
@audit.read
async def get_person(
    caller: TheCaller,
    service: TheService,
    overview: Annotated[Overview, provided(Overview)],
    name: str,
) -> PersonInfo:
    """Show a person's uid, Unix account, rights and git identity.

    The person and administrators also get their projects, and what they have spent.
    """
    person = service.people.get(name)
    info = _shown_to(caller, service, person)
    return overview.with_projects_and_spend(person, info) if _sees_all(caller, person) else info


@router.patch("/{name}")
@audit.revocation_if(_only_drops_admin)
async def change_person(
    caller: TheCaller, service: TheService, name: str, request: ChangePerson
) -> PersonInfo:
    """Change a person's git identity, toolchains or default account, or their rights.

    Rights and limits are for an administrator to change.
    Taking away a Unix account or administrator's rights stops that person's sessions.
    """
    return service.describe(await service.change(caller, service.people.get(name), request))


@router.post("/{name}/suspend")
@audit.revocation
async def suspend_person(caller: TheCaller, service: TheService, name: str) -> PersonInfo:
    """Stop all that a person runs, and refuse their calls. All that they have stored stays."""
    return service.describe(await service.set_suspended(caller, service.people.get(name), True))


@router.post("/{name}/unsuspend")
@audit.change
async def unsuspend_person(caller: TheCaller, service: TheService, name: str) -> PersonInfo:
    """Let a suspended person back in, with the roles and rights that they had."""
    return service.describe(await service.set_suspended(caller, service.people.get(name), False))


@router.delete("/{name}")
@audit.revocation_if(lambda request, _: "transfer_to" not in request.query_params)
async def remove_person(
    caller: TheCaller, service: TheService, name: str, transfer_to: str | None = None
) -> RemovedPerson:
    """Remove a person, stop their sessions and archive their homes. The uid is never reused.

    If they own projects, `transfer_to` must name the person who gets them.
    """
    heir = None if transfer_to is None else service.people.get(transfer_to)
    return await service.remove(caller, service.people.get(name), heir)
