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
async def get_load(caller: TheCaller, gauges: Annotated[Gauges, provided(Gauges)]) -> list[Load]:
    """Show the CPU time, memory and tokens of each live session that the caller may see."""
    return await gauges.read(caller)
