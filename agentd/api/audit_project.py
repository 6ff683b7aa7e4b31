"""Which project a request concerns, for its record. The request has not been validated yet."""

import os
from contextlib import suppress
from typing import Any

from fastapi import Request

from agentd.errors import AgentdError
from agentd.features.admin.projects import ProjectService
from agentd.features.bridge.suggestions import Suggestions
from agentd.features.conversations.directory import Directory
from agentd.people.callers import Caller
from agentd.projects.registry import Projects
from agentd.sessions.registry import Sessions


def project_of(
    request: Request, caller: Caller, subject: dict[str, Any], body: dict[str, Any]
) -> dict[str, Any]:
    """The details `project` and `project_id`, as far as there is one. The path counts first."""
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
    if path.startswith("/projects"):
        name = subject.get("project") or subject.get("name") or body.get("name")
    elif subject.get("scope") == "project":
        name = subject.get("holder")
    elif request.method == "GET":
        name = request.query_params.get("project")
    else:
        options = body["session"] if isinstance(body.get("session"), dict) else body
        name = options.get("project") or _holding(projects, caller, options.get("cwd"))
    if not isinstance(name, str):
        return {}
    with suppress(AgentdError):
        return _details(name, projects.get(name, None, admin=True).id)
    return {"project": name[:80]}


def _holding(projects: Projects, caller: Caller, cwd: object) -> str | None:
    around = projects.holding(os.path.normpath(cwd)) if isinstance(cwd, str) else []
    return next((project.name for project in around if project.role_of(caller.uid)), None)


def _details(name: str, its_id: int | None) -> dict[str, Any]:
    return {"project": name, "project_id": its_id}
