"""Who uses the disk."""

from typing import Annotated

from fastapi import APIRouter

from agentd.api import audit
from agentd.api.peers import TheCaller, ThePeer, provided
from agentd.features.disk.reports import DiskReports
from agentd.protocol.disk import DiskReport

router = APIRouter(tags=["disk"])


@router.get("/disk")
@audit.read
async def get_disk(
    caller: TheCaller, peer: ThePeer, reports: Annotated[DiskReports, provided(DiskReports)]
) -> DiskReport:
    """Measure what the caller and the projects that they own keep on disk, and what can be freed.

    An administrator sees all. Every file is looked at, which may take long. Disconnecting ends it.
    """
    async with peer.while_connected():
        return await reports.measure(caller)
