"""`agentctl reload` and `metrics`."""

import click

from agentd.client import Client
from agentd.ctl import output


@click.command()
@output.json_option
@click.pass_obj
def reload(client: Client, as_json: bool) -> None:
    """Read the settings and the profiles again. If any is refused, all stay as they were.

    \b
    Example:
      sudo agentctl reload
    """
    reloaded = client.service.reload()
    if as_json:
        output.print_json(reloaded)
    else:
        print(f"reloaded; settings that changed: {', '.join(reloaded.changed) or 'none'}")


@click.command()
@click.pass_obj
def metrics(client: Client) -> None:
    """Print the daemon's metrics, in Prometheus's text format.

    \b
    Example:
      sudo agentctl metrics | grep ^agentd_sessions
    """
    print(client.service.metrics(), end="")
