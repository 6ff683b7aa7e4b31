"""The options that describe a batch of jobs, for `job submit` and for schedules."""

import os
from typing import Any, BinaryIO

import click

from agentd.client import Client
from agentd.ctl.messages import text_from
from agentd.ctl.options import Decorated, session_options, start_request
from agentd.errors import Invalid
from agentd.protocol.jobs import JobSpec, SubmitJobs
from agentd.protocol.sessions import StartSession

_ARGUMENTS = "put a prompt or a check in quotes, a command after --, and -p before each project"


class JobCommand(click.Command):
    """Passes what follows `--` as `argv`, since that tells a command from a prompt."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        split = args.index("--") if "--" in args else len(args)
        ctx.allow_extra_args = True
        if (rest := super().parse_args(ctx, args[:split])) and not ctx.resilient_parsing:
            ctx.fail(f"{rest[0]!r} is one argument too many: {_ARGUMENTS}")
        ctx.params["argv"] = tuple(args[split + 1 :])
        return rest


_OPTIONS = (
    click.argument("text", required=False, metavar="(TEXT | -- ARGV)"),
    click.option("-a", "--agent", metavar="AGENT", help="By default the project's, or claude."),
    click.option(
        "-p",
        "--project",
        "projects",
        multiple=True,
        metavar="PROJECT",
        help="One job in each: a name, or a folder as ./shop. By default, the one you are in.",
    ),
    click.option(
        "--repo", "repos", multiple=True, metavar="URL", help="One job in a clone of each."
    ),
    click.option(
        "--from",
        "listed",
        type=click.File("rb"),
        metavar="FILE",
        help="Read projects, folders and URLs from this file, one to a line.",
    ),
    click.option("--check", metavar="COMMAND", help="It must succeed too, as the tests would."),
    click.option(
        "--push", metavar="BRANCH", help="Push the work to this branch; {job} is the job's id."
    ),
    click.option("--retries", type=int, default=0, metavar="N", help="Try again this many times."),
    click.option("--parallel", type=int, metavar="N", help="Run at most this many at once."),
    click.option("--channel", is_flag=True, help="Read-only, with a separate home."),
)


def job_options(command: Decorated) -> Decorated:
    """For a `JobCommand`, which gives them all to `batch_request`."""
    command = session_options(command, with_project=False)
    for option in reversed(_OPTIONS):
        command = option(command)
    return command


def batch_request(client: Client, /, **options: Any) -> SubmitJobs:
    text, agent, parallel = map(options.pop, ("text", "agent", "parallel"))
    projects, repos, listed = map(options.pop, ("projects", "repos", "listed"))
    of_job = {name: options.pop(name) for name in ("check", "push", "retries", "channel")}
    if text is None and agent and len(options["argv"]) == 1:  # a prompt that starts with a dash
        text, options["argv"] = options["argv"][0], ()
    if text is None and (agent or not options["argv"]):
        raise click.UsageError("give the agent's prompt as TEXT, or a command after --")
    if text is not None and options["argv"] and not agent:  # or a stray word would be a prompt
        raise click.UsageError(f"{_ARGUMENTS}; arguments for an agent's CLI need -a")
    if text == "-" and listed and listed.name == "<stdin>":
        raise click.UsageError("only one of TEXT and --from can be read from stdin")
    for line in _lines(listed) if listed else ():
        if ":" in line.partition("/")[0]:
            repos += (line,)
        else:
            projects += (line,)
    projects = tuple(_name_or_folder(client, each) for each in projects)
    session = start_request(client, agent=agent or StartSession.agent, **options)
    return SubmitJobs(
        JobSpec(session, text and text_from(text), **of_job), projects, repos, parallel
    )


def _name_or_folder(client: Client, given: str) -> str:
    """A folder on another host can only be given in full."""
    if client.connection.is_remote or not ("/" in given or given in (".", "..")):
        return given
    if not os.path.isdir(folder := os.path.expanduser(given)):
        remedy = "give a project's name, its folder, or a URL that starts with https://"
        raise Invalid("no_such_folder", f"there is no folder {given!r}", remedy)
    return os.path.realpath(folder)


def _lines(file: BinaryIO) -> list[str]:
    try:
        lines = map(str.strip, file.read().decode("utf-8-sig").splitlines())
    except UnicodeDecodeError:
        raise Invalid("bad_list", f"{file.name} is not UTF-8", "save it as UTF-8") from None
    if not (found := [line for line in lines if line and not line.startswith("#")]):
        raise Invalid("bad_list", f"{file.name} names nothing", "write one project or URL a line")
    return found
