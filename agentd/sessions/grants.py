"""What a session gets of the host beyond its project, and what must stay hidden within that."""

import os
import stat
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import PurePath

from agentd.confine.plan import Access, Bind, Guard, Mask, Step
from agentd.errors import AgentdError, Forbidden, Invalid, TooMany
from agentd.people import toolchains
from agentd.people.callers import ANYBODY, Caller
from agentd.projects.folders import FolderRules, Opened, within
from agentd.projects.registry import Project, Projects
from agentd.protocol.options import Option
from agentd.sessions import host_access
from agentd.sessions.records import Note, Record
from agentd.sessions.start import SandboxSpec, StartContext

MAX_GRANTS = 100

# What a session has been given beyond its role at the start. It ends if the right to that is lost.
GRANTED_PROJECTS = Note("granted_projects", list[int])
"""The ids of its person's other projects whose folders it was granted, wholly or in part."""
LENDER = Note("repository_of", int)
"""The id of the project through which a linked worktree's session got the repository."""
WIDENED = Note("widened", bool)
"""While it ran, it was given something that a reader may not have."""


class Grants:
    def __init__(self, rules: FolderRules, projects: Projects) -> None:
        self._rules = rules
        self._projects = projects

    def add_requested(self, ctx: StartContext, spec: SandboxSpec) -> None:
        """The person's toolchains, and the paths of --list, --read and --write."""
        for path in ctx.person.toolchains or ():
            try:
                self._add_toolchain(replace(ctx, caller=ctx.caller.with_login()), spec, path)
            except AgentdError as error:
                spec.notices.append(f"a toolchain is left out: {error.cause}")
        request = ctx.request
        if len(request.list + request.read + request.write) > MAX_GRANTS:
            cause = f"a session may start with {MAX_GRANTS} grants"
            raise TooMany("too_many_grants", cause, "grant one common folder instead of many paths")
        for access, paths in (
            (Access.LIST, request.list),
            (Access.READ, request.read),
            (Access.WRITE, request.write),
        ):
            for path in paths:
                saver = ctx.defaults.get(Option(access.value, path))
                saved = f", a default that {saver.actor} saved" if saver else ""
                opened = self.add(ctx, spec, path, access, f"--{access}{saved}")
                if saver and saver.uid != ctx.caller.uid:
                    # The saver may have put a link to the caller's own folder there meanwhile.
                    self.check(ANYBODY, opened.path, access, "", spec.resources)
                    continue
                if (named := os.path.normpath(path)) != opened.path:
                    spec.aliases[named] = opened.path
                if saver and ctx.live and not self._is_for_anybody(opened.path, access):
                    host_access.note(ctx.live.session)

    def add(
        self, ctx: StartContext, spec: SandboxSpec, path: str, access: Access, why: str
    ) -> Opened:
        """Check a path against the caller, and show it in the session where the host has it."""
        opened, bind = self.check(ctx.caller, path, access, why, spec.resources, ctx.project)
        if ctx.project and within(opened.path, ctx.project.path):
            if opened.path == ctx.project.path:
                cause = f"{path} is the project's own folder"
                raise Invalid("bad_grant", cause, "leave the grant out; --plan makes it read-only")
            if access is Access.WRITE and ctx.read_only:
                cause = f"{path} lies in the project, which is read-only in this session"
                raise Forbidden("read_only", cause, "leave out --write, or --plan")
        if (bind.target, access) not in {(other.target, other.access) for other in spec.grants}:
            spec.grants.append(bind)
            spec.steps.append(bind)
            if ctx.live:
                self.note_projects(ctx.live.session.record, opened.path)
        return opened

    def note_projects(self, record: Record, path: str) -> None:
        """The session is granted `path`. Of the projects there, it sees only its person's own."""
        near = (*self._projects.holding(path)[:1], *self._projects.beneath(path))
        if owned := {project.id for project in near if project.owner == record.uid}:
            GRANTED_PROJECTS.set(record, sorted(owned.union(GRANTED_PROJECTS.get(record) or ())))

    def check(
        self,
        caller: Caller,
        path: str,
        access: Access,
        why: str,
        until: ExitStack,
        own: Project | None = None,
    ) -> tuple[Opened, Bind]:
        write = access is Access.WRITE
        if (path, access) == ("/", Access.LIST) and self._rules.may_list_the_host(caller):
            root = Opened.trusted(path, until)
            return root, Bind(path, root.source, access, f"{why}: names across the host")
        opened = self._rules.open(path, caller, write=write, until=until)
        if access is Access.LIST and not opened.is_folder:
            raise Invalid("bad_grant", f"{path} is not a folder", "use --read for a file")
        if write and stat.S_ISREG(opened.info.st_mode):
            cause = f"{path} is a single file, and a save by rename would fail or lose its changes"
            raise Invalid("bad_grant", cause, f"grant its folder, {os.path.dirname(opened.path)}")
        # Through a grant a project has no roles, guards or hidden files, and cannot be unshared.
        for project in [] if caller.admin else self._projects.holding(opened.path)[:1]:
            if project != own and not (project.owner == caller.uid and caller.reaches(project.id)):
                raise Forbidden(
                    "not_your_folder",
                    f"{path} lies in a project that is not yours",
                    "ask its owner to share it with you, and start a session there",
                )
        mapped_from = self._rules.mapping(opened, caller, write=write)
        return opened, Bind(opened.path, opened.source, access, why, mapped_from)

    def _is_for_anybody(self, path: str, access: Access) -> bool:
        with ExitStack() as opened, suppress(AgentdError):
            return bool(self.check(ANYBODY, path, access, "", opened))
        return False

    def _add_toolchain(self, ctx: StartContext, spec: SandboxSpec, path: str) -> None:
        opened = self.add(ctx, spec, path, Access.READ, "a toolchain")
        found = toolchains.inspect(opened.path, opened.descriptor, is_folder=opened.is_folder)
        spec.path += found.path
        spec.environment |= found.environment

    def masks(self, steps: Iterable[Step], uid: int) -> Iterator[Step]:
        """Steps for whatever lies beneath these mounts and is not the person's to see or change."""
        private = (*self._rules.daemon_folders(), self._rules.daemon_home())
        for bind in (step for step in steps if isinstance(step, Bind)):
            top = bind.source.path
            hidden = {path: "the daemon's own" for path in private if within(path, top)}
            for project in self._projects.beneath(top):
                if project.owner != uid or top == "/usr":
                    hidden[project.path] = "another project"
            hidden.pop(top, None)
            # Or a folder above could be renamed, and the next session would find no mask on it.
            above = {str(parent) for path in hidden for parent in PurePath(path).parents}
            for path in sorted(above) if bind.access is Access.WRITE else ():
                if path != top and within(path, top):
                    yield Guard(_inside(bind, path), "it leads to another project", Access.WRITE)
            yield from (Mask(_inside(bind, path), why) for path, why in hidden.items())


def _inside(bind: Bind, host_path: str) -> str:
    return bind.target + host_path.removeprefix(bind.source.path)
