"""Server-sent events: how one is written, and where a client resumes."""

from typing import Annotated

from fastapi import Depends, Header, Query

MEDIA_TYPE = "text/event-stream"
_MAX_ID = 2**63 - 1


def frame(id: int, type: str, json: str) -> str:
    """Neither `type` nor `json` may hold a line break."""
    return f"id: {id}\nevent: {type}\ndata: {json}\n\n"


async def _after(
    last_event_id: Annotated[
        int | None, Header(ge=0, le=_MAX_ID, description="Takes the place of `after`.")
    ] = None,
    after: Annotated[
        int | None, Query(ge=0, le=_MAX_ID, description="Begin with the event after this one.")
    ] = None,
) -> int | None:
    """The header wins: a client that reconnects sends it along with its first URL."""
    return after if last_event_id is None else last_event_id


After = Annotated[int | None, Depends(_after)]
"""The id of the last event that the client has, if it names one."""
