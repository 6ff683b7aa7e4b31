"""Calls about a shared folder."""

from urllib.parse import urlencode

from agentd.client.connection import Calls, route
from agentd.protocol.sharing import HeldInfo, LeaseInfo, ReviewTrust, TrustItem, TrustReview


class FolderCalls(Calls):
    def leases(self, project: str | None = None) -> list[LeaseInfo]:
        query = f"?{urlencode({'project': project})}" if project else ""
        return self._call(list[LeaseInfo], "GET", f"/leases{query}")

    def held(self) -> list[HeldInfo]:
        return self._call(list[HeldInfo], "GET", "/held")

    def held_changes(self, project: str, person: str) -> list[TrustItem]:
        return self._call(list[TrustItem], "GET", route("held", project, person))

    def trust(self, request: ReviewTrust) -> TrustReview:
        return self._call(TrustReview, "POST", "/trust", request)
