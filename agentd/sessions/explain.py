"""A plan in words, and what it means for one path."""

import json
import os
import stat
from contextlib import suppress
from dataclasses import asdict, replace

from agentd.confine import plan as steps
from agentd.confine.plan import Access, Plan, Step
from agentd.errors import Invalid, NotFound
from agentd.kernel import landlock
from agentd.kernel.beneath import closing, openat2
from agentd.projects.folders import within
from agentd.protocol import wire
from agentd.protocol.policy import PathVerdict, Policy, StepInfo
from agentd.sessions.records import Record, Records
from agentd.sessions.start import Launch, SandboxSpec, StartContext

_MAX_HOPS = 128
_SAVED = "policy.json"


def policy(
    ctx: StartContext, spec: SandboxSpec, launch: Launch, plan: Plan, path: str | None
) -> Policy:
    modes = "setuid" if plan.may_set_gid else "setuid or setgid"
    terms = {
        "namespaces": "its own mount, pid, net, ipc, uts and cgroup",
        "network": "loopback only",
        "landlock": f"ABI {landlock.abi()}, repeating the view",
        "seccomp": f"an allowlist; no {modes} modes, user namespaces, bpf, io_uring or keyrings",
    }
    if plan.namespaces and not landlock.governs(landlock.RESOLVE_UNIX):
        terms["landlock"] += "; a socket in a folder that is only read can still be connected to"
    if not plan.namespaces:
        terms |= {
            "namespaces": "none",
            "network": "the host's",
            "landlock": f"ABI {landlock.abi()}",
        }
    limits = asdict(plan.limits) | {"timeout": launch.timeout}
    return Policy(
        person=ctx.person.name,
        uid=plan.user.uid,
        project=ctx.project.name if ctx.project else "",
        argv=plan.argv,
        cwd=plan.cwd,
        environment=dict(plan.environment),
        steps=tuple(map(describe, plan.steps)),
        limits={name: value for name, value in limits.items() if value},
        terms=terms | spec.policy_notes,
        notices=tuple(spec.notices),
        verdict=None if path is None else judge(plan, path),
    )


def save(records: Records, record: Record, shown: Policy) -> None:
    """Without what may hold a secret. It only informs, so a full disk stops no start here."""
    text = json.dumps(wire.encode(replace(shown, argv=(), environment={}, notices=())))
    with suppress(OSError):
        (records.folder(record.id) / _SAVED).write_text(text)


def saved(records: Records, record: Record) -> Policy:
    try:
        return wire.decode(Policy, json.loads((records.folder(record.id) / _SAVED).read_bytes()))
    except (OSError, ValueError):
        cause = f"the policy of {record.name} was not kept"
        remedy = "`agentctl policy` shows that of a new session with the same options"
        raise NotFound("no_policy", cause, remedy) from None


def describe(step: Step) -> StepInfo:
    source = step.source.path if isinstance(step, steps.Bind | steps.Device | steps.Names) else None
    mapped_from = step.mapped_from if isinstance(step, steps.Bind) else None
    return StepInfo(
        kind=type(step).__name__.lower(),
        target=step.target,
        access=_access(step) or "none",
        why=step.why,
        source=step.to if isinstance(step, steps.Link | steps.Redirect) else source,
        id_mapped_from=mapped_from.uid if mapped_from else None,
    )


def _access(step: Step) -> Access | None:
    match step:
        case steps.Bind() | steps.Device() | steps.Tmpfs() | steps.Cgroup() | steps.Guard():
            return step.access
        case steps.Special():
            return Access.WRITE
        case steps.File() | steps.Link() | steps.Redirect():
            return Access.READ
        case steps.Names():
            return Access.LIST
        case steps.Mask():
            return Access.READ if step.content else None
        case steps.Unmount():
            return None


def judge(plan: Plan, asked: str) -> PathVerdict:
    path = _resolve(plan, os.path.join(plan.cwd, asked))
    leads = (
        "" if path == os.path.normpath(os.path.join(plan.cwd, asked)) else f"it leads to {path}; "
    )
    if (step := _governing(plan, path)) is None:
        return PathVerdict(path, False, False, f"{leads}no part of the plan shows it")
    access = _access(step)
    readable, writable = access in (Access.READ, Access.WRITE), access is Access.WRITE
    why = f"{leads}{step.target} is {_WORDS[access]}: {step.why}"
    if writable and isinstance(step, steps.Bind) and step.mapped_from:
        info = _inspect(step, path)[0] or _inspect(step, os.path.dirname(path))[0]
        if info and info.st_uid != step.mapped_from.uid:
            why += f"; but it belongs to uid {info.st_uid}, not to the folder's owner"
            return PathVerdict(path, bool(info.st_mode & stat.S_IROTH), False, why)
    if isinstance(step, steps.Tmpfs) and any(
        _is_scaffold(step, other, path) for other in plan.steps
    ):
        return PathVerdict(
            path, False, False, f"{leads}the folder is only there to lead to a mount"
        )
    return PathVerdict(path, readable, writable, why)


_WORDS = {
    Access.WRITE: "writable",
    Access.READ: "read-only",
    Access.LIST: "only for listing",
    None: "hidden",
}


def _is_scaffold(tmpfs: steps.Tmpfs, other: Step, path: str) -> bool:
    """Whether `path` lies in a folder that was made in `tmpfs` on the way to `other`."""
    if not isinstance(other, steps.Bind | steps.Names) or not within(other.target, tmpfs.target):
        return False
    return os.path.commonpath([path, other.target]) != tmpfs.target


def _governing(plan: Plan, path: str) -> Step | None:
    for step in reversed(plan.steps):
        only_pins = isinstance(step, steps.Guard) and step.access is Access.WRITE
        if within(path, step.target) and not only_pins:
            return step
    return None


def _resolve(plan: Plan, path: str) -> str:
    """Follow links as the session would: within its own view."""
    resolved, pending = "/", path.split("/")[::-1]
    for _ in range(_MAX_HOPS):
        if not pending:
            return resolved
        candidate = os.path.normpath(os.path.join(resolved, pending.pop()))
        step = _governing(plan, candidate)
        link = _inspect(step, candidate)[1] if isinstance(step, steps.Bind) else None
        if isinstance(step, steps.Link | steps.Redirect):
            link = step.to
        if link is None:
            resolved = candidate
        else:
            resolved = "/" if link.startswith("/") else resolved
            pending += link.split("/")[::-1]
    cause = f"the path has over {_MAX_HOPS} parts, or links that go round in a circle"
    raise Invalid("bad_path", cause, "name a shorter one")


def _inspect(bind: steps.Bind, path: str) -> tuple[os.stat_result | None, str | None]:
    """What is at a path beneath a mount, and where it points if it is a link."""
    relative = os.path.relpath(path, bind.target)
    try:
        with closing(openat2(bind.source.descriptor, relative, os.O_PATH | os.O_NOFOLLOW)) as found:
            info = os.fstat(found)
            return info, os.readlink("", dir_fd=found) if stat.S_ISLNK(info.st_mode) else None
    except OSError:
        return None, None
