"""What the host offers: its kernel, its cgroups and its programs."""

import os
import platform
import shutil
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

import anyio

from agentd import __version__
from agentd.agents.versions import at_least, version_in
from agentd.confine.cgroups import CgroupTree
from agentd.confine.pool import SandboxPool
from agentd.features.doctor.findings import fail, ok, warn
from agentd.gateway import upstream
from agentd.kernel import cgroups, landlock, oom
from agentd.protocol.service import Finding
from agentd.sessions import landlock_only
from agentd.settings import Config

_USERNS_RULE = Path("/proc/sys/kernel/apparmor_restrict_unprivileged_userns")
_OWN_LABEL = Path("/proc/self/attr/apparmor/current")
_PTY_RESERVE = Path("/proc/sys/kernel/pty/reserve")
_MIN_PTY_RESERVE = 256
_LIMITS = {"memory": "memory", "pids": "tasks", "cpu": "cpu"}
_UNIT_KINDS = (".service", ".scope")
_AS_A_SERVICE = "run agentd as its service (`agentctl install`) on a host with pure cgroup v2"


def describe(config: Config) -> dict[str, str]:
    """For a support report. Of the settings, none that could hold a secret."""
    system = "unknown"
    with suppress(OSError):
        system = platform.freedesktop_os_release()["PRETTY_NAME"]
    return {
        "agentd": __version__,
        "daemon": "private" if config.private else "shared",
        "user": "without root" if config.rootless else "root",
        "isolation": config.settings.isolation,
        "backend": config.settings.backend,
        "system": system,
        "kernel": f"{platform.release()} {platform.machine()}",
        "python": platform.python_version(),
    }


def kernel() -> Iterator[Finding]:
    release = f"Linux {platform.release()}"
    if at_least(version_in(release) or "0", "5.19"):
        yield ok("kernel.version", release)
    else:
        yield warn("kernel.version", f"{release} is older than 5.19", "upgrade the kernel")
    if (abi := landlock.abi()) >= 2:
        yield ok("kernel.landlock", f"Landlock ABI {abi}")
    else:
        detail = "Landlock ABI 1 is too old" if abi else "there is no Landlock"
        remedy = "boot Linux 5.19 or later with `landlock` in lsm=, and allow its calls in seccomp"
        yield fail("kernel.landlock", detail, remedy)


def isolation(config: Config) -> Iterator[Finding]:
    if config.namespaces:
        yield ok("isolation", "namespaces, Landlock and seccomp")
        return
    remedy = 'on a host that allows namespaces, drop isolation = "landlock"'
    for loss in landlock_only.losses(rootless=config.rootless):
        yield warn("isolation", loss, remedy)


async def transparent_route(pool: SandboxPool) -> list[Finding]:
    """Found out by setting a sandbox up, since the kernel loads its modules on demand."""
    await pool.ready()
    sandbox = pool.take()
    await sandbox.discard()
    pool.restock()
    check = "network.transparent"
    if sandbox.divert_error is None:
        return [ok(check, "programs reach allowed hosts with or without the proxy variables")]
    detail = f"only programs that use the proxy variables have a network: {sandbox.divert_error}"
    remedy = "use a kernel that has the modules nf_tables, nft_tproxy and nft_reject_ipv4"
    return [warn(check, detail, remedy)]


def apparmor(*, needs_user_namespaces: bool) -> Finding:
    check = "kernel.apparmor"
    if not _USERNS_RULE.exists() or _USERNS_RULE.read_text().strip() == "0":
        return ok(check, "AppArmor does not restrict user namespaces")
    rule = "AppArmor restricts unprivileged user namespaces"
    if not needs_user_namespaces:
        return ok(check, f"{rule}, of which this daemon needs none")
    if (label := _OWN_LABEL.read_text().strip()) != "unconfined":
        return ok(check, f"{rule}, and the daemon runs under the profile {label}")
    return fail(check, rule, "load the profile etc/apparmor/agentd, or run agentd as its service")


def control_groups(config: Config, groups: CgroupTree) -> Iterator[Finding]:
    if groups.unified is None:
        yield warn("cgroups.tree", "the daemon may make no cgroup v2 groups", _AS_A_SERVICE)
    elif unit := _unit_that_holds_both(groups.unified):
        detail = f"sessions are in the cgroup of {unit}, and end when systemd stops that"
        yield warn("cgroups.tree", detail, _AS_A_SERVICE)
    else:
        yield ok("cgroups.tree", f"sessions are kept in {groups.unified}")
    missing = [limit for name, limit in _LIMITS.items() if name not in groups.controllers]
    if wanted := [limit for limit in missing if _is_set(config, limit)]:
        detail = f"the settings limit {', '.join(wanted)}, which cannot be enforced here"
        yield fail("cgroups.limits", detail, f"{_AS_A_SERVICE}, or drop the limit")
    elif missing:
        detail = f"one session can take all of the host's {', '.join(missing)}: no limit can be set"
        yield warn("cgroups.limits", detail, _AS_A_SERVICE)
    else:
        yield _total(groups)


def _is_set(config: Config, limit: str) -> bool:
    return any(getattr(config.settings.limits, name, None) for name in (limit, f"total_{limit}"))


def _total(groups: CgroupTree) -> Finding:
    memory, tasks = groups.total.memory or 0, groups.total.tasks or 0
    all_memory, all_tasks = groups.capacity()
    detail = f"all sessions together may use {memory // 2**20} MiB and {tasks} tasks"
    if memory < all_memory and tasks < all_tasks:
        return ok("cgroups.limits", detail)
    detail += f", and the host has only {all_memory // 2**20} MiB and {all_tasks} tasks"
    return warn("cgroups.limits", detail, "lower limits.total_memory or limits.total_tasks")


def upstream_proxy(config: Config) -> Iterator[Finding]:
    check, network = "network.upstream", config.settings.network
    url, _ = upstream.choose(network, os.environ)
    proxy = urlsplit(url or "").netloc.rpartition("@")[2]
    if network.upstream:
        yield ok(check, f"the gateway goes through {proxy}")
    elif proxy:
        yield ok(check, f"HTTPS to public hosts goes through {proxy}, the daemon's https_proxy")
    elif network.upstream is None and upstream.inherited(os.environ):
        detail = "the daemon's https_proxy is ignored: it is not http://[USER:PASSWORD@]HOST:PORT"
        yield warn(check, detail, 'set network.upstream to such a proxy, or to "" for none')


def oom_scores(config: Config) -> Finding:
    check = "kernel.oom"
    if config.private or config.rootless or oom.can_bind():
        return ok(check, "out of memory, the kernel kills a session's process first")
    detail = "out of memory, the kernel may kill a large process of the host's before a session's"
    return warn(check, detail, "give the daemon CAP_SYS_RESOURCE, as its service does")


def ptys(config: Config) -> Finding:
    """Sessions have a devpts each, and the kernel keeps its reserve for the host's own."""
    check = "kernel.ptys"
    reserve = int(_PTY_RESERVE.read_text())
    if not config.namespaces:
        remedy = 'on a host that allows namespaces, drop isolation = "landlock"'
        return warn(check, "sessions use the host's ptys, and one can take them all", remedy)
    if reserve < _MIN_PTY_RESERVE:
        detail = f"sessions can take all of the host's ptys but {reserve}"
        return warn(check, detail, "run `sysctl kernel.pty.reserve=1024`")
    return ok(check, f"{reserve} ptys are kept for the host, whatever sessions open")


def _unit_that_holds_both(sessions: Path) -> str | None:
    own = cgroups.own().get(cgroups.UNIFIED, Path("/"))
    unit = next((group for group in (own, *own.parents) if group.suffix in _UNIT_KINDS), None)
    return unit.name if unit and unit.suffix == ".service" and unit in sessions.parents else None


async def program(check: str, name: str, flag: str, oldest: str) -> Finding:
    """Check the version of a host program. It is no person's code, so it runs unconfined."""
    remedy = f"install {os.path.basename(name)} {oldest} or later"
    if (path := shutil.which(name)) is None:
        return fail(check, f"the daemon cannot find {name}", remedy)
    version = None
    with anyio.move_on_after(30), suppress(OSError):
        result = await anyio.run_process([path, flag], check=False, env={})
        version = version_in(result.stdout.decode(errors="replace"))
    if version is None:
        return warn(check, f"{path} does not say which version it is", remedy)
    if not at_least(version, oldest):
        return fail(check, f"{path} is version {version}", remedy)
    return ok(check, f"{path} {version}")
