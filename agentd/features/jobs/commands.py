"""The sessions of an attempt other than the work itself. Each has the work's options."""

from dataclasses import replace

from agentd.features.jobs.remotes import Remote
from agentd.protocol.network import Mode
from agentd.protocol.sessions import StartSession

GIT_TIMEOUT = 1800.0


def check(work: StartSession, script: str) -> StartSession:
    return _command(work, "sh", "-c", script)


def clone(work: StartSession, remote: Remote) -> StartSession:
    branch = ("--branch", remote.branch) if remote.branch else ()
    options = "--quiet", "--origin", "origin", *branch
    request = _git(work, remote, "clone", *options, "--", remote.url, remote.name)
    return replace(request, plan=False, protect=(), unprotect=(), hide=())


def push(work: StartSession, repo: str | None, commit: str, branch: str) -> StartSession:
    options = "--quiet", "--no-follow-tags", "--recurse-submodules=no"
    remote = Remote.parse(repo) if repo else None
    return _git(work, remote, "push", *options, "origin", f"{commit}:refs/heads/{branch}")


def _git(work: StartSession, remote: Remote | None, *arguments: str) -> StartSession:
    """It needs the network, even if the work is to have none."""
    return replace(
        _command(work, "git", *arguments),
        env=work.env | {"LC_ALL": "C", "GIT_TERMINAL_PROMPT": "0"},
        network=None if work.network == Mode.NONE else work.network,
        allow_hosts=(*work.allow_hosts, remote.host) if remote else work.allow_hosts,
        timeout=GIT_TIMEOUT,
        idle=None,
        checkpoint=False,
    )


def _command(work: StartSession, *argv: str) -> StartSession:
    """Without the options that concern a model."""
    return replace(
        work, agent=StartSession.agent, argv=argv, account=None, provider=None, max_tokens=None
    )
