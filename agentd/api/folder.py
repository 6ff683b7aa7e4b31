"""A shared folder's leases, and what the caller trusts in it."""

from typing import Annotated, Any

from fastapi import APIRouter, Request

from agentd.api import audit
from agentd.api.peers import TheCaller, provided
from agentd.features.workspace.trust import TrustService
from agentd.protocol.sharing import HeldInfo, LeaseInfo, ReviewTrust, TrustItem, TrustReview

router = APIRouter(tags=["folder"])

TheTrustService = Annotated[TrustService, provided(TrustService)]


def _only_lists_or_revokes(request: Request, details: dict[str, Any]) -> bool:
    return not any(details.get(name) for name in ("accept", "apply", "discard"))


@router.get("/leases")
@audit.read
async def list_leases(
    caller: TheCaller, trust_service: TheTrustService, project: str | None = None
) -> list[LeaseInfo]:
    """List the leased paths of one project, or of every project that the caller has a role in."""
    return trust_service.leases(caller, project)


@router.get("/held")
@audit.read
async def list_held(caller: TheCaller, trust_service: TheTrustService) -> list[HeldInfo]:
    """List where the caller holds changes, and who holds some in the projects that they own."""
    return await trust_service.holders(caller)


@router.get("/held/{project}/{person}")
@audit.read
async def list_held_changes(
    caller: TheCaller, trust_service: TheTrustService, project: str, person: str
) -> list[TrustItem]:
    """List the changes that one person's sessions hold in a project, with their diffs."""
    review = await trust_service.review(caller, ReviewTrust(project, held=True, held_by=person))
    return [item for item in review.items if item.held_by]


@router.post("/trust")
@audit.revocation_if(_only_lists_or_revokes)
async def review_trust(
    caller: TheCaller, trust_service: TheTrustService, request: ReviewTrust
) -> TrustReview:
    """Accept or revoke trust in files, apply or discard held changes, and list what is left."""
    return await trust_service.review(caller, request)
