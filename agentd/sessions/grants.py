"""What a session gets of the host beyond its project, and what must stay hidden within that."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack

from agentd.confine.plan import Access, Bind, Guard, Mask, Step
from agentd.errors import AgentdError, Forbidden, Invalid
from agentd.people import toolchains
from agentd.people.callers import Caller
from agentd.projects.folders import FolderRules, Opened, within
from agentd.projects.registry import Projects
from agentd.protocol.projects import Role
from agentd.sessions.start import Participant, Start


class Grants(Participant):
    def __init__(self, rules: FolderRules, projects: Projects) -> None:
        self._rules = rules
        self._projects = projects

    async def prepare(self, start: Start) -> None:
        for path in start.person.toolchains or ():
            try:
                self._add_toolchain(start, path)
            except AgentdError as error:
                start.notices.append(f"a toolchain is left out: {error.cause}")
        request = start.request
        for access, paths in (
            (Access.LIST, request.list),
            (Access.READ, request.read),
            (Access.WRITE, request.write),
        ):
            for path in paths:
                self.add(start, path, access, f"--{access}")

    def add(self, start: Start, path: str, access: Access, why: str) -> Opened:
        """Check a path against the caller, and show it in the session where the host has it."""
        opened, bind = self.check(start.caller, path, access, why, start.resources)
        if start.workplace and within(opened.path, start.workplace.folder.path):
            if opened.path == start.workplace.target:
                cause = f"{path} is the project's own folder"
                raise Invalid("bad_grant", cause, "leave the grant out; --plan makes it read-only")
            if access is Access.WRITE and start.read_only:
                cause = f"{path} lies in the project, which is read-only in this session"
                raise Forbidden("read_only", cause, "leave out --write, or --plan")
        if bind not in start.steps:
            start.steps.append(bind)
        return opened

    def check(
        self, caller: Caller, path: str, access: Access, why: str, until: ExitStack
    ) -> tuple[Opened, Bind]:
        write = access is Access.WRITE
        if (path, access) == ("/", Access.LIST) and self._rules.may_list_the_host(caller):
            root = Opened.trusted(path, until)
            return root, Bind(path, root.source, access, f"{why}: names across the host")
        opened = self._rules.open(path, caller, write=write, until=until)
        if access is Access.LIST and not opened.is_folder:
            raise Invalid("bad_grant", f"{path} is not a folder", "use --read for a file")
        # A grant is no way round a project's roles, even in a folder that anyone may grant.
        for project in [] if caller.admin else self._projects.holding(opened.path)[:1]:
            role = project.role_of(caller.uid)
            if role is None or (write and role is Role.READER):
                raise Forbidden(
                    "not_your_folder",
                    f"{path} lies in a project that you may not {access}",
                    "ask the project's owner to share it with you",
                )
        mapped_from = self._rules.mapping(opened, caller, write=write)
        return opened, Bind(opened.path, opened.source, access, why, mapped_from)

    def _add_toolchain(self, start: Start, path: str) -> None:
        opened = self.add(start, path, Access.READ, "a toolchain")
        found = toolchains.inspect(opened.path, opened.descriptor, is_folder=opened.is_folder)
        start.path += found.path
        start.environment |= found.environment

    def covers(self, steps: Iterable[Step], uid: int) -> Iterator[Step]:
        """Steps for whatever lies beneath these mounts and is not the person's to see or change."""
        private = (*self._rules.daemon_folders(), self._rules.daemon_home())
        for bind in (step for step in steps if isinstance(step, Bind)):
            top = bind.source.path
            for folder in private:
                if folder != top and within(folder, top):
                    yield Mask(bind.target + folder.removeprefix(top), "the daemon's own")
            for project in self._projects.beneath(top):
                target = bind.target + project.path.removeprefix(top)
                role = project.role_of(uid)
                if role is None or top == "/usr":
                    yield Mask(target, "another project")
                elif role is Role.READER and bind.access is Access.WRITE:
                    yield Guard(target, "a project that you only read")
