"""`agentctl agent`: the agent CLIs."""

from collections.abc import Iterator
from contextlib import AbstractContextManager

import click

from agentd.client import Client
from agentd.client.conversations import across_restarts
from agentd.ctl import output
from agentd.ctl.options import search_path
from agentd.ctl.private import with_daemon
from agentd.errors import Conflict
from agentd.protocol.agents import AdapterInfo, AgentInfo, Checked, InstallAgent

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
    agents = with_daemon(client, lambda: client.agents.all(search_path(client)))
    if as_json:
        return output.print_json(agents)
    output.table(
        ("name", "description", "managed", "path", "adapter", "warnings"),
        ((a.name, a.description, _managed(a), a.path, _adapter(a), a.warnings) for a in agents),
    )


@agent.command()
@click.argument("name")
@output.json_option
@click.pass_obj
def check(client: Client, name: str, as_json: bool) -> None:
    """Check that a CLI starts, gets its instructions, runs a tool, resumes and converses.

    It runs confined, in an empty home, against a mock provider. No account is needed.

    \b
    Example:
      agentctl agent check claude
    """
    with _progress(client, name, f"checking {name}"):
        checked = with_daemon(client, lambda: client.agents.check(name, search_path(client)))
    _report(checked, as_json=as_json)
    if not checked.passed:
        cause = f"{name} failed its check"
        raise Conflict("check_failed", cause, "use another version, or correct its profile")


@agent.command()
@click.argument("wanted", metavar="NAME[@VERSION]")
@click.option(
    "--adapter", is_flag=True, help="Install only its adapter, which VERSION then refers to."
)
@output.json_option
@click.pass_obj
def install(client: Client, wanted: str, adapter: bool, as_json: bool) -> None:
    """Administrators: install or upgrade the one copy that everybody's sessions run.

    With no version, or with a tag, the daemon keeps it current. A CLI that needs an adapter for
    conversations gets that too.

    \b
    Example:
      agentctl agent install claude@2.1.358
      agentctl agent install codex --adapter
    """
    name, at, version = wanted.partition("@")
    request = InstallAgent(version if at else "latest", search_path(client), adapter)
    checked = _install(client, name, request)
    _report(checked, as_json=as_json)
    if any(finding.passed is False for finding in checked.findings):
        output.tell(f"{name} is installed, but cannot hold conversations; `run` and `ask` work")


def install_adapter(client: Client, agent: str) -> None:
    """Install the agent's adapter, with progress on stderr. Only an administrator may."""
    output.tell(f"installing the adapter that {agent} needs for conversations")
    _install(client, agent, InstallAgent(search_path=search_path(client), adapter=True))


@agent.command()
@click.argument("name")
@click.option("--adapter", is_flag=True, help="Remove only its adapter.")
@click.pass_obj
def remove(client: Client, name: str, adapter: bool) -> None:
    """Administrators: remove the managed copy and adapter, so that each person's own are used.

    \b
    Example:
      agentctl agent remove claude
    """
    client.agents.remove(name, adapter=adapter)


def _install(client: Client, name: str, request: InstallAgent) -> Checked:
    with _progress(client, name, f"installing {name}"):
        return with_daemon(client, lambda: client.agents.install(name, request))


def _progress(client: Client, name: str, doing: str) -> AbstractContextManager[None]:
    def updates() -> Iterator[str]:
        for event in across_restarts(client.daemon.events):  # a private daemon may be starting
            if event.type == "agent.progress" and event.data["agent"] == name:
                yield event.data["doing"]

    return output.progress(doing, updates)


def _managed(copy: AgentInfo | AdapterInfo) -> str | None:
    return f"{copy.version} ({copy.follows})" if copy.follows else copy.version


def _adapter(agent: AgentInfo) -> str | None:
    if agent.adapter is None:
        return "built in" if agent.conversations else None
    return _managed(agent.adapter) or agent.adapter.path or "not installed"


def _report(checked: Checked, *, as_json: bool) -> None:
    if as_json:
        return output.print_json(checked)
    adapter = f", adapter {checked.adapter_version}" if checked.adapter_version else ""
    print(checked.agent, output.cell((checked.version or "(version unknown)") + adapter))
    rows = ((found.check, _VERDICTS[found.passed], found.detail) for found in checked.findings)
    output.table(("check", "result", "detail"), rows)
