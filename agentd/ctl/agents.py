"""`agentctl agent`: the agent CLIs."""

import click

from agentd.client import Client
from agentd.ctl import output
from agentd.ctl.options import search_path
from agentd.ctl.private import with_daemon
from agentd.errors import Conflict
from agentd.protocol.agents import AgentInfo, Checked, InstallAgent

_VERDICTS = {True: "passed", False: "FAILED", None: "not tried"}


@click.group()
def agent() -> None:
    """List, check and install the agent CLIs.

    \b
    Example:
      agentctl agent list
    """


@agent.command("list")
@output.json_option
@click.pass_obj
def list_agents(client: Client, as_json: bool) -> None:
    """Show each profile, and the copy of its CLI that your sessions would run.

    \b
    Example:
      agentctl agent list --json
    """
    agents = with_daemon(client, lambda: client.agents.all(search_path()))
    if as_json:
        return output.print_json(agents)
    output.table(
        ("name", "description", "managed", "path", "warnings"),
        ((a.name, a.description, _managed(a), a.path, a.warnings) for a in agents),
    )


@agent.command()
@click.argument("name")
@output.json_option
@click.pass_obj
def check(client: Client, name: str, as_json: bool) -> None:
    """Check that a CLI starts, gets its instructions, runs a tool and resumes.

    It runs confined, in an empty home, against a mock provider. No account is needed.

    \b
    Example:
      agentctl agent check claude
    """
    with output.progress(f"checking {name}"):
        checked = with_daemon(client, lambda: client.agents.check(name, search_path()))
    _report(checked, as_json=as_json)
    if not checked.passed:
        cause = f"{name} failed its check"
        raise Conflict("check_failed", cause, "use another version, or correct its profile")


@agent.command()
@click.argument("wanted", metavar="NAME[@VERSION]")
@output.json_option
@click.pass_obj
def install(client: Client, wanted: str, as_json: bool) -> None:
    """Administrators: install or upgrade the one copy that everybody's sessions run.

    With no version, or with a tag, the daemon keeps it current.

    \b
    Example:
      agentctl agent install claude@2.1.358
    """
    name, at, version = wanted.partition("@")
    request = InstallAgent(version if at else "latest", search_path())
    with output.progress(f"installing and checking {name}"):
        checked = with_daemon(client, lambda: client.agents.install(name, request))
    _report(checked, as_json=as_json)


@agent.command()
@click.argument("name")
@click.pass_obj
def remove(client: Client, name: str) -> None:
    """Administrators: remove the managed copy, so that each person's own is used again.

    \b
    Example:
      agentctl agent remove claude
    """
    client.agents.remove(name)


def _managed(agent: AgentInfo) -> str | None:
    return f"{agent.version} ({agent.follows})" if agent.follows else agent.version


def _report(checked: Checked, *, as_json: bool) -> None:
    if as_json:
        return output.print_json(checked)
    print(checked.agent, output.cell(checked.version or "(version unknown)"))
    rows = ((found.check, _VERDICTS[found.passed], found.detail) for found in checked.findings)
    output.table(("check", "result", "detail"), rows)
