"""`agentctl home import`: finding a person's own set-up, with their own rights."""

from agentd.client import Client
from agentd.ctl import output
from agentd.errors import AgentdError


def propose(client: Client, person: str | None, *, asks: bool) -> None:
    """Offer the import to a person who has not yet answered."""
    if person is None or not client.connection.is_own_account:
        return
    try:
        if not (rules := client.home.import_rules()).answered:
            from agentd.ctl.importing import command  # not at the top: it would slow every `run`

            command.offer(client, rules, asks=asks)
    except AgentdError as error:
        if error.code != "not_found":  # a daemon of an earlier version
            output.tell(f"your set-up is not imported: {error.cause}; see `agentctl home import`")
