"""`agentctl secret`: keys and other secrets."""

import getpass
import sys
from dataclasses import fields
from typing import Any

import click

from agentd.client import Client
from agentd.client.secrets import SecretCalls
from agentd.ctl import names, output
from agentd.ctl.options import Decorated
from agentd.ctl.private import with_daemon
from agentd.errors import Invalid
from agentd.protocol.secrets import MAX_BYTES, GitScope, Scope, SecretInfo


def _holder_options(command: Decorated) -> Decorated:
    command = click.option("--account", metavar="NAME", help="A shared account's.")(command)
    command = click.option("-p", "--project", metavar="NAME", help="A project's.")(command)
    return click.option("--person", metavar="NAME", help="A person's. By default, yours.")(command)


def _holder(client: Client, options: dict[str, Any]) -> tuple[Scope, str]:
    named = [(scope, options[scope]) for scope in Scope if options[scope] is not None]
    if len(named) > 1:
        raise click.UsageError("choose one of --person, --project and --account")
    you = with_daemon(client, client.daemon.status).person
    if named:
        return named[0]
    if you is None:
        raise Invalid("no_slot", "root has no slot to keep it in", "add --person or --project")
    return Scope.PERSON, you


def _git_scope(options: dict[str, Any]) -> GitScope | None:
    given = {field.name: options[field.name] for field in fields(GitScope) if options[field.name]}
    if given and "repositories" not in given:
        raise click.UsageError("--branch, --tag and --username need --repo")
    return GitScope(**given) if given else None


def _use(secret: SecretInfo) -> str:
    if secret.git is None:
        return "brokered" if secret.brokered else "on request"
    refs = [*secret.git.branches, *(f"tag {tag}" for tag in secret.git.tags)]
    rights = f"push {', '.join(refs)}" if refs else "fetch only"
    return f"brokered for {', '.join(secret.git.repositories)}: {rights}"


def read_value(name: str) -> str:
    if sys.stdin.isatty():
        return getpass.getpass(f"{name} (not shown): ")
    try:
        # Read past the limit, even after a BOM, so that the daemon refuses a longer value.
        value = sys.stdin.buffer.read(MAX_BYTES + 4).decode("utf-8-sig")
        if "\0" not in value:
            return value
    except UnicodeError:
        pass
    cause = f"the secret is not UTF-8 text of at most {MAX_BYTES} bytes"
    raise Invalid("bad_secret", cause, "save it as UTF-8, or encode it with base64")


def _show(secrets: list[SecretInfo]) -> None:
    rows = ((s.name, f"{s.scope} {s.holder}", _use(s), output.moment(s.set_at)) for s in secrets)
    output.table(("name", "of", "use", "set"), rows)


@click.group()
def secret() -> None:
    """Store providers' keys, which sessions never see, and other secrets.

    \b
    Example:
      agentctl secret set anthropic < key.txt
    """


@secret.command("set", context_settings={"allow_extra_args": True})
@click.argument("name")
@_holder_options
@click.option(
    "--repo",
    "repositories",
    metavar="URL",
    multiple=True,
    help="Keep it as a code host's token for this repository, or for all beneath URL/*.",
)
@click.option(
    "--branch", "branches", metavar="PATTERN", multiple=True, help="Let git push these branches."
)
@click.option("--tag", "tags", metavar="PATTERN", multiple=True, help="Let git push these tags.")
@click.option("--username", metavar="NAME", help="The token's user. By default, x-access-token.")
@output.json_option
@click.pass_context
def set_secret(context: click.Context, /, name: str, as_json: bool, **options: Any) -> None:
    """Store a secret, read from standard input.

    One with a name from `agentctl provider list` is that provider's key: the gateway uses it, and
    no session sees it. With --repo, the same goes for a code host's token, which the gateway adds
    to git's requests. A session gets any other secret with --secret or --secret-file.

    \b
    Examples:
      agentctl secret set anthropic
      agentctl secret set DEPLOY_TOKEN --project shop < token.txt
      agentctl secret set forge --repo https://git.example.org/team/shop --branch 'agent/*'
    """
    if context.args or "=" in name:  # click's own complaint would repeat the value
        raise click.UsageError("the value goes on standard input, never on the command line")
    client: Client = context.obj
    git = _git_scope(options)
    scope, holder = _holder(client, options)
    stored = SecretCalls(client.connection).set(scope, holder, name, read_value(name), git)
    if as_json:
        output.print_json(stored)
        return
    _show([stored])
    if git and stored.git:
        hosts = " ".join(sorted({url.split("/")[2] for url in stored.git.repositories}))
        allow = f"agentctl allow -p {holder if scope is Scope.PROJECT else 'PROJECT'} {hosts}"
        output.tell(f"new sessions use it once they may reach the host: {allow}")
    for provider in () if stored.brokered else names.known(client, "provider"):
        if name.lower().startswith(provider.lower()):
            output.tell(f"to keep a provider's key out of sessions, name it just {provider}")


@secret.command("list")
@output.json_option
@click.pass_obj
def list_secrets(client: Client, as_json: bool) -> None:
    """List the names of secrets. Their values are never shown.

    \b
    Example:
      agentctl secret list
    """
    secrets = SecretCalls(client.connection).all()
    if as_json:
        output.print_json(secrets)
    else:
        _show(secrets)


@secret.command()
@click.argument("name")
@_holder_options
@output.json_option
@click.pass_obj
def remove(client: Client, /, name: str, as_json: bool, **options: Any) -> None:
    """Remove a secret. A key stops working at once, in running sessions too.

    \b
    Example:
      agentctl secret remove anthropic --project shop
    """
    removed = SecretCalls(client.connection).remove(*_holder(client, options), name)
    if as_json:
        output.print_json(removed)
