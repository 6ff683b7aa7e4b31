"""`agentctl provider`: the services that the key broker passes model calls to."""

import click

from agentd.client import Client
from agentd.ctl import output
from agentd.ctl.private import with_daemon


@click.group()
def provider() -> None:
    """See the model providers. An administrator adds one in the settings.

    \b
    Example:
      agentctl run -a codex --provider openrouter
    """


@provider.command("list")
@output.json_option
@click.pass_obj
def list_providers(client: Client, as_json: bool) -> None:
    """List the providers. `secret set NAME` stores a key for one.

    \b
    Example:
      agentctl provider list
    """
    providers = with_daemon(client, client.secrets.providers)
    if as_json:
        return output.print_json(providers)
    rows = ((each.name, each.api, each.needs_key, each.url) for each in providers)
    output.table(("name", "api", "needs key", "url"), rows)
