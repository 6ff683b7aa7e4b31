"""Whether a request to start a session makes sense, and in which project the caller may have it."""

import os
import re
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace

from agentd.agents.catalog import Catalog
from agentd.confine.plan import HOME
from agentd.errors import Conflict, Forbidden, Invalid, NotFound, TooLarge, Unavailable
from agentd.kernel.remote_mounts import RemoteMounts, not_answering
from agentd.people.callers import Caller
from agentd.people.homes import Homes
from agentd.people.slots import People, Person
from agentd.projects.folders import FolderRules, within
from agentd.projects.registry import Project, Projects
from agentd.protocol.projects import Kind, Role, owner_reads_notice
from agentd.protocol.sessions import StartSession
from agentd.protocol.text import check_name
from agentd.sessions.audience import Audience
from agentd.sessions.records import Purpose, Record
from agentd.sessions.start import SandboxSpec, StartContext, Workspace
from agentd.settings import Config

_MAX_ARGUMENT = 128 * 1024 - 1  # the kernel's MAX_ARG_STRLEN, less the NUL
_RANGES = {
    "columns": (2, 1000),
    "rows": (2, 1000),
    "memory": (8 * 2**20, 2**50),
    "tasks": (1, 4_000_000),
    "cpu": (0.01, 10_000),
    "timeout": (0.001, 10 * 365 * 86400),
}


class Admission:
    def __init__(
        self,
        config: Config,
        people: People,
        homes: Homes,
        projects: Projects,
        rules: FolderRules,
        catalog: Catalog,
        remote_mounts: RemoteMounts,
    ) -> None:
        self._config = config
        self._people = people
        self._homes = homes
        self._projects = projects
        self._rules = rules
        self._remote_mounts = remote_mounts
        self.catalog = catalog
        self._unannounced: set[int] = set()
        """Projects registered on first use, which may be by a call that carries no notices."""

    def admit(
        self, caller: Caller, request: StartSession, purpose: Purpose, *, channel: bool = False
    ) -> StartContext:
        check_request(request)
        if caller.is_bot and not channel and purpose is not Purpose.INTERNAL:
            raise Forbidden("channel_only", "a bot's token is for channel turns", "set `channel`")
        profile = self.catalog.get(request.agent)
        # Looked up afresh: the person may have been removed or suspended while the request waited.
        person = self._people.by_uid(caller.require_person().uid)
        if person is None:
            raise NotFound("no_such_person", "your slot has been removed", "ask an administrator")
        if not caller.housekeeping:
            person.require_active()
        project, role, audience = None, None, Audience.WRITER
        if request.project and request.project == caller.guest_in:
            project = self._projects.get(request.project, None, admin=True)
            role, audience = Role.READER, Audience.GUEST
        elif request.project or purpose is not Purpose.INTERNAL:
            project = self.project(caller, request.project, request.cwd)
            role = project.role_of(person.uid)
            if channel or role not in (Role.OWNER, Role.EDITOR):
                audience = Audience.CHANNEL if channel else Audience.READER
        return StartContext(
            caller=caller,
            person=person,
            request=request,
            purpose=purpose,
            profile=profile,
            project=project,
            role=role,
            audience=audience,
            read_only=request.plan or audience is not Audience.WRITER,
            namespaces=self._config.namespaces,
        )

    async def check_mounts(self, ctx: StartContext) -> None:
        """Refuse a project with a hung mount in it or above it. Only this start waits for it."""
        assert ctx.project
        top, mounts = ctx.project.path, self._remote_mounts.all()
        near = [mount for mount in mounts if within(mount.path, top) or within(top, mount.path)]
        for mount in near if ctx.namespaces else ():
            if mount.is_foreign:  # we could not see what to guard or hide in there
                cause = f"{ctx.project.name} holds or lies in {mount}, which is a user's own"
                remedy = "unmount it with `fusermount -u`, or mount it outside the project"
                raise Unavailable("foreign_mount", cause, remedy)
        for mount in await self._remote_mounts.hung([m for m in near if not m.is_foreign]):
            raise not_answering(mount)

    def workspace(self, ctx: StartContext, spec: SandboxSpec) -> Workspace:
        """The project's own folder, at its host path, with the person's usual home."""
        assert ctx.project
        folder, home = ctx.project.open(spec.resources), self._homes.path(ctx.person)
        return Workspace(ctx.project, folder, ctx.project.path, first_cwd(ctx), home)

    def notices(self, ctx: StartContext) -> list[str]:
        notices = self._announce(ctx.project) if ctx.project else []
        if ctx.request.terminal and ctx.audience is Audience.READER:
            notices.append(
                "a reader cannot see this terminal; `send --wait` reaches an agent in it"
            )
        return notices

    def open_to_owner(self, ctx: StartContext, spec: SandboxSpec, earlier: Record | None) -> None:
        """Let the owner read this session, and say so, if that is the project's setting.

        One that goes on from an `earlier` session shows what was said there, and so is no more
        open than that. A guest's turn has nobody to tell.
        """
        assert ctx.project
        since = self._projects.settings.owner_reads_since(ctx.project.id)
        if since is None or ctx.audience is Audience.GUEST:
            return
        if earlier and earlier.owner_reads_since != since:
            return
        if ctx.live:
            ctx.live.session.record.owner_reads_since = since
        owner = self._people.by_uid(ctx.project.owner)
        if owner and owner.uid != ctx.person.uid:
            spec.notices.append(owner_reads_notice(owner.name, ctx.project.name))

    def announced(self, ctx: StartContext) -> None:
        """The start has worked, so its notices have reached the person."""
        if ctx.project and ctx.purpose is not Purpose.INTERNAL:
            self._unannounced.discard(ctx.project.id)

    def _announce(self, project: Project) -> list[str]:
        if project.id not in self._unannounced:
            return []
        undo = f"`agentctl project remove {project.name}` forgets it"
        return [f"{project.path} is now the project {project.name}; {undo}"]

    def project(self, caller: Caller, name: str | None, cwd: str | None) -> Project:
        """The caller's project of that name, or else the one that holds `cwd`."""
        person = caller.require_person()
        with ExitStack() as opened:
            name = name or self._project_at(caller, person, cwd, opened).name
        return self._projects.find(replace(caller, admin=False), name)

    def _project_at(
        self, caller: Caller, person: Person, cwd: str | None, resources: ExitStack
    ) -> Project:
        holding = self._projects.holding(os.path.normpath(cwd)) if cwd else []
        reached = (project for project in holding if caller.reaches(project.id))
        project = next((project for project in reached if project.role_of(person.uid)), None)
        registers = self._config.private and not caller.token_id
        if project and registers and project.owner == person.uid:
            # Nobody registered it by hand, so nobody should have to after cloning it afresh.
            try:
                project.open(resources)
            except Conflict:
                folder = self._rules.open(project.path, caller, write=True, until=resources)
                self._projects.move(project, folder)
        if project:
            return project
        if cwd and registers:
            folder = self._rules.open(cwd, caller, write=True, until=resources)
            name = self._projects.unused_name(folder.path)
            project = self._projects.add(name, Kind.CODE, person.uid, folder)
            self._unannounced.add(project.id)
            return project
        raise NotFound(
            "no_such_project",
            f"no project of yours holds {cwd}" if cwd else "the request names no project",
            "name one with -p, or register the folder with `agentctl project add NAME PATH`",
        )


def first_cwd(ctx: StartContext) -> str:
    """The caller's folder if it lies in the project, or else the project's top."""
    if ctx.project is None:
        return HOME
    asked = os.path.normpath(ctx.request.cwd or ctx.project.path)
    return asked if within(asked, ctx.project.path) else ctx.project.path


def check_request(request: StartSession) -> None:
    if request.name is not None:
        check_name(request.name, "session")
        if re.fullmatch(r"[0-9a-f]{12}", request.name):
            cause = f"{request.name} could be taken for a session's id"
            raise Invalid("bad_name", cause, "choose another name")
    for name in request.env:
        if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
            cause = f"{name[:80]!r} cannot be the name of a variable"
            raise Invalid("bad_variable", cause, "use letters, digits and '_', as in --env K=V")
    check_command(request.argv, request.env)
    for field, (least, most) in _RANGES.items():
        if (value := getattr(request, field)) is not None and not least <= value <= most:
            cause = f"{field} cannot be {value}"
            raise Invalid("out_of_range", cause, f"choose a value from {least} to {most}")


def check_command(argv: Sequence[str], variables: Mapping[str, str]) -> None:
    if argv and not argv[0]:
        raise Invalid("bad_command", "the command's name is empty", "name a program after --")
    for text in (*argv, *map("=".join, variables.items())):
        if len(text.encode()) > _MAX_ARGUMENT:
            cause = f"an argument or variable is longer than Linux's {_MAX_ARGUMENT} bytes"
            raise TooLarge("argument_too_long", cause, "pass it in a file or on standard input")
