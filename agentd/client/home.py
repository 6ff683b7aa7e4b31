"""Calls about the caller's home."""

import json
from contextlib import suppress

from agentd.client.connection import Calls, route
from agentd.protocol import wire
from agentd.protocol.home import AcceptHomeChanges, HomeChange, RevertedHome, RevertHomeChanges
from agentd.protocol.home_import import HomeImport, ImportBegun, ImportedFile, ImportRules


class HomeCalls(Calls):
    def changes(self) -> list[HomeChange]:
        return self._call(list[HomeChange], "GET", route("home", "changes"))

    def accept(self, request: AcceptHomeChanges) -> list[HomeChange]:
        return self._call(list[HomeChange], "POST", route("home", "changes", "accept"), request)

    def revert(self, request: RevertHomeChanges) -> RevertedHome:
        return self._call(RevertedHome, "POST", route("home", "changes", "revert"), request)

    def import_rules(self) -> ImportRules:
        return self._call(ImportRules, "GET", route("home", "import"))

    def bring_in(self, request: HomeImport) -> list[ImportedFile]:
        """Write files into the home, and keep what sessions have changed there."""
        path = route("home", "import")
        begun, (pipe,) = self._connection.call_with_descriptors(ImportBegun, "POST", path)
        with suppress(BrokenPipeError), open(pipe, "w") as stream:  # finishing gives the cause
            json.dump(wire.encode(request), stream)
        return self._call(list[ImportedFile], "POST", route("home", "import", begun.id, "finish"))
