"""Which project a request concerns, for its record. The request has not been validated yet."""

import os
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from fastapi import Request

from agentd.api.audit_jobs import batch_in, options_in, texts_in
from agentd.errors import AgentdError
from agentd.features.admin.projects import ProjectService
from agentd.features.bridge.suggestions import Suggestions
from agentd.features.conversations.directory import Directory
from agentd.features.jobs.service import Jobs
from agentd.features.schedules.service import Schedules
from agentd.people.callers import Caller
from agentd.projects.registry import Projects
from agentd.protocol.jobs import MAX_JOBS
from agentd.sessions.registry import Sessions


def project_of(
    request: Request, caller: Caller, subject: dict[str, Any], body: dict[str, Any]
) -> dict[str, Any]:
    """The details `project` and `project_id`, as far as there is one. The path counts first.

    Jobs may be in several, and then those are `projects` and `project_ids`.
    """
    parts, path = request.app.state.parts, request.scope["route"].path.removeprefix("/v1")
    projects: Projects = parts[ProjectService].projects
    its_id = subject.get("session") or subject.get("conversation")
    if path.startswith("/transcripts/"):
        with suppress(AgentdError):
            its_id = parts[Directory].transcript(caller, subject["name"])
    if its_id:
        session = parts[Sessions].by_id(its_id)
        found = session.record if session else parts[Directory].store.get(its_id)
        return _details(found.project, found.project_id) if found else {}
    if path.startswith("/suggestions/"):
        with suppress(ValueError, OverflowError):
            suggestion = parts[Suggestions].box.get(int(subject["number"]))
            if project := suggestion and projects.by_id(suggestion.proposal.project):
                return _details(project.name, project.id)
        return {}
    if path.startswith("/jobs/") and not body.get("project"):
        ids = [subject["job"]] if "job" in subject else texts_in(body, "ids")[:MAX_JOBS]
        return _of_all(parts[Jobs].store.projects_of(ids, MAX_JOBS))
    if path.startswith("/schedules/"):
        store, name = parts[Schedules].store, subject["schedule"]
        schedule = store.get(name) or store.named(caller.uid, name)
        kept = filter(None, map(projects.by_id, schedule.projects if schedule else ()))
        return _of_all([(project.name, project.id) for project in kept])
    batch = batch_in(body)
    if (names := texts_in(batch, "projects")[:MAX_JOBS]) or batch.get("repos"):
        return _of_all([_with_id(projects, name) for name in dict.fromkeys(names)])
    if path.startswith("/projects"):
        name = subject.get("project") or subject.get("name") or body.get("name")
    elif subject.get("scope") == "project":
        name = subject.get("holder")
    elif request.method == "GET":
        name = request.query_params.get("project")
    else:
        options = body["session"] if isinstance(body.get("session"), dict) else body
        options = options_in(batch) or options
        name = options.get("project") or _holding(projects, caller, options.get("cwd"))
    return _details(*_with_id(projects, name)) if isinstance(name, str) else {}


def _with_id(projects: Projects, name: str) -> tuple[str, int | None]:
    with suppress(AgentdError):
        return name, projects.get(name, None, admin=True).id
    return name[:80], None


def _of_all(found: Sequence[tuple[str, int | None]]) -> dict[str, Any]:
    if len(found) <= 1:
        return _details(*found[0]) if found else {}
    names, ids = zip(*found, strict=True)
    return {"projects": list(names), "project_ids": list(ids)}


def _holding(projects: Projects, caller: Caller, cwd: object) -> str | None:
    around = projects.holding(os.path.normpath(cwd)) if isinstance(cwd, str) else []
    return next((project.name for project in around if project.role_of(caller.uid)), None)


def _details(name: str, its_id: int | None) -> dict[str, Any]:
    return {"project": name} if its_id is None else {"project": name, "project_id": its_id}
