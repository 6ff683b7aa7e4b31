"""A plan for a host that allows no namespaces, where Landlock and seccomp are the only walls.

With no mounts, each thing stays where the host has it. So this takes the plan that the planner made
and keeps of it what is a rule. What belongs under /agent goes into a folder of the session's own,
and all that we said of /agent is said again of that folder. The rest is lost, and is said to be.
"""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from agentd.confine.plan import (
    HOME,
    RUN,
    Access,
    Bind,
    Device,
    File,
    Guard,
    Mask,
    Names,
    Plan,
    Source,
    Step,
)
from agentd.errors import Unavailable
from agentd.kernel import landlock
from agentd.kernel.beneath import FOLDER, closing, make_folders, write_file
from agentd.projects.folders import within
from agentd.sessions.start import Launch, SandboxSpec, StartContext
from agentd.settings import Settings

_AGENT = "/agent"
_AGENT_PATH = re.compile(rf"(?<![\w.-])({HOME}|{RUN}|{_AGENT})(?![\w.-])")
_HOSTS_ETC = ("passwd", "group", "hosts", "resolv.conf", "nsswitch.conf", "gai.conf", "host.conf")
_NEEDS_NAMESPACES = ("protect", "hide", "allow_hosts", "network", "host_ports", "tmp_size")


def require_namespaces(has_them: bool, what: str) -> None:
    """Without them a session's loopback is the host's, and it has no view of its own."""
    if not has_them:
        raise _needs_namespaces(what)


def losses(*, rootless: bool) -> list[str]:
    """All that this mode does not protect, on this kernel."""
    lost = [
        "there are no guards, and nothing in a project is hidden",
        "a read-only session can change the home",
        "the network is the host's, with no allowlist and no key broker",
        "a list grant on / shows file names across the host, never their content",
        "the host's processes can be seen, and any file's size and times",
        "of /etc only a fixed set of public files can be read, not every package's",
        "there is no /dev/shm and no new pty, and agents get no managed settings from /etc",
    ]
    if rootless:
        lost.append("the mode and times of any file of yours can be changed")
    else:
        lost.append(
            "a project is not id-mapped: its modes must admit the slot, which owns new files"
        )
    if landlock.abi() < landlock.TCP_SINCE:
        lost.append("a web console can be reached, and its port taken while it is down")
    if landlock.abi() < landlock.SCOPES_SINCE:
        lost.append("other processes of the same uid can be signalled")
    if not landlock.governs(landlock.RESOLVE_UNIX):
        lost.append("Unix sockets are refused altogether, as this kernel cannot tell them apart")
    return lost


def check(ctx: StartContext, settings: Settings) -> None:
    """Refuse a request for something that would silently not happen."""
    for field in _NEEDS_NAMESPACES:
        if (value := getattr(ctx.request, field)) and value != "public":
            raise _needs_namespaces(f"--{field.removesuffix('s').replace('_', '-')}")
    if ctx.project and ctx.project.kind != "code":
        raise _needs_namespaces("a Crew")
    if settings.network.default == "none":
        raise _needs_namespaces('network.default = "none"')


def _needs_namespaces(what: str) -> Unavailable:
    cause = f'{what} needs namespaces, and this daemon has isolation = "landlock"'
    return Unavailable(
        "needs_namespaces", cause, "leave it out, or use a host that allows namespaces"
    )


@dataclass(frozen=True)
class Flattened:
    plan: Plan
    files: list[File]
    links: dict[str, str]
    """With `files`, what has to be made in the session's folder."""


def flatten(
    ctx: StartContext,
    spec: SandboxSpec,
    launch: Launch,
    plan: Plan,
    own: Source,
    closed_ports: tuple[int, ...],
) -> Flattened:
    """`own` is the session's socket folder, which now also has to serve as /agent and /tmp."""
    places = {HOME: str(launch.home), RUN: own.path, _AGENT: f"{own.path}/agent"}

    def moved(text: str) -> str:
        return _AGENT_PATH.sub(lambda match: places[match[0]], text)

    def moved_file(file: File) -> File:
        content = moved(file.content.decode(errors="surrogateescape"))
        return replace(file, target=moved(file.target), content=os.fsencode(content))

    _require_no_narrowing(plan)
    theirs = {*ctx.request.argv, launch.command.message}
    environment = {name: moved(value) for name, value in plan.environment.items()}
    environment |= {"TMPDIR": f"{own.path}/tmp"} | ctx.request.env
    devices = {step.target: step.source.path for step in plan.steps if isinstance(step, Device)}
    ours = [step for step in plan.steps if within(moved(step.target), places[_AGENT])]
    return Flattened(
        plan=replace(
            plan,
            namespaces=False,
            steps=tuple(_rules(ctx, spec, plan)),
            argv=tuple(word if word in theirs else moved(word) for word in plan.argv),
            environment=environment,
            cwd=moved(plan.cwd),
            console=devices.get(plan.console, ""),
            closed_ports=closed_ports,
        ),
        files=[moved_file(step) for step in ours if isinstance(step, File)],
        links={moved(step.target): step.source.path for step in ours if isinstance(step, Bind)},
    )


def _require_no_narrowing(plan: Plan) -> None:
    """Landlock cannot take back, further down, what it allows further up."""
    binds = [step for step in plan.steps if isinstance(step, Bind)]
    for step in plan.steps:
        for outer in binds:
            if step is outer or not within(step.target, outer.target):
                continue
            hides = isinstance(step, Mask | Names) and outer.access is not Access.LIST
            limits = isinstance(step, Guard | Bind) and step.access is not Access.WRITE
            if hides or (limits and outer.access is Access.WRITE):
                raise _needs_namespaces(f"keeping {step.target} apart ({step.why})")


def _rules(ctx: StartContext, spec: SandboxSpec, plan: Plan) -> Iterator[Step]:
    for step in plan.steps:
        if isinstance(step, Bind):
            yield replace(step, target=step.source.path, mapped_from=None)
        elif isinstance(step, Names):
            yield Bind(step.source.path, step.source, Access.LIST, step.why)
        elif isinstance(step, Device):
            yield replace(step, target=step.source.path)
    for path in ("/proc", *(f"/etc/{name}" for name in _HOSTS_ETC)):
        if os.path.exists(path):
            source = spec.open(path)
            yield Bind(source.path, source, Access.READ, "the host's")
    needs = f"{ctx.profile.name} needs it"
    if ctx.profile.needs_shared_tmp:
        yield Bind("/tmp", spec.open("/tmp"), Access.WRITE, f"the host's, as {needs}")
    if ctx.profile.lists_ancestors:
        yield Bind("/", spec.open("/"), Access.LIST, f"names across the host, as {needs}")


def create_files(flattened: Flattened, own: Source) -> None:
    """Make, in the session's folder, what mounts would have shown."""
    owner = flattened.plan.user.uid, flattened.plan.user.gid
    with closing(os.open(own.path, FOLDER)) as folder:
        os.close(make_folders(folder, "tmp", owner))
        for target in (*flattened.links, *(file.target for file in flattened.files)):
            os.close(make_folders(folder, os.path.relpath(Path(target).parent, own.path), owner))
        for file in flattened.files:
            write_file(
                folder, os.path.relpath(file.target, own.path), file.content, owner, file.mode
            )
        for target, to in flattened.links.items():
            os.symlink(to, os.path.relpath(target, own.path), dir_fd=folder)
