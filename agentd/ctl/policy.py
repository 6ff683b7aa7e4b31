"""`agentctl policy`: what a session would be allowed."""

import shlex
from typing import Any

import click
from click.core import ParameterSource

from agentd.client import Client
from agentd.ctl import output
from agentd.ctl.defaults import with_default_agent
from agentd.ctl.options import agent_option, session_options, start_request
from agentd.ctl.private import with_daemon
from agentd.protocol.policy import PathVerdict, Policy, StepInfo
from agentd.protocol.text import one_line


@click.command()
@session_options
@agent_option
@click.option("--of", "session", metavar="SESSION", help="What that session started with.")
@output.json_option
@click.argument("path", required=False)
@click.pass_obj
def policy(
    client: Client, /, path: str | None, session: str | None, as_json: bool, **options: Any
) -> None:
    """Show what a session with these options could do, or whether it could write PATH.

    \b
    Examples:
      agentctl policy -a claude
      agentctl policy --plan src/main.c
      agentctl policy --of review
    """
    if session is None:
        request = with_daemon(
            client, lambda: with_default_agent(client, start_request(client, **options))
        )
        answer = with_daemon(client, lambda: client.sessions.policy(request, path))
    else:
        source = click.get_current_context().get_parameter_source
        if ParameterSource.COMMANDLINE in map(source, ("path", *options)):
            raise click.UsageError("--of takes no PATH, and no options of a session")
        answer = with_daemon(client, lambda: client.sessions.policy_of(session))
    if as_json:
        output.print_json(answer)
    elif answer.verdict:
        _print_verdict(answer.verdict)
    else:
        _print_plan(answer)


def _print_verdict(verdict: PathVerdict) -> None:
    if verdict.writable:
        may = "yes, it may write"
    else:
        may = "no, it may only read" if verdict.readable else "no, it may neither write nor read"
    print(f"{may} {one_line(verdict.path)}\n{one_line(verdict.why)}")


def _print_plan(plan: Policy) -> None:
    output.fields(
        {
            "person": f"{plan.person} (uid {plan.uid})",
            "project": plan.project,
            "command": shlex.join(plan.argv),
            "folder": plan.cwd,
            "limits": [f"{name} {value:.15g}" for name, value in plan.limits.items()],
            **plan.terms,
        }
    )
    print()
    output.table(("path", "access", "why"), ((s.target, s.access, _why(s)) for s in plan.steps))
    print()
    for name, value in plan.environment.items():
        print(one_line(f"{name}={value}"))
    output.tell(*plan.notices)


def _why(step: StepInfo) -> str:
    if step.kind in ("link", "redirect"):
        return f"a link to {step.source}"
    mapped = "" if step.id_mapped_from is None else f"; id-mapped from uid {step.id_mapped_from}"
    return step.why + mapped
