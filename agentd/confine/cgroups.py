"""A cgroup for each session, and its limits, on pure cgroup v2 and on the hybrid layout.

<ours>/agentd-<tag>             holds the limits on all sessions together
<ours>/agentd-<tag>/helpers     tmux servers and the gateway, in v2 only
<ours>/agentd-<tag>/<session>   in v2, and in the v1 hierarchy of each controller that v2 lacks

A sandbox is made before anybody has asked for it, and a v2 group cannot be moved. So there is no
group for each person: their share of the CPU is divided among their sessions' weights.
"""

import os
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from agentd.confine.plan import Cgroup, Limits, Mask, Step
from agentd.errors import Unavailable
from agentd.kernel import cgroups

_CONTROLLERS = ("memory", "pids", "cpu")
# The JVM ignores every v1 limit unless it finds all of these mounted.
_EXPECTED_IN_V1 = {*_CONTROLLERS, "cpuacct", "cpuset"}
_MOUNT_POINT = "/sys/fs/cgroup"
_OWN = "the session's own cgroup"
_TASK_SYSCTLS = (Path("/proc/sys/kernel/pid_max"), Path("/proc/sys/kernel/threads-max"))
_CPU_PERIOD = 100_000
_SWAP_FILES = ("memory.swap.max", "memory.memsw.limit_in_bytes")


@dataclass(frozen=True)
class CgroupUsage:
    cpu_seconds: float | None
    memory: int | None


class CgroupTree:
    """The cgroups of one daemon. Where it may make none, sessions run without."""

    def __init__(self, tag: str, parent: Path | None = None) -> None:
        own = cgroups.own()
        if parent:
            own[cgroups.UNIFIED] = parent
        writable = {key: path for key, path in own.items() if os.access(path, os.W_OK)}
        bases = {key: path / f"agentd-{tag}" for key, path in writable.items()}
        self.unified = bases.get(cgroups.UNIFIED)
        self._legacy = {name: bases[name] for name in _CONTROLLERS if name in bases}
        self._hierarchies = cgroups.hierarchies()
        self._enabled: Collection[str] = ()
        self.helpers = self.unified and self.unified / "helpers"
        for group in filter(None, (self.helpers, *self._legacy.values())):
            group.mkdir(parents=True, exist_ok=True)
        self.total = Limits()
        """On all sessions together."""
        self.default_tasks: int | None = None
        """For a session that has no limit of its own."""
        if self.unified:
            self._enabled = _enable_controllers(self.unified)

    @property
    def controllers(self) -> list[str]:
        """The controllers that can enforce a limit here."""
        return [name for name in _CONTROLLERS if name in self._enabled or name in self._legacy]

    def create(self, name: str) -> tuple[Path | None, list[Path]]:
        """A sandbox's v2 group, and its v1 groups."""
        unified = self.unified and self.unified / name
        legacy = sorted({base / name for base in self._legacy.values()})
        for group in filter(None, (unified, *legacy)):
            group.mkdir(parents=True, exist_ok=True)
        return unified, legacy

    def check(self, limits: Limits) -> None:
        for controller, _, _ in _settings(limits):
            if controller not in self.controllers:
                raise Unavailable(
                    "limit_unenforceable",
                    f"the {controller} limit cannot be enforced: {self._lack(controller)}",
                    "drop the limit, or use a host with pure cgroup v2; there, run agentd as its "
                    "service, or run `sudo loginctl enable-linger $USER` and `agentctl shutdown`",
                )

    def _lack(self, controller: str) -> str:
        if self.unified is None:
            return "the daemon may make no cgroups"
        return f"the host gives the daemon's cgroup no {controller} controller"

    def limit(self, name: str, limits: Limits) -> None:
        self.check(limits)
        for controller, unified, legacy in _settings(limits):
            self._write(controller, name, unified, legacy)
        if self.default_tasks and not limits.tasks:
            tasks = {"pids.max": self.default_tasks}
            self._write("pids", name, tasks, tasks)

    def limit_total(self, memory: int, tasks: int) -> None:
        """Limit all sessions together, as far as there are controllers for that."""
        has = self.controllers
        self._write("pids", "", {"pids.max": tasks}, {"pids.max": tasks})
        self.total = replace(self.total, tasks=tasks if "pids" in has else None)
        self._write("memory", "", {"memory.max": memory}, {"memory.limit_in_bytes": memory})
        self.total = replace(self.total, memory=memory if "memory" in has else None)

    def share_cpu(self, name: str, share: float) -> None:
        """Give a session that fraction of the usual weight."""
        unified = {"cpu.weight": max(round(100 * share), 1)}
        self._write("cpu", name, unified, {"cpu.shares": max(round(1024 * share), 2)})

    def _write(
        self,
        controller: str,
        name: str,
        unified: Mapping[str, object],
        legacy: Mapping[str, object],
    ) -> None:
        if self.unified and controller in self._enabled:
            group, files = self.unified / name, unified
        elif controller in self._legacy:
            group, files = self._legacy[controller] / name, legacy
        else:
            return
        for file, value in files.items():
            if file not in _SWAP_FILES or (group / file).exists():
                (group / file).write_text(str(value))

    def capacity(self) -> tuple[int, int]:
        """The memory and the tasks that the host, and the cgroups around ours, have to give."""
        bases = filter(None, (self.unified, *self._legacy.values()))
        above = [group for base in bases for group in base.parents]
        memory = [it / name for it in above for name in ("memory.max", "memory.limit_in_bytes")]
        tasks = [*_TASK_SYSCTLS, *(group / "pids.max" for group in above)]
        installed = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
        return min([installed, *_numbers_in(memory)]), min(_numbers_in(tasks))

    def unified_steps(self) -> Iterator[Step]:
        """The mount by which a runtime finds its limits. It shows only the session's own group."""
        if self.unified:
            yield Cgroup(f"{_MOUNT_POINT}/unified" if self._hierarchies else _MOUNT_POINT, _OWN)

    def legacy_steps(self, limits: Limits) -> Iterator[Step]:
        """The same for v1. It takes several mounts, so only a session with a limit gets them."""
        joined = {controller for controller, _, _ in _settings(limits)} & self._legacy.keys()
        for controllers in self._hierarchies if joined else ():
            if _EXPECTED_IN_V1.intersection(controllers):
                target = f"{_MOUNT_POINT}/{','.join(controllers)}"
                yield Cgroup(target, _OWN, controllers)
                if joined.isdisjoint(controllers):
                    yield Mask(target, "the session has no cgroup of its own there")

    def sweep(self, keep: Collection[str] = ()) -> None:
        """Remove our groups that hold no process, and with the last of them the base."""
        for base in filter(None, (self.unified, *self._legacy.values())):
            for group in base.glob("*/"):
                if group.name not in keep:
                    cgroups.remove(group)
            if not keep:
                cgroups.remove(base)


def _numbers_in(files: Collection[Path]) -> Iterator[int]:
    for file in files:
        with suppress(OSError, ValueError):  # there is no such controller, or it says "max"
            yield int(file.read_text())


def _settings(limits: Limits) -> Iterator[tuple[str, dict[str, object], dict[str, object]]]:
    """For each limit that is set: its controller, and what to write in v2 and in v1."""
    if memory := limits.memory:
        legacy: dict[str, object] = {"memory.limit_in_bytes": memory, _SWAP_FILES[1]: memory}
        yield "memory", {"memory.max": memory, _SWAP_FILES[0]: 0}, legacy
    if limits.tasks:
        tasks: dict[str, object] = {"pids.max": limits.tasks + 1}  # one is init
        yield "pids", tasks, tasks
    if limits.cpu:
        quota = round(limits.cpu * _CPU_PERIOD)
        legacy = {"cpu.cfs_period_us": _CPU_PERIOD, "cpu.cfs_quota_us": quota}
        yield "cpu", {"cpu.max": f"{quota} {_CPU_PERIOD}"}, legacy


def _enable_controllers(base: Path) -> list[str]:
    parent = base.parent
    offered = [c for c in _CONTROLLERS if c in (parent / "cgroup.controllers").read_text().split()]
    if not offered:
        return []
    wanted = " ".join(f"+{name}" for name in offered)
    # A group that has processes cannot hand controllers down. If the only one is us, step aside;
    # if there are others, the group is not ours to rearrange.
    with suppress(OSError):
        if (parent / "cgroup.procs").read_text().split() == [str(os.getpid())]:
            aside = base.with_name(f"{base.name}-supervisor")  # outside the sessions' limits
            aside.mkdir(exist_ok=True)
            (aside / "cgroup.procs").write_text("0")
        (parent / "cgroup.subtree_control").write_text(wanted)
        (base / "cgroup.subtree_control").write_text(wanted)
    return (base / "cgroup.subtree_control").read_text().split()


def limits_hit(groups: Collection[Path]) -> list[str]:
    """Which limits have killed a process or refused a fork."""
    hit = []
    for group in groups:
        memory = cgroups.counters(group / "memory.events")
        if (memory or cgroups.counters(group / "memory.oom_control")).get("oom_kill"):
            hit.append("memory")
        if cgroups.counters(group / "pids.events").get("max"):
            hit.append("tasks")
    return hit


def usage(groups: Collection[Path]) -> CgroupUsage:
    """What a live session uses, as far as its cgroups count it."""
    cpu_seconds = memory = None
    for group in groups:
        if (used := cgroups.counters(group / "cpu.stat").get("usage_usec")) is not None:
            cpu_seconds = used / 1e6
        for file in ("memory.current", "memory.usage_in_bytes"):
            with suppress(FileNotFoundError):
                memory = int((group / file).read_text())
    return CgroupUsage(cpu_seconds, memory)
