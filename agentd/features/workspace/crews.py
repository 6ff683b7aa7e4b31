"""Where a turn works and which home it has, if it is a Crew's, a channel's or a guest's."""

from pathlib import Path

from agentd.confine.plan import CREW, Access, Bind, Mask
from agentd.errors import Forbidden
from agentd.kernel.folders import converge
from agentd.people.homes import Homes
from agentd.projects.folders import within
from agentd.protocol.projects import Kind
from agentd.protocol.sharing import Mode
from agentd.sessions import audience
from agentd.sessions.start import Participant, Start

PROJECT = f"{CREW}/project"


def mode_of(start: Start) -> Mode | None:
    """None outside a Crew. It follows from the role and --plan, so no request can raise it."""
    if start.workplace is None or start.workplace.project.kind is not Kind.CREW:
        return None
    return Mode.RUN if start.read_only else Mode.BUILDER


def runtime_of(start: Start) -> Path:
    return start.home.with_name(f"{start.home.name}.runtime")


class Crews(Participant):
    def __init__(self, homes: Homes) -> None:
        self._homes = homes

    async def prepare(self, start: Start) -> None:
        audience.remember(start)
        if start.workplace is None:
            return
        mode, project = mode_of(start), start.workplace.project
        if mode or start.audience:
            name = f"{project.kind}-{project.id}-{start.audience or mode}"
            find = self._homes.path if start.dry else self._homes.prepare
            start.home = find(start.person, name)
        if mode is None:
            return
        self._close_other_ways(start, start.workplace.folder.path)
        start.workplace.target, start.cwd = PROJECT, CREW
        start.terms["mode"] = f"{mode}, in a private runtime with the project at project/"
        runtime = runtime_of(start)
        if not start.dry:
            converge(runtime, 0o700, (start.person.uid, start.person.gid))
            start.environment["AGENTD_MODE"] = mode.value
        if runtime.exists():
            why = f"the runtime of {start.person.name} in this Crew and mode"
            start.steps.append(Bind(CREW, start.open(runtime), Access.WRITE, why))

    def _close_other_ways(self, start: Start, folder: str) -> None:
        """A grant shows things at their host paths, where neither the mode nor a guard holds."""
        for bind in [step for step in start.steps if isinstance(step, Bind)]:
            if within(bind.source.path, folder):
                cause = f"{bind.source.path} lies in the Crew's own folder"
                raise Forbidden("bad_grant", cause, "leave the grant out, and use project/")
            if within(folder, bind.source.path):
                start.steps.append(Mask(folder, "the Crew's folder, which is at project/"))
