"""A Crew's private runtime, and the separate homes of Crews, channels, guests and tokens."""

from dataclasses import dataclass, replace
from pathlib import Path

from agentd.confine.plan import CREW, Access, Bind, Mask
from agentd.errors import Forbidden
from agentd.kernel.folders import converge
from agentd.people.homes import Homes
from agentd.projects.folders import within
from agentd.projects.registry import Projects
from agentd.protocol.projects import Kind
from agentd.protocol.sharing import Mode
from agentd.sessions import audience
from agentd.sessions.audience import Audience
from agentd.sessions.records import Note, Record
from agentd.sessions.start import SandboxSpec, StartContext, Workspace

PROJECT = f"{CREW}/project"

_TOKEN_HOME = Note("token_home", bool)
"""It has the home for tokens that are limited to projects, and so has a session that resumes it."""


def has_usual_home(record: Record, projects: Projects) -> bool:
    """That home holds the history and the hooks of all its person's projects."""
    project = projects.by_id(record.project_id or 0)
    is_crew = project is not None and project.kind is Kind.CREW
    return not (is_crew or audience.of(record).is_outside or _TOKEN_HOME.get(record))


def gets_token_home(ctx: StartContext, earlier: Record | None) -> bool:
    if mode_of(ctx) or _outsider(ctx):
        return False
    return has_token_home(earlier) if earlier else ctx.caller.projects is not None


def has_token_home(record: Record) -> bool:
    return bool(_TOKEN_HOME.get(record))


def mode_of(ctx: StartContext) -> Mode | None:
    """None outside a Crew. It follows from the role and --plan, so no request can raise it."""
    if ctx.project is None or ctx.project.kind is not Kind.CREW:
        return None
    return Mode.RUN if ctx.read_only else Mode.BUILDER


def runtime_of(ws: Workspace) -> Path:
    return ws.home.with_name(f"{ws.home.name}.runtime")


@dataclass(frozen=True)
class Crews:
    homes: Homes

    def enter(
        self, ctx: StartContext, ws: Workspace, spec: SandboxSpec, earlier: Record | None
    ) -> Workspace:
        """`earlier` is the session that this one resumes."""
        mode, whose = mode_of(ctx), _outsider(ctx)
        if gets_token_home(ctx, earlier):
            whose = "token"
            if ctx.live:
                _TOKEN_HOME.set(ctx.live.session.record, True)
        if mode or whose:
            find = self.homes.prepare if ctx.live else self.homes.path
            name = f"{ws.project.kind}-{ws.project.id}-{whose or mode}"
            ws = replace(ws, home=find(ctx.person, name))
        if mode is None:
            return ws
        spec.policy_notes["mode"] = f"{mode}, in a private runtime with the project at project/"
        runtime = runtime_of(ws)
        if ctx.live:
            converge(runtime, 0o700, (ctx.person.uid, ctx.person.gid))
            spec.environment["AGENTD_MODE"] = mode.value
        if runtime.exists():
            why = f"the runtime of {ctx.person.name} in this Crew and mode"
            spec.steps.append(Bind(CREW, spec.open(runtime), Access.WRITE, why))
        return replace(ws, target=PROJECT, cwd=CREW)

    def verify(self, ctx: StartContext, ws: Workspace, spec: SandboxSpec) -> None:
        """Nothing in a Crew's folder may show at its host path, where no mode or guard holds."""
        for path in _host_paths(spec) if mode_of(ctx) else ():
            if within(path, ws.folder.path):
                cause = f"{path} lies in the Crew's own folder"
                remedy = "leave the grant out, or move the program; the folder is at project/"
                raise Forbidden("bad_grant", cause, remedy)

    def mask_folder(self, ctx: StartContext, ws: Workspace, spec: SandboxSpec) -> None:
        """Hide a Crew's folder where the grant of a folder above it would show it."""
        if mode_of(ctx) and any(within(ws.folder.path, path) for path in _host_paths(spec)):
            spec.steps.append(Mask(ws.folder.path, "the Crew's folder, which is at project/"))


def _host_paths(spec: SandboxSpec) -> list[str]:
    return [s.target for s in spec.steps if isinstance(s, Bind) and s.target == s.source.path]


def _outsider(ctx: StartContext) -> str | None:
    """The channel or guest that the session serves. Each has a home of its own."""
    if ctx.audience is Audience.GUEST:
        return f"{ctx.audience}-{ctx.caller.guest_from}"
    return ctx.audience.value if ctx.audience is Audience.CHANNEL else None
