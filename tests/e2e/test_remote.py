"""`--host`: a daemon in a container, which these tests can reach only through its real sshd."""

import asyncio
import json
import os
import random
import signal
import socket
import subprocess
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.rig import debs, scripted
from tests.rig import service_promises as promises
from tests.rig.daemon import BIN, TIMEOUT
from tests.rig.editor import editing
from tests.rig.machine import ACCOUNTS, PATH, Container
from tests.rig.scratch import scratch_as_root
from tests.rig.viewer import Viewer

PORT = 2222
ALICE = f"ssh://alice@127.0.0.1:{PORT}"


@dataclass
class Laptop:
    server: Container
    env: dict

    def argv(self, *arguments, host=ALICE):
        return [BIN / "agentctl", *(["--host", host] if host else []), *arguments]

    def ctl(self, *arguments, host=ALICE, input=b"", env=None):
        argv, env = self.argv(*arguments, host=host), self.env | (env or {})
        result = subprocess.run(argv, env=env, input=input, capture_output=True, timeout=TIMEOUT)
        assert b"Traceback" not in result.stderr, result.stderr
        return result


def start_sshd(server, base):
    for key in (base / "key", server.root / "etc/host_key"):
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key], check=True)
    (server.root / "etc/authorized_keys").write_text((base / "key.pub").read_text())
    host_key = (server.root / "etc/host_key.pub").read_text()
    (base / "known_hosts").write_text(f"[127.0.0.1]:{PORT} {host_key}")
    (base / "ssh_config").write_text(
        f"IdentityFile {base}/key\nIdentitiesOnly yes\nUserKnownHostsFile {base}/known_hosts\n"
        "BatchMode yes\nKexAlgorithms curve25519-sha256\n"
    )
    (server.root / "etc/sshd_config").write_text(
        f"ListenAddress 127.0.0.1:{PORT}\nHostKey /etc/host_key\nSetEnv PATH={PATH}\n"
        f"AuthorizedKeysFile /etc/authorized_keys\nAllowUsers {' '.join(ACCOUNTS)}\n"
    )
    (server.root / "etc/systemd/system/test-sshd.service").write_text(
        "[Service]\nType=notify\nRuntimeDirectory=sshd\n"
        "ExecStart=/opt/sshd/usr/sbin/sshd -D -f /etc/sshd_config\n"
    )
    server.run("systemctl", "start", "test-sshd")


@pytest.fixture(scope="module")
def laptop():
    with scratch_as_root() as base:
        server = Container(base, f"{debs.unpacked('openssh-server')}:/opt/sshd")
        try:
            promises.set_up_team(server.boot())
            start_sshd(server, base)
            (base / ".config/agentd").mkdir(parents=True)
            ssh = f"ssh -F {base}/ssh_config"
            yield Laptop(server, {"PATH": "/usr/bin:/bin", "HOME": str(base), "AGENTD_SSH": ssh})
        finally:
            server.cut_power()


def test_the_remote_login_is_the_identity(laptop):
    status = json.loads(laptop.ctl("status", "--json").stdout)
    assert (status["person"], status["admin"]) == ("alice", False)

    stranger = laptop.ctl("ps", host=ALICE.replace("alice", "stranger"))
    assert stranger.returncode == 1 and b"has no slot" in stranger.stderr
    assert b"only an administrator" in laptop.ctl("--as", "alice", "ps").stderr


def test_exec_carries_binary_stdio_and_the_status(laptop):
    data = b"\n~.\r\n" + random.Random(1).randbytes(2**20)

    result = laptop.ctl("exec", "-p", "shop", "sh", "-c", "cat; echo e >&2; exit 255", input=data)

    assert (result.returncode, result.stderr) == (255, b"e\n") and result.stdout == data


def test_arguments_arrive_byte_for_byte(laptop):
    words = ["", "a b", "$(id)", "`id`;", "it's", '"', "\\", "%27", "*", "~", "!!", "1\n2", "漢字"]
    words += ["--host", "x" * 100_000]

    result = laptop.ctl("exec", "-p", "shop", "--", "printf", "%s\\0", *words)

    assert result.stdout.decode().split("\0")[:-1] == words


def test_a_terminal_session_is_started_resized_left_and_attached_again(laptop):
    with Viewer(laptop.argv("run", "-p", "shop", "-n", "far", "sh"), laptop.env) as viewer:
        viewer.expect("$ ")
        viewer.resize(30, 100)
        viewer.type("until [ $(tput cols) = 100 ]; do sleep 0.1; done; echo wide-$((6 * 7))\r")
        viewer.expect("wide-42")
        viewer.type("\x1d")
        assert viewer.finish() == 0

    with Viewer(laptop.argv("attach", "far"), laptop.env) as viewer:
        viewer.expect("wide-42")
        viewer.type("exit\r")
        assert viewer.finish() == 0
    assert laptop.server.json("wait", "far")["exit_code"] == 0


def test_an_editor_drives_an_agent_over_there(laptop):
    program = Path(scripted.__file__).with_name("stand_ins") / "scripted-agent"
    laptop.server.write("/usr/local/bin/scripted-agent", program.read_text())
    laptop.server.sh("chmod 755 /usr/local/bin/scripted-agent; mkdir -p /etc/agentd/profiles")
    laptop.server.write("/etc/agentd/profiles/scripted.toml", scripted.PROFILE)
    laptop.server.run("agentctl", "reload")

    async def work():
        async with editing(
            laptop.argv("acp", "-p", "shop", "-a", "scripted"), laptop.env
        ) as editor:
            session = await editor.new("/Users/alice/shop")
            turn = editor.prompt(session, "py: say(run('pwd', ask=True))")
            (await editor.asked.get())[1].set_result("allow_once")
            assert await turn == "end_turn"
            await editor.reads(session, "/srv/shop\n")
            return session

    assert laptop.ctl("conversations", "remove", asyncio.run(work())).returncode == 0


@pytest.mark.parametrize("trap", ["", "trap '' HUP;"])
def test_an_interrupted_exec_leaves_nothing_running_over_there(laptop, trap):
    argv = laptop.argv("exec", "-p", "shop", "sh", "-c", f"{trap} echo begun; sleep 600")
    with subprocess.Popen(
        argv, env=laptop.env, stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as ctl:
        assert ctl.stdout.readline() == b"begun\n"
        ctl.terminate()
        assert ctl.wait(TIMEOUT) == 128 + signal.SIGTERM
    laptop.server.eventually(lambda: laptop.server.json("ps") == [])


def test_a_named_host_brings_its_folder_and_its_agentctl(laptop):
    text = (
        f'\ufeff[hosts.shop]\r\nurl = "{ALICE}/srv/shop"\r\nagentctl = "/opt/agentd/bin/agentctl"'
    )
    with open(os.path.join(laptop.env["HOME"], ".config/agentd/client.toml"), "wb") as file:
        file.write(text.encode())

    assert laptop.ctl("exec", "pwd", host="shop").stdout == b"/srv/shop\n"
    assert (
        laptop.ctl("exec", "pwd", host=None, env={"AGENTD_HOST": "shop"}).stdout == b"/srv/shop\n"
    )
    unknown = laptop.ctl("ps", host="shpo")
    assert unknown.returncode == 1 and b"use one of shop" in unknown.stderr


def test_a_host_that_does_not_answer_is_agentds_failure_and_not_the_commands(laptop):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        result = laptop.ctl("exec", "true", host=f"ssh://127.0.0.1:{closed.getsockname()[1]}")

    cause, remedy = result.stderr.decode().splitlines()
    assert result.returncode == 125 and "Connection refused" in cause and "ssh" in remedy
