"""A shared folder's leases, and what the caller trusts in it."""

from typing import Annotated

from fastapi import APIRouter

from agentd.api.peers import TheCaller, provided
from agentd.features.workspace.trust import TrustService
from agentd.protocol.sharing import LeaseInfo, ReviewTrust, TrustReview

router = APIRouter(tags=["folder"])

TheTrustService = Annotated[TrustService, provided(TrustService)]


@router.get("/leases")
async def list_leases(
    caller: TheCaller, trust_service: TheTrustService, project: str | None = None
) -> list[LeaseInfo]:
    """Of one project, or of all that the caller has a role in."""
    return trust_service.leases(caller, project)


@router.post("/trust")
async def review_trust(
    caller: TheCaller, trust_service: TheTrustService, request: ReviewTrust
) -> TrustReview:
    """List the files that need the caller's trust, after accepting or revoking those named."""
    return trust_service.review(caller, request)
