"""The mounts that every view starts with: /usr, /proc, some devices, /etc and a little of /sys."""

import os
from collections.abc import Iterator
from contextlib import ExitStack

from agentd.confine.cgroups import CgroupTree
from agentd.confine.plan import Access, Bind, Device, File, Link, Special, Step, Tmpfs
from agentd.kernel.mounts import MountTable
from agentd.projects.folders import Opened, within
from agentd.sessions.packaged_etc import PackagedEtc
from agentd.settings import Config

_PROGRAMS = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32")
_BROWSERS = ("/opt/google/chrome", "/opt/chromium.org/chromium")
_DEVICES = ("null", "zero", "full", "random", "urandom", "tty")
_TOPOLOGY = ("/sys/devices/system/cpu", "/sys/devices/system/node")
_MITIGATIONS = "/sys/devices/system/cpu/vulnerabilities"
# Shown as the host has them: these are generated or adjusted there, and are public by nature.
# A file that its package installs needs no entry; see `packaged_etc`.
_ETC = (
    *("alternatives", "ld.so.cache", "localtime", "timezone", "os-release", "debian_version"),
    *("ssl/certs", "ssl/openssl.cnf", "ssl/cert.pem", "ca-certificates/extracted"),
    *("pki/tls/certs", "pki/tls/openssl.cnf", "pki/ca-trust", "crypto-policies"),
    *("services", "protocols", "mime.types", "inputrc", "terminfo", "vim", "nanorc"),
    *("fonts", "chromium", "chromium.d", "opt/chrome", "R", "php"),
)
_OWN, _BUILT = "the session's own", "built for the session"
_PROMPT = b'if [ -n "$BASH_VERSION" ] && [ -n "$PS1" ]; then PS1=\'\\u@\\h:\\w\\$ \'; fi\n'
_ALWAYS: tuple[Step, ...] = (
    Special("/proc", "proc", f"{_OWN} processes"),
    Tmpfs("/dev", Access.READ, f"{_OWN} devices"),
    Special("/dev/pts", "devpts", f"{_OWN} ptys"),
    Link("/dev/ptmx", "pts/ptmx", _OWN),
    Link("/dev/fd", "/proc/self/fd", _OWN),
    Link("/dev/stdin", "/proc/self/fd/0", _OWN),
    Link("/dev/stdout", "/proc/self/fd/1", _OWN),
    Link("/dev/stderr", "/proc/self/fd/2", _OWN),
    Link("/etc/mtab", "/proc/self/mounts", _BUILT),
    File("/etc/nsswitch.conf", b"passwd: files\ngroup: files\nhosts: files dns\n", _BUILT),
    File("/etc/resolv.conf", b"nameserver 127.0.0.1\n", _BUILT),
    File("/etc/profile", _PROMPT, _BUILT),
)


class BaseMounts:
    def __init__(self, config: Config, cgroups: CgroupTree) -> None:
        self._cgroups = cgroups
        self._config = config
        self._mounts = MountTable()
        self._etc = PackagedEtc(config.settings.runtime_dir / "packaged-etc")

    def steps(self, until: ExitStack) -> tuple[Step, ...]:
        """For whichever of these things the host has now. Outer before inner."""
        shown = [_show(path, why, until) for path, why in self._present()]
        devices = [f"/dev/{name}" for name in _DEVICES]
        shown += [Device(path, Opened.trusted(path, until).source) for path in devices]
        shown += self._cgroups.unified_steps()
        if os.path.isdir(_MITIGATIONS):
            shown.append(Tmpfs(_MITIGATIONS, Access.READ, "hides what the host is open to"))
        packaged = Opened.trusted(self._etc.folder, until).source
        etc = Tmpfs(
            "/etc", Access.READ, f"{_BUILT}, from packages' unmodified files", lower=packaged
        )
        return tuple(sorted((etc, *_ALWAYS, *shown), key=lambda step: step.target.count("/")))

    def version(self) -> object:
        return self._mounted_version(), self._etc.version()

    async def refresh(self) -> object:
        etc = await self._etc.refresh(mounted=[path for path, _ in self._present()])
        return self._mounted_version(), etc

    def _mounted_version(self) -> object:
        """`ldconfig`, for one, replaces its file, and a mount would go on showing the old."""
        files = ((path, os.stat(path)) for path, _ in self._present())
        return self._mounts.changes(), [(path, info.st_dev, info.st_ino) for path, info in files]

    def _present(self) -> Iterator[tuple[str, str]]:
        java = (name for name in os.listdir("/etc") if name.startswith("java-"))
        for why, paths in (
            ("the system's programs", _PROGRAMS),
            ("the system's browser", _BROWSERS),
            ("the processors' topology", _TOPOLOGY),
            ("public settings of the host", [f"/etc/{name}" for name in (*_ETC, *java)]),
            ("listed in folders.etc", map(str, self._config.settings.folders.etc)),
        ):
            yield from ((path, why) for path in paths if os.access(path, os.F_OK))


def _show(path: str, why: str, until: ExitStack) -> Step:
    source = Opened.trusted(path, until).source
    if source.path != path and within(source.path, "/usr"):
        return Link(path, source.path, why)
    return Bind(path, source, Access.READ, why)
