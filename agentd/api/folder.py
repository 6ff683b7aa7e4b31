"""A shared folder's leases, and what the caller trusts in it."""

from typing import Annotated

from fastapi import APIRouter

from agentd.api.peers import TheCaller, provided
from agentd.features.workspace.trust import Oversight
from agentd.protocol.sharing import LeaseInfo, ReviewTrust, TrustReview

router = APIRouter(tags=["folder"])

TheOversight = Annotated[Oversight, provided(Oversight)]


@router.get("/leases")
async def list_leases(
    caller: TheCaller, oversight: TheOversight, project: str | None = None
) -> list[LeaseInfo]:
    """Of one project, or of all that the caller has a role in."""
    return oversight.leases(caller, project)


@router.post("/trust")
async def review_trust(
    caller: TheCaller, oversight: TheOversight, request: ReviewTrust
) -> TrustReview:
    """List the files that need the caller's trust, after accepting or revoking those named."""
    return oversight.review(caller, request)
