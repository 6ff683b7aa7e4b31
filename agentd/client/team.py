"""Calls about the team's file."""

from agentd.client.connection import Calls
from agentd.protocol.team import AppliedTeam, ApplyTeam, ExportedTeam


class TeamCalls(Calls):
    def apply(self, toml: str, *, dry_run: bool = False, prune: bool = False) -> AppliedTeam:
        path = "/team/dry-run" if dry_run else "/team/apply"
        return self._call(AppliedTeam, "POST", path, ApplyTeam(toml, prune))

    def export(self, *, env_values: bool = False) -> ExportedTeam:
        return self._call(ExportedTeam, "GET", "/team", env_values=env_values)
