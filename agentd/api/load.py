"""What live sessions are using."""

from typing import Annotated

from fastapi import APIRouter

from agentd.api import audit
from agentd.api.peers import TheCaller, provided
from agentd.features.limits.load import Gauges
from agentd.protocol.load import Load

router = APIRouter(tags=["sessions"])


@router.get("/load")
@audit.read
async def get_load(
    caller: TheCaller, gauges: Annotated[Gauges, provided(Gauges)], project: str | None = None
) -> list[Load]:
    """Show the CPU time, memory, tokens and cost of the sessions that GET /v1/sessions lists."""
    return await gauges.read(caller, project)
