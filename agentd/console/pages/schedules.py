"""Schedules: the list, a new one, and each with what it submits and its runs."""

from starlette.responses import Response

from agentd.client.connection import route
from agentd.console import batch_form
from agentd.console.visits import Pages, Visit, go_to
from agentd.protocol.schedules import AddSchedule, Overlap

pages = Pages()


@pages.get("/schedules")
def schedules(visit: Visit) -> Response:
    project = visit.query.get("project") or None
    return visit.page(
        "jobs/schedules.html",
        schedules=visit.client.schedules.all(project=project),
        projects=[each.name for each in visit.client.projects.all()],
        project=project,
    )


@pages.get("/schedules/new")
def new(visit: Visit) -> Response:
    return visit.page("jobs/new_schedule.html", **batch_form.choices(visit))


@pages.post("/schedules")
def add(visit: Visit) -> Response:
    request = AddSchedule(
        visit.field("name").strip(),
        batch_form.read(visit),
        visit.field("cron").strip() or None,
        visit.field("timezone").strip() or AddSchedule.timezone,
        visit.choice("overlap", Overlap),
        catch_up=bool(visit.field("catch_up")),
    )
    return go_to(route("schedules", visit.client.schedules.add(request).id))


@pages.get("/schedules/{name}")
def show(visit: Visit, name: str) -> Response:
    detail = visit.client.schedules.get(name)
    return visit.page("jobs/schedule.html", schedule=detail.schedule, detail=detail)


@pages.post("/schedules/{name}/pause")
def pause(visit: Visit, name: str) -> None:
    visit.client.schedules.pause(name)


@pages.post("/schedules/{name}/resume")
def resume(visit: Visit, name: str) -> None:
    visit.client.schedules.resume(name)


@pages.post("/schedules/{name}/accept")
def accept(visit: Visit, name: str) -> None:
    visit.client.schedules.accept(name)


@pages.post("/schedules/{name}/run")
def run(visit: Visit, name: str) -> Response:
    return go_to(f"/jobs?batch={visit.client.schedules.run(name).batch}")


@pages.post("/schedules/{name}/remove")
def remove(visit: Visit, name: str) -> Response:
    visit.client.schedules.remove(name)
    return go_to("/schedules")
