"""A session sees those files in /etc that are as their package installed them, and no others."""

import hashlib
import subprocess

import pytest

from tests.rig.modes import UIDS, alices, started

FILES = ("plain.conf", "with space", "edited.conf", "private.conf", "closed/inner.conf")
SHOWN = ["./link", "./plain.conf", "./with space"]
LIST = "cd /etc/tool && find . ! -type d | sort"

NO_OVERLAYFS = """
import errno, pyseccomp as s
rules = s.SyscallFilter(s.ALLOW)
# fsconfig(FSCONFIG_SET_FLAG), which only the overlay of a daemon without root needs.
rules.add_rule(s.ERRNO(errno.ENODEV), 431, s.Arg(1, s.EQ, 0))
rules.load()
"""


class Host:
    """A host's /etc/tool and package databases, for a daemon in a mount namespace of its own."""

    def __init__(self, base):
        self.base, self.tool = base, base / "tool"
        for name in FILES:
            (self.tool / name).parent.mkdir(parents=True, exist_ok=True)
            (self.tool / name).write_text("as shipped")
        for folder in ("lib/dpkg", "upper/tool"):
            (base / folder).mkdir(parents=True)

    def record_in_dpkg(self, *names):
        lines = [f" /etc/tool/{name} {hashlib.md5(b'as shipped').hexdigest()}\n" for name in names]
        (self.base / "lib/dpkg/status").write_text(f"Package: tool\nConffiles:\n{''.join(lines)}")

    def record_in_rpm(self, *names):
        header = "Name: tool\nVersion: 1\nRelease: 1\nSummary: s\nLicense: MIT\nBuildArch: noarch\n"
        install = f"mkdir -p %{{buildroot}}/etc; cp -r {self.tool} %{{buildroot}}/etc"
        files = "".join(f'%config "/etc/tool/{name}"\n' for name in names)
        spec = self.base / "tool.spec"
        spec.write_text(f"{header}%description\n%install\n{install}\n%files\n{files}")
        self._run("rpmbuild", "-bb", f"--define=_topdir {self.base}/build", spec)
        (package,) = self.base.glob("build/RPMS/*/*.rpm")
        self._run("rpm", "--dbpath", self.base / "lib/rpm", "-i", "--justdb", "--nodeps", package)

    def _run(self, *argv):
        env = {"HOME": str(self.base), "PATH": "/usr/bin:/bin"}
        result = subprocess.run(argv, env=env, capture_output=True, text=True)
        assert result.returncode == 0, result.stderr

    def administer(self):
        (self.tool / "edited.conf").write_text("password")
        (self.tool / "added.conf").write_text("password")
        (self.tool / "private.conf").chmod(0o640)
        (self.tool / "closed").chmod(0o750)
        (self.tool / "link").symlink_to("plain.conf")
        (self.tool / "link-to-edited").symlink_to("edited.conf")

    def start(self, daemon, prelude=""):
        script = (
            f"mount -t overlay o -o lowerdir={self.base}/upper:/etc /etc; "
            f"mount --bind {self.tool} /etc/tool; mount --bind {self.base}/lib /var/lib"
        )
        return alices(started(daemon, mounts=script, prelude=prelude))


@pytest.fixture
def host(scratch):
    return Host(scratch / "host")


@pytest.mark.parametrize("uid", UIDS.values(), ids=UIDS)
@pytest.mark.parametrize("manager", ["dpkg", "rpm"])
def test_only_unmodified_world_readable_files_are_shown(host, make_daemon, manager, uid):
    getattr(host, f"record_in_{manager}")(*FILES)
    host.administer()
    setting = host.start(make_daemon(uid=uid))

    assert setting.sh(LIST).stdout.splitlines() == SHOWN
    result = setting.sh("cat /etc/tool/link; echo >/etc/tool/plain.conf", check=False)
    assert result.stdout == "as shipped" and "Read-only file system" in result.stderr


def test_a_host_without_overlayfs_shows_the_same(host, make_daemon):
    host.record_in_dpkg(*FILES)
    host.administer()
    setting = host.start(make_daemon(uid=UIDS["rootless"]), prelude=NO_OVERLAYFS)

    assert setting.sh("stat -fc %T /etc").stdout == "tmpfs\n"
    assert setting.sh(LIST).stdout.splitlines() == SHOWN


def test_the_next_session_follows_the_host_and_no_running_one_sees_an_edit(host, make_daemon):
    host.record_in_dpkg("plain.conf")
    setting = host.start(make_daemon())
    daemon, person, project = setting
    script = "cat /etc/tool/*; read go; cat /etc/tool/*; echo done; sleep 600"
    running = daemon.run(person, project, "sh", "-c", script)
    daemon.screen_with(running, "as shipped")

    host.record_in_dpkg("plain.conf", "edited.conf")
    assert setting.sh(LIST).stdout.split() == ["./edited.conf", "./plain.conf"]
    (host.tool / "plain.conf").write_text("password")
    assert setting.sh(LIST).stdout.split() == ["./edited.conf"]

    daemon.client().terminal.press(running, "Enter")
    assert "password" not in daemon.screen_with(running, "done")


def test_folders_etc_shows_an_edited_file_and_one_behind_a_link(host, make_daemon):
    host.record_in_dpkg(*FILES)
    host.administer()
    settings = '[folders]\netc = ["/etc/tool/edited.conf", "/etc/tool/link"]'
    shown = host.start(make_daemon(settings)).sh("cd /etc/tool; cat edited.conf link").stdout
    assert shown == "passwordas shipped"
