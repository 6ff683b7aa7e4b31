"""`agentctl token`: the tokens with which scripts, bots and browsers call from elsewhere."""

from collections.abc import Sequence

import click

from agentd.client import Client
from agentd.ctl import output
from agentd.ctl.options import Parsed
from agentd.ctl.private import with_daemon
from agentd.protocol.tokens import CreateToken, TokenInfo, TokenScope
from agentd.protocol.units import parse_duration


def _print(tokens: Sequence[TokenInfo]) -> None:
    headings = "id", "name", "person", "kind", "scope", "projects", "for", "expires"
    output.table(headings, map(_row, tokens))


def _row(token: TokenInfo) -> tuple[object, ...]:
    projects = "all" if token.projects is None else token.projects
    about = token.id, token.name, token.person, token.kind, token.scope
    return *about, projects, token.speaks_for, output.moment(token.expires_at)


@click.group()
def token() -> None:
    """Make tokens, for scripts and bots that call from elsewhere.

    A token has its person's rights in projects, and none on the daemon's host.

    \b
    Example:
      agentctl token create ci --scope chat -p shop
    """


@token.command("create")
@click.argument("name")
@click.option(
    "--scope",
    type=click.Choice([scope.value for scope in TokenScope]),
    help="Only look, also talk to agents, or also run commands and change things (the default).",
)
@click.option("-p", "--project", "projects", multiple=True, metavar="NAME", help="Only this one.")
@click.option("--expires", type=Parsed("duration", parse_duration), help="After this long (30d).")
@click.option(
    "--for",
    "speaks_for",
    multiple=True,
    metavar="PERSON",
    help="Administrators: make a bot's token, which speaks for this person in channel turns.",
)
@output.json_option
@click.pass_obj
def create_token(
    client: Client,
    name: str,
    scope: str | None,
    projects: tuple[str, ...],
    expires: float | None,
    speaks_for: tuple[str, ...],
    as_json: bool,
) -> None:
    """Make a token and print it. It is never shown again.

    \b
    Examples:
      agentctl token create ci -p shop --expires 90d
      agentctl --as helpdesk token create slack -p shop --for alice --for bob
    """
    request = CreateToken(name, TokenScope(scope) if scope else None, projects, expires, speaks_for)
    with_daemon(client, client.daemon.status)
    made = client.tokens.create(request)
    if as_json:
        return output.print_json(made)
    print(made.token)
    output.tell(f"it is shown only now, and expires at {output.moment(made.info.expires_at)}")


@token.command("list")
@output.json_option
@click.pass_obj
def list_tokens(client: Client, as_json: bool) -> None:
    """List your tokens and signed-in browsers. An administrator gets everybody's.

    \b
    Example:
      agentctl token list
    """
    found = with_daemon(client, client.tokens.all)
    output.print_json(found) if as_json else _print(found)


@token.command("revoke")
@click.argument("id_or_name", metavar="TOKEN")
@output.json_option
@click.pass_obj
def revoke_token(client: Client, id_or_name: str, as_json: bool) -> None:
    """End a token at once, with all that it has open and the tokens that were made with it.

    Give its name or its id. A browser's, or another person's, needs the id.

    \b
    Example:
      agentctl token revoke ci
    """
    with_daemon(client, client.daemon.status)
    revoked = client.tokens.revoke(id_or_name)
    output.print_json(revoked) if as_json else _print([revoked])
