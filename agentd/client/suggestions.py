"""Calls about suggestions."""

from agentd.client.connection import Calls, route
from agentd.protocol.suggestions import Suggest, SuggestionInfo


class SuggestionCalls(Calls):
    def all(self, project: str | None = None, *, decided_too: bool = False) -> list[SuggestionInfo]:
        kind = list[SuggestionInfo]
        return self._call(kind, "GET", "/suggestions", project=project, all=decided_too)

    def get(self, number: int) -> SuggestionInfo:
        return self._call(SuggestionInfo, "GET", route("suggestions", str(number)))

    def add(self, request: Suggest) -> SuggestionInfo:
        return self._call(SuggestionInfo, "POST", "/suggestions", request)

    def apply(self, number: int) -> SuggestionInfo:
        return self._call(SuggestionInfo, "POST", route("suggestions", str(number), "apply"))

    def dismiss(self, number: int) -> SuggestionInfo:
        return self._call(SuggestionInfo, "POST", route("suggestions", str(number), "dismiss"))
