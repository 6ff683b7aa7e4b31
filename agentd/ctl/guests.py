"""`agentctl guests`: which projects may ask a Crew."""

import click

from agentd.client import Client
from agentd.client.guests import GuestCalls
from agentd.ctl import output


@click.command()
@click.argument("crew")
@click.option("--add", multiple=True, metavar="PROJECT", help="Let its sessions ask this Crew.")
@click.option("--remove", multiple=True, metavar="PROJECT", help="Stop it from asking, at once.")
@output.json_option
@click.pass_obj
def guests(
    client: Client, crew: str, add: tuple[str, ...], remove: tuple[str, ...], as_json: bool
) -> None:
    """List or change the projects whose agents may ask a Crew.

    Everyone who works in such a project can then learn, by asking, whatever the Crew can read.

    \b
    Example:
      agentctl guests handbook --add support
    """
    calls = GuestCalls(client.connection)
    for guest in remove:
        calls.remove(crew, guest)
    for guest in add:
        calls.add(crew, guest)
    listed = calls.all(crew)
    if as_json:
        output.print_json(listed)
    else:
        output.table(("crew", "guest"), ((entry.crew, entry.guest) for entry in listed))
