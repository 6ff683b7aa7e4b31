"""openat2 gives a session what it gives outside, except a setuid file or a way past the walls."""

import subprocess
import sys

import pytest

from agentd.protocol.sessions import StartSession
from tests.rig.daemon import Daemon
from tests.rig.modes import UIDS, alices, started
from tests.rig.probes import outcomes
from tests.rig.scratch import scratch_as_root

PRELUDE = """
import ctypes, errno, fcntl, os, struct, threading
from os import O_CLOEXEC, O_CREAT, O_DIRECTORY, O_EXCL, O_NOFOLLOW, O_PATH, O_RDWR, O_TMPFILE
libc = ctypes.CDLL(None, use_errno=True)
NO_SYMLINKS, BENEATH, IN_ROOT = 4, 8, 16
def raw(*arguments):
    words = [ctypes.c_long(a) if isinstance(a, int) else a for a in arguments]
    if (result := libc.syscall(437, *words)) < 0:
        raise OSError(ctypes.get_errno(), "openat2")
    return result
def openat2(path, flags=0, mode=0, resolve=0, at=-100, extra=b""):
    how = struct.pack("3Q", flags, mode, resolve) + extra
    return raw(at, os.fsencode(path), how, len(how))
"""

COMPARED = r"""
os.makedirs("d/e"); open("d/file", "w").write("text"); os.symlink("/file", "d/link")
d = os.open("d", O_PATH)
os.umask(0o027)
for call in [
    lambda: openat2("d/file"),
    lambda: openat2(os.path.abspath("d/file"), O_CLOEXEC | O_RDWR, at=999),
    lambda: openat2("new\udcff", O_CREAT | O_EXCL | O_RDWR, 0o666, BENEATH, d),
    lambda: openat2("new\udcff", O_CREAT | O_EXCL | O_RDWR, 0o666, BENEATH, d),
    lambda: openat2(".", O_TMPFILE | O_RDWR, 0o777),
    lambda: openat2("e", O_PATH | O_DIRECTORY, 0, BENEATH, d),
    lambda: os.open("made", O_CREAT, 0o600, dir_fd=openat2("e", O_PATH, 0, BENEATH, d)),
    lambda: openat2("../d", 0, 0, BENEATH, d),
    lambda: openat2("link", 0, 0, IN_ROOT, d),
    lambda: openat2("link", 0, 0, NO_SYMLINKS, d),
    lambda: openat2("link", O_NOFOLLOW, at=d),
    lambda: openat2("/dev/null", O_RDWR),
    lambda: openat2("missing"),
    lambda: openat2(""),
    lambda: openat2("d", at=999),
    lambda: openat2("d", mode=0o600),
    lambda: openat2("d", resolve=1 << 40),
    lambda: openat2("d", extra=bytes(8)),
    lambda: openat2("d", extra=b"\1"),
    lambda: openat2("a/" * 3000),
    lambda: raw(-100, b"d", bytes(24), 8),
    lambda: raw(-100, 0, bytes(24), 24),
    lambda: raw(-100, b"d", -8, 24),
]:
    try:
        info = os.fstat(opened := call())
        print(oct(info.st_mode), info.st_uid == os.getuid(), os.get_inheritable(opened))
    except OSError as error:
        print(errno.errorcode[error.errno])
print(os.read(openat2("d/file"), 9))
"""

# One thread flips the mode while another makes the call.
RACED = """
how = (ctypes.c_uint64 * 3)(O_CREAT | O_RDWR, 0o755, 0)
def flip():
    while True:
        how[1] ^= 0o6000
threading.Thread(target=flip, daemon=True).start()
__import__("sys").setswitchinterval(1e-5)
seen = set()
for number in range(300):
    try:
        os.close(raw(-100, b"%d" % number, how, 24))
        seen.add("made")
    except PermissionError:
        seen.add("refused")
print(*sorted(seen))
"""

WITH_A_LISTENER = """
import os, sys, pyseccomp as s
rules = s.SyscallFilter(s.ALLOW)
rules.add_rule(s.NOTIFY, "acct")
rules.load()
for name in os.listdir("/proc/self/fd"):
    if os.path.exists(path := f"/proc/self/fd/{name}") and "seccomp" in os.readlink(path):
        os.set_inheritable(int(name), True)
os.execv(sys.argv[1], sys.argv[1:])
"""


@pytest.fixture(scope="module", params=["root", "rootless", "landlock"])
def daemon(request):
    with scratch_as_root() as base:
        settings = 'isolation = "landlock"' if request.param == "landlock" else ""
        made = started(Daemon(base, settings, uid=UIDS.get(request.param, UIDS["rootless"])))
        yield made
        made.close()


@pytest.fixture
def everywhere(daemon):
    return alices(daemon)


def python(daemon, person, project, code, **options):
    request = StartSession(project.name, argv=("python3", "-c", PRELUDE + code), **options)
    result = daemon.client(person).sessions.run(request)
    assert result.session.exit_code == 0, result.stderr
    return result.stdout


def tried(daemon, person, project, probes, **options):
    probes = {name: PRELUDE + code for name, code in probes.items()}
    return outcomes(daemon, person, project, probes, **options)


def test_each_call_has_the_same_result_as_outside(everywhere, tmp_path):
    argv = ["/usr/bin/python3", "-c", PRELUDE + COMPARED]
    outside = subprocess.run(argv, cwd=tmp_path, check=True, capture_output=True, text=True).stdout
    # /dev/null is root's, as the test is.
    assert python(*everywhere, COMPARED) == outside.replace("0o20666 True", "0o20666 False")


def test_a_race_leaves_no_setuid_file(everywhere):
    assert python(*everywhere, RACED) == "made refused\n"
    assert not any(path.stat().st_mode & 0o6000 for path in everywhere.project.path.iterdir())


def test_it_opens_nothing_that_the_session_could_not(everywhere):
    readable, listed = (everywhere.daemon.folder("alice", {"file": "text"}) for _ in range(2))
    probes = {
        "read": f"openat2('{readable}/file')",
        "write": f"openat2('{readable}/file', O_RDWR)",
        "read listed": f"openat2('{listed}/file')",
        "reopen listed": f"openat2('{listed}/file', O_PATH)",
        "worker's memory": "os.symlink('/proc/self/maps', 'm'); openat2('m')",
        "worker's descriptor": "os.symlink('/proc/self/fd/0', 'f'); openat2('f')",
        "own descriptor": "openat2('/dev/stdout', os.O_WRONLY)",
        "fifo": "os.mkfifo('p'); openat2('p')",
    }
    found = tried(*everywhere, probes, read=(str(readable),), list=(str(listed),))
    assert found.pop("write") in ("EROFS", "EACCES")
    assert found == {
        "read": "ok",
        "read listed": "EACCES",
        "reopen listed": "ENOSYS",
        "worker's memory": "ENOSYS",
        "worker's descriptor": "ELOOP",
        "own descriptor": "ENOSYS",
        "fifo": "ENOSYS",
    }


def test_it_is_no_way_out_of_a_programs_own_landlock_rules(everywhere):
    restrict = "assert libc.syscall(446, libc.syscall(444, struct.pack('Q', 4), 8, 0), 0) == 0"
    probes = {
        "after a child has": f"os.fork() or (exec({restrict!r}), os._exit(0)); os.wait()\n"
        "openat2(touch('file'))",
        "restrict": restrict,
        "open": "read('file')",
        "openat2": "openat2('file')",
    }
    assert list(tried(*everywhere, probes).values()) == ["ok", "ok", "EACCES", "ENOSYS"]


def test_no_program_can_answer_the_calls_itself(team, project):
    number = "{'x86_64': 317, 'aarch64': 277}[os.uname().machine]"
    allow = "code = ctypes.create_string_buffer(struct.pack('HBBI', 6, 0, 0, 0x7FFF0000))"
    load = (
        f"{allow}; call('syscall', {number}, 1, %d, struct.pack('HP', 1, ctypes.addressof(code)))"
    )
    found = outcomes(team, "alice", project, {"filter": load % 0, "listener": load % 8})
    assert found == {"filter": "ok", "listener": "EBUSY"}


def test_a_session_with_no_room_for_the_worker_goes_on(team, project):
    probes = {"openat2": "openat2('.')", "open": "os.open('.', 0)"}
    assert tried(team, "alice", project, probes, tasks=1) == {"openat2": "ENOSYS", "open": "ok"}


@pytest.mark.parametrize("uid", UIDS.values(), ids=UIDS)
def test_sessions_start_in_a_container_that_has_a_listener_of_its_own(make_daemon, uid):
    daemon = started(make_daemon(uid=uid), sys.executable, "-c", WITH_A_LISTENER)
    probes = {"openat2": "openat2('.')", "setuid": "os.chmod(touch('a'), 0o4755)"}
    assert tried(*alices(daemon), probes) == {"openat2": "ENOSYS", "setuid": "EPERM"}
