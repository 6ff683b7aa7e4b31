"""Suggestions, and the guests of Crews: what people decide of the calls that agents make."""

from typing import Annotated

from fastapi import APIRouter, Path

from agentd.api import audit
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
@audit.read
async def list_suggestions(
    caller: TheCaller, suggestions: TheSuggestions, project: str | None = None, all: bool = False
) -> list[SuggestionInfo]:
    """List the open suggestions made by or to the caller, and with `all` the decided ones too."""
    return suggestions.listed(caller, project, decided_too=all)


@router.post("/suggestions", status_code=201)
@audit.change
async def add_suggestion(
    caller: TheCaller, suggestions: TheSuggestions, request: Suggest
) -> SuggestionInfo:
    """Propose a change to a project, in words and optionally as a patch."""
    return suggestions.suggest(caller, request)


@router.get("/suggestions/{number}")
@audit.read
async def get_suggestion(
    caller: TheCaller, suggestions: TheSuggestions, number: Number
) -> SuggestionInfo:
    """Show one suggestion in full, with its patch."""
    return suggestions.get(caller, number)


@router.post("/suggestions/{number}/apply")
@audit.change
async def apply_suggestion(
    caller: TheCaller, suggestions: TheSuggestions, number: Number
) -> SuggestionInfo:
    """Apply the suggested patch, allow the host or grant the path, with the caller's rights."""
    return await suggestions.apply(caller, number)


@router.post("/suggestions/{number}/dismiss")
@audit.change
async def dismiss_suggestion(
    caller: TheCaller, suggestions: TheSuggestions, number: Number
) -> SuggestionInfo:
    """Close an open suggestion without applying it."""
    return suggestions.dismiss(caller, number)


@router.get("/projects/{project}/guests")
@audit.read
async def list_guests(caller: TheCaller, guests: TheGuests, project: str) -> list[Guest]:
    """List the projects whose sessions may ask this Crew."""
    return guests.listed(caller, project)


@router.put("/projects/{project}/guests/{guest}")
@audit.change
async def add_guest(caller: TheCaller, guests: TheGuests, project: str, guest: str) -> list[Guest]:
    """Let the sessions of the project `guest` ask this Crew."""
    return guests.add(caller, project, guest)


@router.delete("/projects/{project}/guests/{guest}")
@audit.revocation
async def remove_guest(
    caller: TheCaller, guests: TheGuests, project: str, guest: str
) -> list[Guest]:
    """Stop the project `guest` from asks this Crew, and end the answers under way."""
    return await guests.remove(caller, project, guest)
