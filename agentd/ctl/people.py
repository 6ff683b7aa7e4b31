"""`agentctl person`: the slot table."""

import os
from typing import Any

import click

from agentd.client import Client
from agentd.ctl import limits, output, toolchains
from agentd.ctl.options import PATH
from agentd.errors import Conflict
from agentd.protocol.budgets import dollars
from agentd.protocol.people import AddPerson, ChangePerson, PersonInfo, Spending
from agentd.protocol.sessions import NO_ACCOUNT

_login = click.option("--login", metavar="USER", help='Their Unix account or uid; "" for none.')
_git_name = click.option("--git-name", metavar="NAME", help="The name on their commits.")
_git_email = click.option("--git-email", metavar="EMAIL", help="The email on their commits.")
_email = click.option("--email", help="Invite them to the console, by a verified address.")
_subject = click.option("--subject", metavar="ID", help="Who they are at the OIDC provider.")


def _show(person: PersonInfo, *, as_json: bool) -> None:
    if as_json:
        return output.print_json(person)
    shown = vars(person) | {"limits": limits.shown_for(person.name, person.limits)}
    del shown["projects"], shown["spent_today"], shown["spent_this_month"]
    if person.projects is not None and person.spent_today and person.spent_this_month:
        shown["projects"] = [f"{name} ({role})" for name, role in person.projects.items()]
        shown["spent_today"] = _spending(person.spent_today)
        shown["spent_this_month"] = _spending(person.spent_this_month)
    output.fields(shown)


def _spending(spent: Spending) -> str:
    unpriced = " and calls of unknown price" if spent.cost is None else ""
    return f"{dollars(spent.known_cost)}{unpriced}, {spent.tokens:,} tokens"


@click.group()
def person() -> None:
    """Manage the people who may use this daemon.

    \b
    Example:
      agentctl person list
    """


@person.command()
@click.argument("name")
@_login
@click.option("--admin", is_flag=True, help="Give them all of root's power over agentd.")
@_git_name
@_git_email
@_email
@_subject
@output.json_option
@click.pass_obj
def add(client: Client, /, as_json: bool, **fields: Any) -> None:
    """Give a person a slot. By default they call from the Unix account of the same name.

    \b
    Example:
      agentctl person add alice --login alice
    """
    added = client.people.add(AddPerson(**fields))
    if as_json:
        output.print_json(added)
    else:
        ways = [f"calls as {added.login}"] if added.login else []
        ways += [f"signs in as {who}"] if (who := added.email or added.subject) else []
        calls = " and ".join(ways) or "has no login, so only --as reaches them"
        print(f"{added.name} has uid {added.uid}, and {output.cell(calls)}")


@person.command("list")
@output.json_option
@click.pass_obj
def list_people(client: Client, as_json: bool) -> None:
    """List the people.

    \b
    Example:
      agentctl person list --json
    """
    people = client.people.all()
    if as_json:
        return output.print_json(people)
    output.table(
        ("name", "uid", "login", "admin", "suspended"),
        ((p.name, p.uid, p.login, p.admin, p.suspended) for p in people),
    )


@person.command()
@click.argument("name")
@output.json_option
@click.pass_obj
def show(client: Client, name: str, as_json: bool) -> None:
    """Show one person. They and administrators also see their projects, and what they have spent.

    \b
    Example:
      agentctl person show alice
    """
    _show(client.people.get(name), as_json=as_json)


@person.command("set")
@click.argument("name")
@_login
@click.option("--admin/--no-admin", default=None, help="Give or take an administrator's rights.")
@_git_name
@_git_email
@_email
@_subject
@click.option("--toolchain", "added", type=PATH, multiple=True, help="Add a read-only toolchain.")
@click.option("--find-toolchains", is_flag=True, help="Add the toolchains found in your home.")
@click.option("--no-toolchains", is_flag=True, help="Remove the saved toolchains first.")
@click.option("--account", metavar="NAME", help='Their default account; "" removes it.')
@click.option(
    "--no-account", "account", flag_value=NO_ACCOUNT, help="Opt out of every default account."
)
@limits.limit_options
@limits.unset_limit_option
@output.json_option
@click.pass_obj
def change(
    client: Client,
    /,
    name: str,
    added: tuple[str, ...],
    find_toolchains: bool,
    no_toolchains: bool,
    as_json: bool,
    **fields: Any,
) -> None:
    """Change a person. Anyone may change their own git identity, toolchains and default account.

    Limits are for an administrator to set, and come before those of the person's groups.

    \b
    Examples:
      agentctl person set alice --toolchain ~/.pyenv
      agentctl person set alice --memory 16G --unset daily-time
    """
    if added or find_toolchains or no_toolchains:
        kept = () if no_toolchains else client.people.get(name).toolchains or ()
        fields["toolchains"] = (*kept, *added, *(toolchains.find() if find_toolchains else ()))
    fields["limits"] = limits.take_limits(fields) or None
    _show(client.people.change(name, ChangePerson(**fields)), as_json=as_json)


@person.command()
@click.argument("name")
@output.json_option
@click.pass_obj
def suspend(client: Client, name: str, as_json: bool) -> None:
    """Stop all that a person runs, and refuse their calls. Nothing of theirs is deleted.

    \b
    Example:
      agentctl person suspend alice
    """
    with output.progress("stopping their sessions"):
        suspended = client.people.suspend(name)
    if as_json:
        return output.print_json(suspended)
    print(f"{name} is suspended; `agentctl person unsuspend {name}` lets them back in")
    for account in client.accounts.all():
        if account.agent and account.signed_in and name in account.managers:
            output.tell(
                f"{name} manages the account {account.name}, whose login is no longer refreshed "
                f"with their install of {account.agent}; if nobody else's serves, run "
                f"`agentctl agent install {account.agent}`"
            )


@person.command()
@click.argument("name")
@output.json_option
@click.pass_obj
def unsuspend(client: Client, name: str, as_json: bool) -> None:
    """Let a suspended person back in, with all that they had.

    \b
    Example:
      agentctl person unsuspend alice
    """
    unsuspended = client.people.unsuspend(name)
    if as_json:
        return output.print_json(unsuspended)
    print(f"{name} may use agentd again")


@person.command()
@click.argument("name")
@click.option("--transfer-to", metavar="PERSON", help="Who gets the projects that they own.")
@output.json_option
@click.pass_obj
def remove(client: Client, name: str, transfer_to: str | None, as_json: bool) -> None:
    """Stop a person's sessions, archive their homes and retire their uid.

    If they own projects, it asks on a terminal who gets them.

    \b
    Examples:
      agentctl person remove alice
      agentctl person remove alice --transfer-to bob
    """
    try:
        removed = client.people.remove(name, transfer_to=transfer_to)
    except Conflict as error:
        if error.code != "owns_projects" or as_json or not (os.isatty(0) and os.isatty(2)):
            raise
        removed = client.people.remove(name, transfer_to=_ask_for_heir(client, name, error))
    if as_json:
        return output.print_json(removed)
    output.fields({"name": removed.name, "uid": removed.uid, "archive": removed.archive})
    for project in removed.projects:
        print(f"\n{output.cell(project.advice)}{':' if project.commands else ''}")
        for command in project.commands:
            print(f"  {output.cell(command)}")


def _ask_for_heir(client: Client, name: str, refusal: Conflict) -> str:
    able = [each.name for each in client.people.all() if each.name != name and not each.suspended]
    output.tell(refusal.cause)
    while able:
        question = "Transfer to whom? An empty answer changes nothing"
        answer: str = click.prompt(question, default="", show_default=False, err=True).strip()
        if answer in able:
            return answer
        if not answer:
            break
        output.tell(f"choose one of: {', '.join(able)}")
    raise refusal
