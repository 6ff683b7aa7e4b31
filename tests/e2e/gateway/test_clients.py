"""Ordinary programs reach an allowed host with the environment that a session gets."""

import io
import json
import re
import socket
import subprocess
import tarfile
import zipfile
from functools import partial
from http.server import SimpleHTTPRequestHandler
from pathlib import Path

import httpx
import pip
import pytest

from tests.rig import clis, gated, network, web
from tests.rig.daemon import LOGINS, as_user, eventually, give
from tests.rig.gated import sh

TRUST = ("SSL_CERT_FILE", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO", "PIP_CERT", "NODE_EXTRA_CA_CERTS")
LIBRARIES = {str(Path(module.__file__).parents[1]) for module in (httpx, pip)}


def publish(root, url):
    """A file, a git repository, a wheel and an npm package, each of which says hello."""
    (root / "simple/greeting").mkdir(parents=True)
    (root / "hello").write_text("hello")
    script = """git init -qb main work; cd work; cp ../hello .; git add hello
        git -c user.name=a -c user.email=a@example.org commit -qm hello
        git clone -q --bare . ../repo.git; git -C ../repo.git update-server-info"""
    subprocess.run(["sh", "-ec", script], cwd=root, check=True)
    with zipfile.ZipFile(root / "simple/greeting/greeting-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("greeting.py", "hello")
        wheel.writestr("greeting-1.dist-info/METADATA", "Name: greeting\nVersion: 1\n")
        wheel.writestr("greeting-1.dist-info/WHEEL", "Wheel-Version: 1.0\nTag: py3-none-any\n")
        wheel.writestr("greeting-1.dist-info/RECORD", "")
    package = {"name": "greeting", "version": "1.0.0"}
    with tarfile.open(root / "greeting.tgz", "w:gz") as archive:
        for name, text in (("package.json", json.dumps(package)), ("index.js", "hello")):
            member = tarfile.TarInfo(f"package/{name}")
            member.size = len(text)
            archive.addfile(member, io.BytesIO(text.encode()))
    versions = {"1.0.0": package | {"dist": {"tarball": f"{url}/greeting.tgz"}}}
    listing = package | {"dist-tags": {"latest": "1.0.0"}, "versions": versions}
    (root / "greeting").write_text(json.dumps(listing))


def files_of(root):
    return partial(SimpleHTTPRequestHandler, client_address=("", 0), server=None, directory=root)


@pytest.fixture(scope="module")
def node():
    with network.host_network():
        return clis.node()


@pytest.fixture(scope="module")
def website(tmp_path_factory):
    """https://example.org, on this namespace's loopback."""
    root = tmp_path_factory.mktemp("site")
    publish(root, "https://example.org")
    _, tls = web.certify(root, "example.org")
    with web.Server(files_of(root), socket.create_server(("127.0.0.1", 443)), tls):
        yield root


PIP = "python3 -m pip install -q --disable-pip-version-check --retries 0 --target lib"
NPM = "npm install --silent --no-audit --no-update-notifier --prefix ."
CLIENTS = {
    "curl": "curl -sS https://example.org/hello",
    "git": "git clone -q https://example.org/repo.git && cat repo/hello",
    "pip": f"{PIP} -i https://example.org/simple greeting && cat lib/greeting.py",
    "npm": f"{NPM} --registry https://example.org greeting && cat node_modules/greeting/index.js",
    "fetch": "$NODE -e 'fetch(`https://example.org/hello`).then(r => r.text()).then(console.log)'",
    "httpx": "python3 -c 'import httpx; print(httpx.get(\"https://example.org/hello\").text)'",
}


@pytest.mark.parametrize("client", CLIENTS)
def test_a_client_reaches_an_allowed_host(team, website, node, client):
    project = team.add_project("alice", {"ca.pem": (website / "certificate.pem").read_text()})
    env = dict.fromkeys(TRUST, f"{project.path}/ca.pem")
    env |= {"NODE": str(node), "PYTHONPATH": ":".join(LIBRARIES)}
    options = {"env": env, "read": (*LIBRARIES, str(node.parents[1]))}
    result = sh(team, "alice", project, CLIENTS[client], allow_hosts=("example.org",), **options)
    assert result.stdout.strip() == "hello", result.stderr


def test_a_private_daemon_installs_from_the_hosts_own_mirrors(make_daemon, serve, tmp_path):
    """One of them has a name, and the other only an address."""
    port = serve(files_of(tmp_path)).port
    for_pip, for_npm = f"http://example.org:{port}", f"http://127.0.0.1:{port}"
    publish(tmp_path, for_npm)
    daemon = make_daemon(gated.pinned_hosts(), uid=LOGINS["alice"])
    home = daemon.base / "home"
    (home / ".pip").mkdir()
    pip_conf = f"[global]\nindex-url={for_pip}/simple\ntrusted-host=example.org"
    (home / ".pip/pip.conf").write_text(pip_conf)
    (home / ".npmrc").write_text(f"registry={for_npm}")
    options = [word for folder in LIBRARIES for word in ("--read", folder)]
    script = f"export PYTHONPATH={':'.join(LIBRARIES)}; {PIP} greeting; {NPM} greeting"
    script += "; cat lib/greeting.py node_modules/greeting/index.js"
    folder = daemon.start().folder("alice")
    assert daemon.ctl("exec", *options, "--", "sh", "-c", script, cwd=folder).stdout == "hellohello"


def test_npm_is_asked_for_its_default_without_root_even_from_roots_home(make_daemon, scratch):
    (tools := scratch / "private/bin").mkdir(parents=True)
    tools.parent.chmod(0o700)
    (tools / "npm").write_text("#!/bin/sh\necho https://uid-$(id -u).example.org/\n")
    (tools / "npm").chmod(0o755)
    daemon = make_daemon("[network]\npackages = true", env={"PATH": f"{tools}:/usr/bin:/bin"})
    project = daemon.start().add_people().add_project("alice")
    with gated.Shell(daemon, "alice", project) as shell:
        hosts = daemon.ctl("allow", shell.id).stdout
    assert int(re.search(r"uid-(\d+)", hosts)[1]) > 70000
    assert hosts.count("packages") == 3  # the real pip names two


@pytest.fixture
def ssh_agent(scratch):
    """An agent of alice's login that holds one key."""
    folder = scratch / "agent"
    folder.mkdir()
    subprocess.run(["ssh-keygen", "-qt", "ed25519", "-N", "", "-f", folder / "key"], check=True)
    give(folder, LOGINS["alice"])
    path = folder / "socket"
    argv = as_user(LOGINS["alice"], ["/usr/bin/ssh-agent", "-D", "-a", str(path)])
    with subprocess.Popen(argv, stdout=subprocess.DEVNULL) as agent:
        add = partial(subprocess.run, env={"SSH_AUTH_SOCK": str(path)}, capture_output=True)
        eventually(lambda: add(["/usr/bin/ssh-add", folder / "key"]).returncode == 0)
        yield path
        agent.terminate()


@pytest.fixture
def sshd(serve, website, ssh_agent, tmp_path):
    """A real sshd on port 22, which serves the one repository to the agent's key."""
    (tmp_path / "keys").write_text((ssh_agent.parent / "key.pub").read_text())
    settings = (
        f"AuthorizedKeysFile {tmp_path}/keys\nStrictModes no\n"
        f"SetEnv HOME={tmp_path}\nForceCommand git upload-pack {website}/repo.git\n"
    )
    return serve(web.sshd(tmp_path, settings), socket.create_server(("127.0.0.1", 22)))


def test_git_over_ssh_works_with_the_host_allowed_and_the_agent_lent(
    team, project, sshd, ssh_agent
):
    clone = (
        "mkdir -p ~/.ssh; GIT_SSH_COMMAND='ssh -o UserKnownHostsFile=/tmp/known -o BatchMode=yes"
        " -o StrictHostKeyChecking=no' git clone -q git@git.example.org:repo && cat repo/hello"
    )
    assert "agentctl allow" in sh(team, "alice", project, clone).stderr
    assert sshd.connections == 0
    keyless = sh(team, "alice", project, clone, allow_hosts=("git.example.org:22",))
    assert "Permission denied" in keyless.stderr
    options = ("--allow-host", "git.example.org:22", "--ssh-agent")
    env = {"SSH_AUTH_SOCK": str(ssh_agent)}
    assert team.sh("alice", project, clone, *options, env=env).stdout == "hello"


def test_a_lent_agent_cannot_be_changed_and_anothers_cannot_be_borrowed(team, project, ssh_agent):
    script = "ssh-add -D; echo $?; ssh-add -l"
    status, listed = sh(team, "alice", project, script, ssh_agent=str(ssh_agent)).stdout.split(
        "\n", 1
    )
    assert status == "1" and "ED25519" in listed
    arguments = ("exec", "-p", project.name, "--ssh-agent", "--", "true")
    env = {"SSH_AUTH_SOCK": str(ssh_agent)}
    assert "no ssh-agent of your login" in team.refused(
        *arguments, person="bob", env=env, status=125
    )


def test_a_lent_agent_is_still_there_after_the_daemon_and_the_gateway_die(team, project, ssh_agent):
    with gated.Shell(team, "alice", project, ssh_agent=str(ssh_agent)) as shell:
        assert "ED25519" in shell.run("ssh-add -l")
        team.kill()
        gated.kill_gateway(team)
        team.start()
        assert "ED25519" in shell.run("ssh-add -l")
