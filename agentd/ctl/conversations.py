"""`agentctl conversations`, `transcript`, `cancel` and `answer`."""

import time

import click

from agentd.client import Client
from agentd.ctl import output
from agentd.ctl.private import with_past

_NUMBER = click.IntRange(1, 2**53)


@click.group(invoke_without_command=True)
@output.project_filter
@output.json_option
@click.pass_context
def conversations(context: click.Context, project: str | None, as_json: bool) -> None:
    """List your conversations, put one to sleep, or remove one.

    \b
    Examples:
      agentctl conversations
      agentctl conversations remove review
    """
    if context.invoked_subcommand is None:
        context.invoke(list_conversations, project=project, as_json=as_json)


@conversations.command("list")
@output.project_filter
@output.json_option
@click.pass_obj
def list_conversations(client: Client, project: str | None, as_json: bool) -> None:
    """List your conversations; for an administrator, everybody's.

    \b
    Example:
      agentctl conversations list --json
    """
    found, now = with_past(client, lambda: client.conversations.all(project=project)), time.time()
    if as_json:
        return output.print_json(found)
    output.table(
        ("id", "name", "person", "project", "agent", "state", "turns", "quiet for"),
        (
            (
                *(each.id, each.name, each.person, each.project, each.agent),
                f"{each.state} ({each.queued} queued)" if each.queued else each.state,
                each.turns,
                output.age(now - max(each.updated_at, each.started_at)),
            )
            for each in found
        ),
    )


@conversations.command()
@click.argument("name")
@output.json_option
@click.pass_obj
def sleep(client: Client, name: str, as_json: bool) -> None:
    """End an idle conversation's session, to free its memory. The next message wakes it.

    \b
    Example:
      agentctl conversations sleep review
    """
    asleep = with_past(client, lambda: client.conversations.sleep(name))
    if as_json:
        output.print_json(asleep)


@conversations.command()
@click.argument("name", metavar="NAME...", nargs=-1, required=True)
@click.pass_obj
def remove(client: Client, name: tuple[str, ...]) -> None:
    """Stop conversations, and delete their transcripts. Their changes to files stay.

    \b
    Example:
      agentctl conversations remove review
    """
    found = with_past(client, lambda: [client.conversations.get(each).id for each in name])
    with output.progress("removing"):
        for its_id in dict.fromkeys(found):
            client.conversations.remove(its_id)


@click.command()
@click.argument("name")
@click.option("-f", "--follow", is_flag=True, help="Go on printing events as they come.")
@click.option(
    "--after", type=click.IntRange(0, 2**53), default=0, metavar="N", help="After event N."
)
@click.option("--last", type=_NUMBER, metavar="N", help="Only the last N events.")
@click.option("--full", is_flag=True, help="Do not cut tool calls' output and diffs short.")
@output.json_option
@click.pass_obj
def transcript(
    client: Client, name: str, follow: bool, after: int, last: int | None, full: bool, as_json: bool
) -> None:
    """Print what was said and done in a conversation, or in an agent's session.

    With --json it prints an array of events; with --follow too, one event to a line.

    \b
    Examples:
      agentctl transcript review
      agentctl transcript review --follow --last 20
    """
    from agentd.ctl.chat.view import JsonView, View

    calls = client.conversations
    stored = with_past(client, lambda: calls.transcript(name, after=after, last=last))
    if as_json and not follow:
        return output.print_json(stored)
    with JsonView() if as_json else View(full=full) as view:
        for event in stored:
            view.show(event)
        if follow:
            for event in calls.events(name, after=stored[-1].number if stored else after):
                view.show(event)


@click.command()
@click.argument("name")
@click.option("--turn", type=_NUMBER, metavar="N", help="Only this turn.")
@output.json_option
@click.pass_obj
def cancel(client: Client, name: str, turn: int | None, as_json: bool) -> None:
    """End a conversation's running turn, with its commands, and drop the queued ones.

    A project's owner can do that to a colleague's, by the id that `conversations -p` shows.

    \b
    Example:
      agentctl cancel review
    """
    with output.progress("cancelling"):
        ended = with_past(client, lambda: client.conversations.cancel(name, turn))
    if as_json:
        return output.print_json(ended)
    for each in ended:
        print(f"turn {each.number}: {each.state}")
    if not ended:
        output.tell("there is nothing to cancel")


@click.command()
@click.argument("name")
@click.argument("values", metavar="[[FIELD=]VALUE]...", nargs=-1)
@click.option("--show", is_flag=True, help="Only show the question and its id.")
@click.option("--id", "wanted", metavar="ID", help="Only if this question is still open.")
@output.json_option
@click.pass_obj
def answer(
    client: Client,
    name: str,
    values: tuple[str, ...],
    show: bool,
    wanted: str | None,
    as_json: bool,
) -> None:
    """Show the question that a conversation's agent asks, and answer it.

    A VALUE is a choice's number or text, or free text. With none, it asks on the terminal. `deny`
    declines a question.

    \b
    Examples:
      agentctl answer review 2
      agentctl answer review database=Postgres "notes=keep the old tables"
    """
    from agentd.ctl.chat import driving

    conversation = with_past(client, lambda: client.conversations.get(name))
    request = driving.show_request(conversation, wanted, as_json=as_json)
    if not show:
        driving.answer(client, conversation, request, values)
