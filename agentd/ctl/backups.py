"""`agentctl backup` and `restore`."""

import click

from agentd.client import Client, NoDaemon
from agentd.ctl import output
from agentd.ctl.options import PATH
from agentd.protocol.service import MakeBackup, Restore


@click.command()
@click.argument("file", type=PATH)
@click.option("--no-homes", is_flag=True, help="Leave people's homes and checkpoints out.")
@click.option("--replace", is_flag=True, help="Replace FILE, once the new one is complete.")
@output.json_option
@click.pass_obj
def backup(client: Client, file: str, no_homes: bool, replace: bool, as_json: bool) -> None:
    """Write the daemon's state to a file, while sessions keep running.

    The file holds every secret and login, unencrypted. Projects' folders and the settings are not
    in it.

    \b
    Example:
      sudo agentctl backup /var/backups/agentd.tar.gz --replace
    """
    request = MakeBackup(file, homes=not no_homes, replace=replace)
    made = client.service.backup(request)
    output.tell(*made.remarks)
    if as_json:
        output.print_json(made)
    else:
        print(f"wrote {made.size:,} bytes to {output.cell(made.path)}")


@click.command()
@click.argument("file", type=PATH)
@click.option("--stop-sessions", is_flag=True, help="Required if any session is live.")
@click.pass_obj
def restore(client: Client, file: str, stop_sessions: bool) -> None:
    """Replace the daemon's state with a backup. The old state is kept.

    \b
    Example:
      sudo agentctl restore /var/backups/agentd.tar.gz --stop-sessions
    """
    try:
        state_dir = client.daemon.status().state_dir
    except NoDaemon as error:
        remedy = "start it, or if it cannot start, run `agentd --restore FILE`"
        raise NoDaemon(error.code, error.cause, remedy) from None
    client.service.restore(Restore(file, stop_sessions))
    print(f"restored; what it replaced is in {output.cell(state_dir)}/replaced")
