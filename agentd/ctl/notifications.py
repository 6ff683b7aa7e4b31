"""`agentctl notify`: where a person's notifications go."""

import click

from agentd.client import Client
from agentd.ctl import output
from agentd.ctl.private import with_daemon
from agentd.ctl.secrets import read_value
from agentd.protocol.notifications import NotificationKind, SetWebhook, WebhookFormat, WebhookInfo


def _show(webhook: WebhookInfo, as_json: bool) -> None:
    if as_json:
        return output.print_json(webhook)
    shown = {name: getattr(webhook, name) for name in ("host", "format", "kinds", "pending")}
    shown |= {"last_sent": output.moment(webhook.last_sent_at), "last_failure": None}
    if failure := webhook.last_failure:
        shown["last_failure"] = f"{output.moment(failure.at)}: {failure.cause}; {failure.remedy}"
    output.fields(shown)


@click.group()
def notify() -> None:
    """Be told of a waiting agent and of a budget, in a chat or on your phone.

    \b
    Example:
      agentctl notify set < url.txt
    """


@notify.command("set", context_settings={"allow_extra_args": True})
@click.option(
    "--kind",
    "kinds",
    type=click.Choice([kind.value for kind in NotificationKind]),
    multiple=True,
    help="Send only the kinds that are named. By default, all.",
)
@click.option(
    "--format",
    "its_format",
    type=click.Choice([each.value for each in WebhookFormat]),
    help="What the receiver takes. By default it follows from the URL, or else is json.",
)
@output.json_option
@click.pass_context
def set_webhook(
    context: click.Context, kinds: tuple[str, ...], its_format: str | None, as_json: bool
) -> None:
    """Set your webhook. Its URL is read from standard input, and an empty one keeps the last.

    \b
    Examples:
      agentctl notify set
      agentctl notify set --kind session.waiting --kind budget.spent < url.txt
    """
    if context.args:  # click's own complaint would repeat the URL
        raise click.UsageError("the URL goes on standard input, never on the command line")
    client: Client = context.obj
    with_daemon(client, client.daemon.status)
    request = SetWebhook(
        read_value("The webhook's URL").strip() or None,
        WebhookFormat(its_format) if its_format else None,
        tuple(map(NotificationKind, kinds)) or None,
    )
    _show(client.notifications.set(request), as_json)
    if not as_json:
        output.tell("`agentctl notify test` sends a message there now")


@notify.command()
@output.json_option
@click.pass_obj
def show(client: Client, as_json: bool) -> None:
    """Show your webhook's host, what is pending, and the last failure.

    \b
    Example:
      agentctl notify show
    """
    _show(with_daemon(client, client.notifications.get), as_json)


@notify.command()
@output.json_option
@click.pass_obj
def test(client: Client, as_json: bool) -> None:
    """Send a message to your webhook now, and say why if that fails.

    \b
    Example:
      agentctl notify test
    """
    webhook = with_daemon(client, client.notifications.test)
    if as_json:
        output.print_json(webhook)
    else:
        output.tell(f"{webhook.host} took the message")


@notify.command()
@output.json_option
@click.pass_obj
def remove(client: Client, as_json: bool) -> None:
    """Remove your webhook, and what is pending for it.

    \b
    Example:
      agentctl notify remove
    """
    removed = with_daemon(client, client.notifications.remove)
    if as_json:
        output.print_json(removed)
