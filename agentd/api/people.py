"""The slot table."""

from dataclasses import replace
from typing import Annotated

from fastapi import APIRouter

from agentd.api.peers import TheCaller, provided
from agentd.features.admin.people import Staffing
from agentd.people.callers import Caller
from agentd.people.slots import Person
from agentd.protocol.people import AddPerson, ChangePerson, PersonInfo, RemovedPerson

router = APIRouter(prefix="/people", tags=["people"])

TheStaffing = Annotated[Staffing, provided(Staffing)]


def _shown_to(caller: Caller, staffing: Staffing, person: Person) -> PersonInfo:
    """Colleagues may know of each other, in order to share, but not where each keeps things."""
    info = staffing.describe(person)
    return info if caller.admin or caller.uid == person.uid else replace(info, toolchains=None)


@router.get("")
async def list_people(caller: TheCaller, staffing: TheStaffing) -> list[PersonInfo]:
    return [_shown_to(caller, staffing, person) for person in staffing.people.all()]


@router.post("", status_code=201)
async def add_person(caller: TheCaller, staffing: TheStaffing, request: AddPerson) -> PersonInfo:
    return staffing.describe(staffing.add(caller, request))


@router.get("/{name}")
async def get_person(caller: TheCaller, staffing: TheStaffing, name: str) -> PersonInfo:
    return _shown_to(caller, staffing, staffing.people.get(name))


@router.patch("/{name}")
async def change_person(
    caller: TheCaller, staffing: TheStaffing, name: str, request: ChangePerson
) -> PersonInfo:
    return staffing.describe(await staffing.change(caller, staffing.people.get(name), request))


@router.delete("/{name}")
async def remove_person(caller: TheCaller, staffing: TheStaffing, name: str) -> RemovedPerson:
    """Stop their sessions and archive their homes. The uid is never given out again."""
    return await staffing.remove(caller, staffing.people.get(name))
