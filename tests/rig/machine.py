"""A whole host for tests: a nearly empty root over this one's /usr, booted by a real systemd.

agentd lies in /opt/agentd, as `make install` leaves it before it runs `agentctl install`.
"""

import compileall
import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import time
import uuid
import venv
from contextlib import suppress
from pathlib import Path

import trio

import agentd
from agentd.console import libraries
from agentd.kernel import cgroups
from tests.rig.daemon import LOGINS, STRANGER, TIMEOUT, eventually
from tests.rig.network import host_network

PREFIX = Path("/opt/agentd")
SITE = PREFIX / f"lib/python{sys.version_info.major}.{sys.version_info.minor}/site-packages"
PATH = "/usr/local/bin:/usr/sbin:/usr/bin"
ACCOUNTS = {**LOGINS, "stranger": STRANGER}
SHARED = {
    Path("/usr"): Path("/usr"),
    Path(sys.base_prefix): Path(sys.base_prefix),
    Path(trio.__file__).parents[1]: Path("/opt/libraries"),
}
"""This host's folders, and where the machine has them, read-only."""

_CHECKOUT = Path(agentd.__file__).parents[1]
_NOT_NEEDED = (
    *("getty.target", "systemd-logind.service", "systemd-firstboot.service", "ldconfig.service"),
    *("systemd-udevd.service", "systemd-udev-trigger.service", "systemd-hwdb-update.service"),
    *("systemd-journal-catalog-update.service", "systemd-binfmt.service", "timers.target"),
)


def build_root(root):
    for folder in ("etc/systemd/system", "root", "srv", "var/tmp", "var/log/journal", "local-bin"):
        (root / folder).mkdir(parents=True)
    for folder in ("dev", "proc", "sys", "run", "tmp", *map(str, SHARED.values())):
        (root / folder.lstrip("/")).mkdir(parents=True, exist_ok=True)
    for name in ("bin", "sbin", "lib", "lib64"):
        (root / name).symlink_to(f"usr/{name}")
    for name in ("os-release", "ld.so.cache"):
        shutil.copy(f"/etc/{name}", root / "etc")
    shutil.copytree("/etc/alternatives", root / "etc/alternatives", symlinks=True)
    for unit in _NOT_NEEDED:
        (root / "etc/systemd/system" / unit).symlink_to(os.devnull)
    (root / "etc/machine-id").write_text(f"{uuid.uuid4().hex}\n")
    (root / "etc/nsswitch.conf").write_text("passwd: files systemd\ngroup: files systemd\n")
    _add_accounts(root)
    _copy_agentd(root)


def _add_accounts(root):
    accounts = {"root": 0, "sshd": 900, **ACCOUNTS, "nobody": 65534}
    users = [f"{name}:*:{uid}:{uid}::/home/{name}:/bin/sh\n" for name, uid in accounts.items()]
    (root / "etc/passwd").write_text("".join(users).replace("/home/root", "/root"))
    (root / "etc/group").write_text("".join(f"{name}:x:{uid}:\n" for name, uid in accounts.items()))
    for name, uid in ACCOUNTS.items():
        (root / "home" / name).mkdir(parents=True)
        os.chown(root / "home" / name, uid, uid)


def _copy_agentd(root):
    prefix, site = root / PREFIX.relative_to("/"), root / SITE.relative_to("/")
    venv.create(prefix)
    shutil.copytree(_CHECKOUT / "agentd", site / "agentd")
    for folder in ("etc", "systemd"):
        shutil.copytree(_CHECKOUT / folder, site / "agentd/share" / folder)
    with host_network():
        libraries.load()
    shutil.copytree(Path(sys.prefix, "share/agentd"), prefix / "share/agentd")
    compileall.compile_dir(site / "agentd", quiet=1)
    (site / "libraries.pth").write_text("/opt/libraries\n")
    for name, module in (("agentd", "agentd.daemon"), ("agentctl", "agentd.ctl.main")):
        script = prefix / "bin" / name
        script.write_text(f"#!{PREFIX}/bin/python\nfrom {module} import main\nexit(main())\n")
        script.chmod(0o755)
    subprocess.run(["chmod", "-R", "go-w,a+rX", prefix], check=True)


class Machine:
    """What tests do with one, whatever it runs in."""

    patience = TIMEOUT

    def execute(self, argv):
        raise NotImplementedError

    def run(self, *argv, user=None, check=True):
        uid = ACCOUNTS.get(user)
        drop = ["setpriv", f"--reuid={uid}", f"--regid={uid}", "--clear-groups"] if user else []
        environment = [
            f"PATH={PATH}",
            "LANG=C.UTF-8",
            f"HOME=/home/{user}" if user else "HOME=/root",
        ]
        result = self.execute(["env", "-i", "-C", "/", *environment, *drop, *map(str, argv)])
        assert "Traceback" not in result.stderr, result.stderr
        assert not check or result.returncode == 0, (result.stdout, result.stderr, self.journal())
        return result

    def sh(self, script, **options):
        return self.run("sh", "-ec", script, **options).stdout

    def json(self, *arguments, **options):
        return json.loads(self.run("agentctl", *arguments, "--json", **options).stdout)

    def write(self, path, text):
        self.sh(f"printf %s {shlex.quote(text)} >{path}")

    def journal(self):
        return self.execute(["journalctl", "-n", "40", "-o", "cat", "-u", "agentd*"]).stdout

    def unit(self, name, unit="agentd"):
        return self.run("systemctl", "show", "--value", "-p", name, unit).stdout.strip()

    def eventually(self, condition):
        def after_a_pause():  # each look starts several programs
            time.sleep(0.2)
            return condition()

        return condition() or eventually(after_a_pause, self.patience)

    def install(self):
        return self.run(PREFIX / "bin/agentctl", "install").stdout


def _pid_inside(pid):
    """systemd's short-lived helpers share its group, which lists them in no order."""
    status = Path(f"/proc/{pid}/status").read_text()
    return int(re.search(r"(?m)^NSpid:.*\s(\d+)$", status)[1])


class Container(Machine):
    """Under systemd-nspawn, in the tests' own network namespace."""

    def __init__(self, base, *binds):
        self.root = base / "root"
        self.log = base / "console.log"
        self._binds = binds
        self._group = cgroups.own()[cgroups.UNIFIED] / f"agentd-test-{uuid.uuid4().hex[:8]}"
        self._process = self._init = None
        build_root(self.root)

    def boot(self):
        self._group.mkdir()
        nspawn = [
            *("systemd-nspawn", "--quiet", "--boot", f"--directory={self.root}", "--machine=test"),
            *("--register=no", "--keep-unit", "--link-journal=no", "--console=pipe"),
            *("--resolv-conf=off", "--timezone=off", "--capability=CAP_NET_ADMIN"),
            "--system-call-filter=landlock_create_ruleset landlock_add_rule landlock_restrict_self",
            *(f"--bind-ro={here}:{there}" for here, there in SHARED.items()),
            *(f"--bind-ro={bind}" for bind in self._binds),
            f"--bind={self.root}/local-bin:/usr/local/bin",
            *("--", "--unit=multi-user.target"),
        ]
        # Its own cgroup namespace, on pure v2: otherwise nspawn makes groups in the host's v1 tree.
        inside = 'mount -t cgroup2 none /sys/fs/cgroup; mount -t tmpfs none /run; exec "$@"'
        unshare = ["unshare", "--cgroup", "--pid", "--fork", "--kill-child", "--mount-proc"]
        join = f'echo 0 >{self._group}/cgroup.procs; exec "$@"'
        with self.log.open("ab") as log:
            self._process = subprocess.Popen(
                ["sh", "-ec", join, "-", *unshare, "sh", "-ec", inside, "-", *nspawn],
                env={"PATH": PATH, "SYSTEMD_NSPAWN_UNIFIED_HIERARCHY": "1"},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        self._init = eventually(self._find_init)
        booted = ["systemctl", "is-system-running", "--wait"]
        self.eventually(lambda: self.execute(booted).stdout.strip() in ("running", "degraded"))
        return self

    def _find_init(self):
        assert self._process.poll() is None, self.log.read_text()
        with suppress(FileNotFoundError, ProcessLookupError):  # a boot changes what we look at
            for procs in self._group.glob("**/init.scope/cgroup.procs"):
                return min(procs.read_text().split(), key=_pid_inside, default=None)

    def execute(self, argv):
        return subprocess.run(
            ["nsenter", "--all", f"--target={self._init}", *argv],
            env={"PATH": PATH},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=2 * TIMEOUT,
        )

    def reboot(self):
        os.kill(int(self._init), signal.SIGRTMIN + 4)
        self._process.wait(TIMEOUT)
        self.cut_power()
        self.boot()

    def cut_power(self):
        if not self._group.exists():
            return
        (self._group / "cgroup.kill").write_text("1")
        self._process.wait(TIMEOUT)
        eventually(lambda: "populated 0" in (self._group / "cgroup.events").read_text())
        for group, _, _ in os.walk(self._group, topdown=False):
            os.rmdir(group)
