"""From the facts of a start to its plan. Pure: it opens nothing and asks nobody."""

import stat
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, count

from agentd.confine.plan import (
    CONSOLE,
    GRANTS,
    HOME,
    RUN,
    Access,
    Bind,
    Device,
    File,
    Link,
    Names,
    Plan,
    Source,
    Step,
    Tmpfs,
)
from agentd.kernel import ids
from agentd.projects.folders import within
from agentd.sessions.records import Purpose
from agentd.sessions.socket_folders import BROWSER
from agentd.sessions.start import Launch, SandboxSpec, StartContext, Workspace
from agentd.terminal.options import PANE_ENVIRONMENT

_SYSTEM_PATH = ("/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin", "/sbin", "/bin")
# Chromium's own sandbox needs user namespaces, and it will not start without them unless told to.
# The browser itself reads these, so they hold for whatever program launches it.
_WITHOUT_BROWSER_SANDBOX = {
    "CHROME_EXTRA_FLAGS": "--no-sandbox",
    "ELECTRON_DISABLE_SANDBOX": "1",
    "QTWEBENGINE_DISABLE_SANDBOX": "1",
}


@dataclass(frozen=True)
class PlanInputs:
    """What the daemon found out, or made, for this session."""

    session_id: str
    shell: str
    hostname: str
    base_mounts: Sequence[Step]
    cgroups: Sequence[Step]
    masks: Sequence[Step]
    project: Bind | None
    home: Source
    home_node: str | None
    """The `bin` of nvm's default Node, relative to the home."""
    socket_folder: Source
    console: Source | None
    again: Sequence[Step] = ()
    """Base mounts that have to be repeated. See `buried`."""


def project_mount(ctx: StartContext, ws: Workspace, *, id_mapped: bool) -> Bind:
    why = f"the project {ws.project.name}, as its {ctx.role}"
    return Bind(
        target=ws.target,
        source=ws.folder.source,
        access=Access.READ if ctx.read_only else Access.WRITE,
        why=f"{why}, read-only in this session" if ctx.read_only else why,
        mapped_from=ws.folder.owner if id_mapped else None,
    )


def plan(ctx: StartContext, spec: SandboxSpec, launch: Launch, inputs: PlanInputs) -> Plan:
    steps = [
        *_private_folders(ctx, spec, launch.tmp_size, inputs),
        *inputs.again,
        *_etc(ctx, inputs.shell, inputs.hostname),
        *inputs.cgroups,
        *inputs.masks,
        *([inputs.project] if inputs.project else []),
        *spec.steps,
    ]
    steps += _aliases(spec.aliases, [*inputs.base_mounts, *steps]) if ctx.namespaces else ()
    # Outer before inner. Of two at one place the later wins, as the sort is stable.
    steps.sort(key=lambda step: step.target.count("/"))
    steps[:0] = inputs.base_mounts
    return Plan(
        user=ctx.person.user,
        hostname=inputs.hostname,
        steps=tuple(_enforceable(step, steps) for step in steps),
        argv=tuple(launch.command.argv) or (inputs.shell, "-l"),
        environment=_environment(ctx, spec, launch.cwd, inputs),
        cwd=launch.cwd,
        limits=launch.limits,
        may_set_gid=not ctx.read_only and _is_group_shared(launch.workspace, steps),
    )


def _aliases(wanted: Mapping[str, str], steps: Sequence[Step]) -> list[Step]:
    """A link for each, unless something of the host's or of ours is there, above it or beneath."""
    links: list[Step] = []
    for named, real in sorted(wanted.items()):
        taken = [step.target for step in (*steps, *links) if step.target not in ("/", "/tmp")]
        if not any(within(named, path) or within(path, named) for path in taken):
            links.append(Link(named, real, "the name that it was granted by"))
    return links


def buried(base_mounts: Sequence[Step], plan: Plan) -> set[str]:
    """The base mounts that a later mount of a folder above them would hide."""
    later = plan.steps[len(base_mounts) :]
    above = tuple(f"{step.target}/" for step in later if isinstance(step, Bind | Tmpfs | Names))
    return {
        step.target
        for step in base_mounts
        if isinstance(step, Bind) and step.target.startswith(above)
    }


def hostname(ctx: StartContext, taken: Container[str]) -> str:
    """The project's name, numbered if another live session has that.

    Claude Code, git, Chromium and editors record a host name and a pid, and take it for a crash if
    this host has no such process. Sessions cannot see each other's processes, so each needs a name
    of its own. A name is used again once it is free, so that a real crash is still noticed.
    """
    if ctx.project is None or ctx.purpose is Purpose.INTERNAL:
        return "agentd"
    stem = ctx.project.name.replace(".", "-").replace("_", "-")[:56]
    names = chain([stem], (f"{stem}-{number}" for number in count(2)))
    return next(name for name in names if name not in taken)


def _account(ctx: StartContext) -> str:
    """The person's name inside. It must not shadow one of the two that are always there."""
    name = ctx.person.name
    return f"{name}-slot" if name in ("root", "nobody") else name


def _private_folders(
    ctx: StartContext, spec: SandboxSpec, tmp_size: int, inputs: PlanInputs
) -> list[Step]:
    own = "the session's own"
    steps: list[Step] = [
        Tmpfs("/dev/shm", Access.WRITE, f"{own}, gone when it ends", 0o1777, tmp_size),
        Tmpfs("/tmp", Access.WRITE, f"{own}, gone when it ends", 0o1777, tmp_size),
        Bind(HOME, inputs.home, Access.WRITE, f"the home of {ctx.person.name}"),
        Bind(RUN, inputs.socket_folder, Access.WRITE, f"{own} socket folder"),
        # Writable for Landlock, which takes no new rule later. Each grant's mount sets its access.
        Tmpfs(GRANTS, Access.WRITE, "for folders granted while it runs", 0o555, 2**16),
    ]
    # A link would stand in the way of a project that lies there.
    elsewhere = [step.target for step in (inputs.project, *spec.steps) if step]
    if not any(within(target, "/var/tmp") for target in elsewhere):
        steps.append(Link("/var/tmp", "/tmp", own))
    if inputs.console:
        steps.append(Device(CONSOLE, inputs.console, f"{own} terminal"))
    return steps


def _etc(ctx: StartContext, shell: str, hostname: str) -> list[Step]:
    name, uid, gid = ctx.person.name, ctx.person.uid, ctx.person.gid
    account = _account(ctx)
    files = {
        "passwd": (
            "root:x:0:0:root:/root:/usr/sbin/nologin\n"
            f"{account}:x:{uid}:{gid}:{name}:{HOME}:{shell}\n"
            "nobody:x:65534:65534:nobody:/nonexistent:/usr/sbin/nologin\n"
        ),
        "group": f"root:x:0:\n{account}:x:{gid}:\nnogroup:x:65534:\n",
        "hosts": f"127.0.0.1 localhost\n::1 localhost ip6-localhost\n127.0.1.1 {hostname}\n",
        "hostname": f"{hostname}\n",
        "shells": f"/bin/sh\n{shell}\n",
    }
    built = "built for the session"
    return [File(f"/etc/{file}", text.encode(), built) for file, text in files.items()]


def _environment(
    ctx: StartContext, spec: SandboxSpec, cwd: str, inputs: PlanInputs
) -> dict[str, str]:
    node = [f"{HOME}/{inputs.home_node}"] if inputs.home_node else []
    path = dict.fromkeys([f"{HOME}/.local/bin", *node, *spec.path, *_SYSTEM_PATH])
    built = {
        "PATH": ":".join(path),
        "HOME": HOME,
        "USER": _account(ctx),
        "LOGNAME": _account(ctx),
        "SHELL": inputs.shell,
        "LANG": "C.UTF-8",
        "PWD": cwd,
        "XDG_RUNTIME_DIR": RUN,
        "AGENT_BROWSER_SOCKET_DIR": f"{RUN}/{BROWSER}",
        "AGENTD_SESSION": inputs.session_id,
        **_WITHOUT_BROWSER_SANDBOX,
    }
    if ctx.request.terminal:
        built |= PANE_ENVIRONMENT
    return built | spec.environment | ctx.request.env


def _enforceable(step: Step, steps: Sequence[Step]) -> Step:
    if isinstance(step, Bind) and step.access is Access.LIST:
        for outer in steps:
            readable = isinstance(outer, Bind | Tmpfs) and outer.access is not Access.LIST
            if readable and within(step.target, outer.target):
                return Names(step.target, step.source, step.why)
    return step


def _is_group_shared(ws: Workspace | None, steps: Sequence[Step]) -> bool:
    """Whether setgid is needed, as by git in a shared repository, and can only mean that group."""
    if ws is None:
        return False
    info = ws.folder.info
    shared = stat.S_ISGID | stat.S_IWGRP
    writable = [step for step in steps if isinstance(step, Bind) and step.access is Access.WRITE]
    groups = {step.mapped_from.gid for step in writable if step.mapped_from}
    return (
        info.st_mode & shared == shared and info.st_gid in ids.ORDINARY and groups <= {info.st_gid}
    )
