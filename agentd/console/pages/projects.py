"""Projects: the list, and of each its sessions, budgets, disk, members and settings."""

from typing import Any

from starlette.responses import Response

from agentd.console.pages.budgets import Budgets
from agentd.console.pages.keys import Keys
from agentd.console.pages.usage import this_month
from agentd.console.spending import Spend
from agentd.console.visits import Pages, Visit
from agentd.protocol import options
from agentd.protocol.projects import ChangeProject, Kind, ProjectInfo, Role
from agentd.protocol.secrets import Scope
from agentd.protocol.sharing import Mode, Route
from agentd.protocol.text import printable
from agentd.protocol.usage import Grouping

MAX_ENDED = 10

pages = Pages()


@pages.get("/projects")
def projects(visit: Visit) -> Response:
    found = [(each, _role_in(visit, each)) for each in visit.client.projects.all()]
    found.sort(key=lambda each: (each[1] is None, each[0].name.lower()))
    return visit.page("projects/projects.html", projects=found)


@pages.get("/projects/{name}")
def overview(visit: Visit, name: str) -> Response:
    project = visit.client.projects.get(name)
    sessions = visit.client.sessions.all(project=name, ended_too=True)[::-1]
    return _tab(
        visit,
        project,
        "overview",
        running=[each for each in sessions if each.state != "exited"],
        ended=[each for each in sessions if each.state == "exited"][:MAX_ENDED],
        spend=Spend.of(this_month(visit.client, Grouping.PROJECT, name)),
        budgets=Budgets.of_project(visit, project),
    )


@pages.post("/projects/{name}/stop")
def stop_session(visit: Visit, name: str) -> None:
    visit.client.sessions.stop(visit.field("session"))


@pages.post("/projects/{name}/disk")
def measure_disk(visit: Visit, name: str) -> Response:
    """Only on request, since every file is looked at."""
    project = visit.client.projects.get(name)
    found = (each for each in visit.client.disk.report().projects if each.name == project.name)
    return visit.page("projects/disk.html", use=next(found, None), project=project)


@pages.get("/projects/{name}/members")
def members(visit: Visit, name: str) -> Response:
    project = visit.client.projects.get(name)
    groups = {group.name: group.members for group in visit.client.groups.all()}
    named = {project.owner, *(each.person for each in project.members if each.own_role)}
    others = [each.name for each in visit.client.people.all() if each.name not in named]
    others += [f"@{group}" for group in groups if group not in project.groups]
    guests = [each.guest for each in visit.client.guests.all(name)]
    return _tab(visit, project, "members", groups=groups, others=others, guests=guests)


@pages.post("/projects/{name}/members")
def set_role(visit: Visit, name: str) -> Response:
    role = visit.choice("role", Role) if visit.field("role") else None
    changed = visit.client.projects.set_roles(name, {visit.field("member").strip(): role})
    return visit.page("notices.html", notices=changed.notices)


@pages.post("/projects/{name}/guests")
def add_guest(visit: Visit, name: str) -> None:
    visit.client.guests.add(name, visit.field("guest").strip())


@pages.post("/projects/{name}/guests/remove")
def remove_guest(visit: Visit, name: str) -> None:
    visit.client.guests.remove(name, visit.field("guest"))


@pages.get("/projects/{name}/settings")
def settings(visit: Visit, name: str) -> Response:
    project, saved = visit.client.projects.get(name), visit.client.projects.defaults(name)
    return _tab(
        visit,
        project,
        "settings",
        modes=_modes(project),
        hosts=visit.client.network.project_hosts(name),
        keys=Keys.of(visit.client, Scope.PROJECT, name),
        defaults=[(str(one), each.person) for each in saved for one in options.given(each.options)],
    )


@pages.post("/projects/{name}/hosts")
def allow_hosts(visit: Visit, name: str) -> None:
    visit.client.network.allow_in_project(name, visit.field("hosts").replace(",", " ").split())


@pages.post("/projects/{name}/hosts/remove")
def revoke_host(visit: Visit, name: str) -> None:
    visit.client.network.revoke_in_project(name, [visit.field("host")])


@pages.post("/projects/{name}/owner-reads")
def set_owner_reads(visit: Visit, name: str) -> None:
    visit.client.projects.change(name, ChangeProject(owner_reads=bool(visit.field("reads"))))


@pages.post("/projects/{name}/prompts")
def set_prompts(visit: Visit, name: str) -> Response:
    """A page spells control characters out, so a prompt that was not edited is not saved."""
    project = visit.client.projects.get(name)
    prompts = {
        mode: text
        for mode in _modes(project)
        if (text := visit.form.get(f"prompt-{mode}")) is not None
        and text != printable(project.prompts.get(mode, ""))
    }
    route = visit.choice("instructions", Route) if visit.field("instructions") else None
    instructions = None if route == project.instructions else route
    return _save(visit, name, ChangeProject(prompts=prompts, instructions=instructions))


@pages.post("/projects/{name}/guards")
def set_guards(visit: Visit, name: str) -> Response:
    def paths(field: str) -> tuple[str, ...]:
        return tuple(filter(None, map(str.strip, visit.field(field).splitlines())))

    return _save(visit, name, ChangeProject(protect=paths("protect"), hide=paths("hide")))


def _save(visit: Visit, name: str, change: ChangeProject) -> Response:
    changed = visit.client.projects.change(name, change)
    done = "Saved. It holds from the next session."
    return visit.page("notices.html", done=done, notices=changed.notices)


def _tab(visit: Visit, project: ProjectInfo, tab: str, **values: Any) -> Response:
    role = _role_in(visit, project)
    values |= {"is_owner": role is Role.OWNER, "oversees": role is Role.OWNER or visit.status.admin}
    return visit.page(f"projects/{tab}.html", project=project, role=role, tab=tab, **values)


def _role_in(visit: Visit, project: ProjectInfo) -> Role | None:
    roles = {each.person: each.role for each in project.members} | {project.owner: Role.OWNER}
    return roles.get(visit.status.person or "")


def _modes(project: ProjectInfo) -> tuple[str, ...]:
    """The mode "" stands for all that have no prompt of their own."""
    return ("", *Mode) if project.kind is Kind.CREW else ("",)
