"""The slot table."""

from dataclasses import replace
from typing import Annotated

from fastapi import APIRouter

from agentd.api.peers import TheCaller, provided
from agentd.features.admin.people import PeopleService
from agentd.people.callers import Caller
from agentd.people.slots import Person
from agentd.protocol.people import AddPerson, ChangePerson, PersonInfo, RemovedPerson

router = APIRouter(prefix="/people", tags=["people"])

ThePeopleService = Annotated[PeopleService, provided(PeopleService)]


def _shown_to(caller: Caller, people_service: PeopleService, person: Person) -> PersonInfo:
    """Colleagues may know of each other, in order to share, but not where each keeps things."""
    info = people_service.describe(person)
    return info if caller.admin or caller.uid == person.uid else replace(info, toolchains=None)


@router.get("")
async def list_people(caller: TheCaller, people_service: ThePeopleService) -> list[PersonInfo]:
    return [_shown_to(caller, people_service, person) for person in people_service.people.all()]


@router.post("", status_code=201)
async def add_person(
    caller: TheCaller, people_service: ThePeopleService, request: AddPerson
) -> PersonInfo:
    return people_service.describe(people_service.add(caller, request))


@router.get("/{name}")
async def get_person(caller: TheCaller, people_service: ThePeopleService, name: str) -> PersonInfo:
    return _shown_to(caller, people_service, people_service.people.get(name))


@router.patch("/{name}")
async def change_person(
    caller: TheCaller, people_service: ThePeopleService, name: str, request: ChangePerson
) -> PersonInfo:
    return people_service.describe(
        await people_service.change(caller, people_service.people.get(name), request)
    )


@router.delete("/{name}")
async def remove_person(
    caller: TheCaller, people_service: ThePeopleService, name: str
) -> RemovedPerson:
    """Stop their sessions and archive their homes. The uid is never given out again."""
    return await people_service.remove(caller, people_service.people.get(name))
