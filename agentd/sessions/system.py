"""The part of every view that comes from the host: /usr, some devices, and a little of /etc."""

import os
from contextlib import ExitStack

from agentd.confine.plan import Access, Bind, Device, Link, Step
from agentd.projects.folders import Opened, within
from agentd.settings import Folders

_PROGRAMS = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32")
_BROWSERS = ("/opt/google/chrome", "/opt/chromium.org/chromium")
_DEVICES = ("null", "zero", "full", "random", "urandom", "tty")
# Public by nature. Left out on purpose: gitconfig, pip.conf and npmrc, which may hold credentials,
# and profile, which would reset PATH.
_ETC = (
    *("alternatives", "ld.so.cache", "localtime", "timezone", "os-release", "debian_version"),
    *("ssl/certs", "ssl/openssl.cnf", "ssl/cert.pem", "ca-certificates/extracted"),
    *("pki/tls/certs", "pki/tls/openssl.cnf", "pki/ca-trust", "crypto-policies"),
    *("services", "protocols", "mime.types", "inputrc", "terminfo", "vim", "nanorc"),
    *("fonts", "chromium", "chromium.d", "opt/chrome", "maven/m2.conf", "R", "php"),
)


def survey(settings: Folders, until: ExitStack) -> list[Step]:
    """Steps for whichever of these the host has now."""
    steps: list[Step] = []
    java = (name for name in os.listdir("/etc") if name.startswith("java-"))
    etc = [f"/etc/{name}" for name in (*_ETC, *java)]
    for why, paths in (
        ("the system's programs", _PROGRAMS),
        ("the system's browser", _BROWSERS),
        ("public settings of the host", etc),
        ("listed in folders.etc", map(str, settings.etc)),
    ):
        steps += [_show(path, why, until) for path in paths if os.access(path, os.F_OK)]
    for name in _DEVICES:
        steps.append(Device(f"/dev/{name}", Opened.trusted(f"/dev/{name}", until).source))
    return steps


def _show(path: str, why: str, until: ExitStack) -> Step:
    source = Opened.trusted(path, until).source
    if source.path != path and within(source.path, "/usr"):
        return Link(path, source.path, why)
    return Bind(path, source, Access.READ, why)
