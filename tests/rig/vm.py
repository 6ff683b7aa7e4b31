"""The machine under qemu, with Debian 12's kernel: Landlock ABI 2, and pure cgroup v2."""

import json
import re
import shutil
import socket
import subprocess
from pathlib import Path

from tests.rig import debs
from tests.rig.machine import PREFIX, SHARED, Machine, build_root

# In the order in which they need one another.
_MODULES = (
    "virtio_ring virtio virtio_pci_modern_dev virtio_pci_legacy_dev virtio_pci virtio_blk"
    " crc16 crc32c_generic mbcache jbd2 ext4 netfs fscache 9pnet 9pnet_virtio 9p overlay"
)
_CONSOLE_UNIT = f"""
[Service]
Environment=PATH=/usr/sbin:/usr/bin
ExecStart={PREFIX}/bin/python -I /checkout/tests/rig/vm_console.py
"""


def _kernel():
    """The folder of the package that Debian 12's linux-image-amd64 stands for."""
    search = ["apt-cache", "search", "--names-only", r"^linux-image-6\.1\.0-[0-9]+-amd64$"]
    found = subprocess.run(search, capture_output=True, text=True, check=True).stdout
    builds = [int(build) for build in re.findall(r"^linux-image-6\.1\.0-(\d+)-", found, re.M)]
    assert builds, "apt offers no 6.1 kernel: this rig needs Debian 12 on amd64"
    return debs.unpacked(f"linux-image-6.1.0-{max(builds)}-amd64")


class VirtualMachine(Machine):
    patience = 1500

    def __init__(self, base):
        self.base = base
        self.log = base / "console.log"
        self._kernel = _kernel()
        self._process = self._console = None
        self._build_disk()
        self._build_initrd()

    def _build_disk(self):
        root = self.base / "root"
        build_root(root)
        checkout = Path(__file__).parents[2]
        shutil.copytree(checkout / "tests", root / "checkout/tests")
        shutil.copy(checkout / "pyproject.toml", root / "checkout")
        units = root / "etc/systemd/system"
        (units / "test-console.service").write_text(_CONSOLE_UNIT)
        (units / "multi-user.target.wants").mkdir()
        (units / "multi-user.target.wants/test-console.service").symlink_to(
            "../test-console.service"
        )
        # Emulation is some thirty times slower. The container's tests have the real timeouts.
        (units / "agentd.service.d").mkdir()
        patient = "[Service]\nWatchdogSec=15min\nTimeoutSec=15min\n"
        (units / "agentd.service.d/emulated.conf").write_text(patient)
        # ext4, since this kernel can id-map neither 9p nor tmpfs.
        subprocess.run(["mkfs.ext4", "-q", "-d", root, self.base / "disk", "2G"], check=True)

    def _build_initrd(self):
        folder = self.base / "initrd"
        for name in ("new", "dev"):
            (folder / name).mkdir(parents=True)
        shutil.copy(shutil.which("busybox"), folder)
        lines = ["mount -t devtmpfs none /dev"]
        for module in _MODULES.split():
            shutil.copy(next(self._kernel.glob(f"**/kernel/**/{module}.ko")), folder)
            lines.append(f"insmod /{module}.ko")
        lines.append("mount -t ext4 /dev/vda /new")
        options = "ro,trans=virtio,version=9p2000.L,cache=loose,msize=512000"
        for number, there in enumerate(SHARED.values()):
            lines.append(f"mount -t 9p -o {options} share{number} /new{there}")
        lines.append("mount --bind /new/local-bin /new/usr/local/bin")
        script = "".join(f"/busybox {line}\n" for line in lines)
        switch = "exec /busybox switch_root /new /usr/lib/systemd/systemd --unit=multi-user.target"
        (folder / "init").write_text(f"#!/busybox sh\nset -e\n{script}{switch}\n")
        (folder / "init").chmod(0o755)
        pack = "find . | busybox cpio -o -H newc >../initrd.cpio"
        subprocess.run(["sh", "-ec", pack], cwd=folder, check=True)

    def boot(self):
        ours, theirs = socket.socketpair()
        shares = [
            f"local,path={here},mount_tag=share{n},security_model=none,readonly=on,multidevs=remap"
            for n, here in enumerate(SHARED)
        ]
        argv = [
            *("qemu-system-x86_64", "-accel", "tcg", "-m", "2G", "-nodefaults", "-nic", "none"),
            *("-display", "none", "-no-reboot", "-initrd", self.base / "initrd.cpio"),
            *("-kernel", next(self._kernel.glob("boot/vmlinuz-*"))),
            *("-append", "console=ttyS0 quiet panic=-1 mitigations=off"),
            *("-drive", f"file={self.base}/disk,format=raw,if=virtio"),
            *(word for share in shares for word in ("-virtfs", share)),
            *("-serial", f"file:{self.log}", "-serial", "chardev:console"),
            *("-chardev", f"socket,id=console,fd={theirs.fileno()}"),
        ]
        with ours, theirs:
            self._process = subprocess.Popen(
                argv, stdin=subprocess.DEVNULL, pass_fds=[theirs.fileno()]
            )
            ours.settimeout(self.patience)
            self._console = ours.makefile("rw")
        assert "ready" in self._console.readline(), self.log.read_text()
        self.execute(["systemctl", "is-system-running", "--wait"])
        return self

    def execute(self, argv):
        print(json.dumps(argv), file=self._console, flush=True)
        return subprocess.CompletedProcess(argv, *json.loads(self._console.readline()))

    def reboot(self):
        print(json.dumps(["systemctl", "reboot"]), file=self._console, flush=True)
        self._process.wait(self.patience)
        self.cut_power()
        self.boot()

    def cut_power(self):
        if self._process:
            self._process.kill()
            self._process.wait()
            self._console.close()
