"""The fields that describe a batch of jobs, for a new batch and for a schedule."""

from typing import Any

from agentd.console.visits import Visit
from agentd.errors import Invalid
from agentd.protocol.jobs import MAX_JOBS, MAX_RETRIES, JobSpec, SubmitJobs
from agentd.protocol.sessions import StartSession


def choices(visit: Visit) -> dict[str, Any]:
    """What jobs/form.html needs."""
    me, projects = visit.status.person, visit.client.projects.all()
    return {
        "projects": [each.name for each in projects if me in (each.owner, *each.editors)],
        "chosen": visit.query.get("project"),
        "agents": [each for each in visit.client.agents.all() if each.name != StartSession.agent],
        "most": {"retries": MAX_RETRIES, "parallel": MAX_JOBS},
    }


def read(visit: Visit) -> SubmitJobs:
    projects, repos = tuple(visit.form.getlist("project")), tuple(visit.field("repos").split())
    agent, text = visit.field("agent"), visit.field("text").replace("\r\n", "\n")
    if not (projects or repos):
        raise Invalid("bad_form", "nowhere to work was chosen", "tick a project, or give a URL")
    if not text.strip():
        raise Invalid("bad_form", "there is nothing to do", "write a prompt or a command")
    name, check, push = (visit.field(each).strip() or None for each in ("name", "check", "push"))
    is_command = agent == StartSession.agent
    argv = ("sh", "-c", text) if is_command else ()
    job = JobSpec(
        StartSession(agent=agent or StartSession.agent, name=name, argv=argv),
        None if is_command else text,
        check=check,
        push=push,
        retries=_number(visit, "retries") or 0,
    )
    return SubmitJobs(job, projects, repos, _number(visit, "parallel"))


def _number(visit: Visit, name: str) -> int | None:
    try:
        return int(text) if (text := visit.field(name).strip()) else None
    except ValueError:
        raise Invalid("bad_form", f"{name} is not a whole number", "correct it") from None
