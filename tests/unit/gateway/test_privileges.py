"""What the gateway, the bridge and the console could still do if somebody took them over."""

import socket
import subprocess
import sys

import pytest

from agentd.kernel import landlock

NOBODY = 65534
PROBES = """
import encodings.idna, os, socket, sys, threading
from agentd.kernel.confinement import drop_privileges

folder, port, uid, network = sys.argv[1], int(sys.argv[2]), eval(sys.argv[3]), eval(sys.argv[4])
probes = {
    "read": lambda: open(f"{folder}/file").read(),
    "write": lambda: open(f"{folder}/file", "a"),
    "create": lambda: open(f"{folder}/new", "w"),
    "chmod": lambda: os.chmod(f"{folder}/file", 0o666),
    "fork": lambda: os.fork() or os._exit(0),
    "signal": lambda: os.kill(os.getpid(), 0),
    "unix": lambda: socket.socket(socket.AF_UNIX).connect(f"{folder}/socket"),
    "tcp": lambda: socket.create_connection(("127.0.0.1", port)),
    "hosts": lambda: open("/etc/hosts").read(),
    "thread": lambda: threading.Thread().start(),
    "exec": lambda: os.execv("/bin/echo", ["echo", "exec"]),
}
if network == "console":
    drop_privileges(uid, socket_folder=os.open(sys.argv[5], os.O_PATH))
elif network is not None:
    drop_privileges(uid, network=network)
for name, probe in probes.items():
    try:
        probe()
        print(name, flush=True)
    except OSError:
        pass
"""


@pytest.fixture
def what_works(scratch, serve):
    """In a folder whose modes stop nobody."""
    folder = scratch / "open"
    folder.mkdir()
    (folder / "file").write_text("private")
    port = serve(lambda connection: None).port

    def probe(uid, network, sockets="open"):
        argv = [
            sys.executable,
            "-c",
            PROBES,
            *map(str, (folder, port, uid, repr(network), scratch / sockets)),
        ]
        return set(subprocess.run(argv, stdout=subprocess.PIPE, text=True).stdout.split())

    with socket.create_server(str(folder / "socket"), family=socket.AF_UNIX):
        for path in (folder, *folder.iterdir()):
            path.chmod(0o777)
        yield probe


def test_every_probe_works_unconfined(what_works):
    assert len(what_works(None, None)) == 11


@pytest.mark.parametrize("uid", [NOBODY, None])
def test_the_gateway_can_only_look_up_and_connect(what_works, uid):
    by_its_mode = {"unix"} if uid and not landlock.governs(landlock.RESOLVE_UNIX) else set()
    assert what_works(uid, True) == {"tcp", "hosts", "thread", *by_its_mode}


@pytest.mark.parametrize("uid", [NOBODY, None])
def test_the_bridge_can_open_no_file_and_no_socket(what_works, uid):
    assert what_works(uid, False) == {"thread"}


@pytest.mark.parametrize("uid", [NOBODY, None])
def test_the_console_can_only_connect_to_the_sockets_of_one_folder(what_works, scratch, uid):
    (scratch / "other").mkdir()
    by_its_mode = set() if landlock.governs(landlock.RESOLVE_UNIX) else {"unix"}
    assert what_works(uid, "console") == {"thread", "unix"}
    assert what_works(uid, "console", "other") == {"thread", *by_its_mode}


FOLLOW = """
import sys
from agentd.kernel.confinement import drop_privileges
drop_privileges(None, network=True)
for _ in sys.stdin:
    print(open("/etc/resolv.conf").read(), flush=True)
"""


def test_the_gateway_follows_a_resolv_conf_that_is_a_link_and_gets_replaced(tmp_path):
    for name in ("etc", "run"):
        (tmp_path / name).mkdir()
    (tmp_path / "etc/resolv.conf").symlink_to(tmp_path / "run/resolv.conf")
    script = f'mount -t overlay -o lowerdir={tmp_path}/etc:/etc etc /etc && exec "$@"'
    argv = ["unshare", "-m", "sh", "-c", script, "sh", sys.executable, "-c", FOLLOW]
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as reader:
        for content in ("first", "second"):
            (tmp_path / "new").write_text(content)
            (tmp_path / "new").replace(tmp_path / "run/resolv.conf")
            print(file=reader.stdin, flush=True)
            assert reader.stdout.readline() == f"{content}\n"


def test_and_one_that_is_pointed_at_another_resolvers_folder(tmp_path):
    (tmp_path / "resolv.conf").symlink_to(tmp_path / "current")
    (tmp_path / "current").write_text("first")
    script = f"""set -e; mount -t overlay -o lowerdir={tmp_path}:/etc etc /etc
        mount -t tmpfs run /run; mkdir /run/resolvconf; printf second >/run/resolvconf/resolv.conf
        exec "$@" """
    argv = ["unshare", "-m", "sh", "-c", script, "sh", sys.executable, "-c", FOLLOW]
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as reader:
        print(file=reader.stdin, flush=True)
        assert reader.stdout.readline() == "first\n"
        (tmp_path / "current").unlink()
        (tmp_path / "current").symlink_to("/run/resolvconf/resolv.conf")
        assert reader.communicate("\n")[0] == "second\n"
