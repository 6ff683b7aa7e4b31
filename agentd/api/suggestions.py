"""Suggestions, and the guests of Crews: what people decide of the calls that agents make."""

from typing import Annotated

from fastapi import APIRouter, Path

from agentd.api.peers import TheCaller, provided
from agentd.features.bridge.guests import Guests
from agentd.features.bridge.suggestions import Suggestions
from agentd.protocol.guests import Guest
from agentd.protocol.suggestions import Suggest, SuggestionInfo

router = APIRouter(tags=["bridge"])

TheSuggestions = Annotated[Suggestions, provided(Suggestions)]
TheGuests = Annotated[Guests, provided(Guests)]
Number = Annotated[int, Path(ge=1, lt=2**63)]


@router.get("/suggestions")
async def list_suggestions(
    caller: TheCaller, suggestions: TheSuggestions, project: str | None = None, all: bool = False
) -> list[SuggestionInfo]:
    """The open ones that the caller made, or that were made to them; with `all`, the rest too."""
    return suggestions.listed(caller, project, decided_too=all)


@router.post("/suggestions", status_code=201)
async def add_suggestion(
    caller: TheCaller, suggestions: TheSuggestions, request: Suggest
) -> SuggestionInfo:
    return suggestions.suggest(caller, request)


@router.get("/suggestions/{number}")
async def get_suggestion(
    caller: TheCaller, suggestions: TheSuggestions, number: Number
) -> SuggestionInfo:
    return suggestions.get(caller, number)


@router.post("/suggestions/{number}/apply")
async def apply_suggestion(
    caller: TheCaller, suggestions: TheSuggestions, number: Number
) -> SuggestionInfo:
    """Apply its patch, allow its host or grant its path, with the caller's own rights."""
    return await suggestions.apply(caller, number)


@router.post("/suggestions/{number}/dismiss")
async def dismiss_suggestion(
    caller: TheCaller, suggestions: TheSuggestions, number: Number
) -> SuggestionInfo:
    return suggestions.dismiss(caller, number)


@router.get("/projects/{project}/guests")
async def list_guests(caller: TheCaller, guests: TheGuests, project: str) -> list[Guest]:
    return guests.listed(caller, project)


@router.put("/projects/{project}/guests/{guest}")
async def add_guest(caller: TheCaller, guests: TheGuests, project: str, guest: str) -> list[Guest]:
    """Let the sessions of the project `guest` ask this Crew."""
    return guests.admit(caller, project, guest)


@router.delete("/projects/{project}/guests/{guest}")
async def remove_guest(
    caller: TheCaller, guests: TheGuests, project: str, guest: str
) -> list[Guest]:
    """Also ends the answers that are under way."""
    return await guests.turn_out(caller, project, guest)
