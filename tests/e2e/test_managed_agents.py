"""`agent install`, with the real npm and a mock registry."""

import io
import json
import tarfile
from contextlib import suppress

import pytest

from agentd.errors import Invalid, NotFound
from agentd.protocol.agents import InstallAgent
from agentd.protocol.messages import Send
from agentd.protocol.sessions import StartSession
from tests.rig import clis, web
from tests.rig.daemon import LOGINS, eventually
from tests.rig.hosting import own_daemon

VERSIONS = ("1.0.0", "2.0.0", "3.0.0-broken", "24.16.0")  # the last is asked of the Node package
TAGS = {"latest": "2.0.0"}
PROFILE = """
command = "toy"
install.package = "toy"
headless = {}
instructions.private.files."/etc/agentd/instructions.md" = "{{instructions}}"
providers.anthropic.env.TOY_URL = "{{url}}"
"""


def manifest(version):
    if version == VERSIONS[-1]:
        return {"name": f"node-linux-{clis.ARCH}", "version": version}
    scripts = {"postinstall": "touch script-ran"}
    return {"name": "toy", "version": version, "bin": {"toy": "toy.js"}, "scripts": scripts}


def tarball(version):
    files = {
        "bin/node": b'#!/bin/sh\necho "a Node of its own" >&2; exec node "$@"',
        "package.json": json.dumps(manifest(version)).encode(),
        "toy.js": (clis.STAND_INS / "toy.js").read_bytes(),
    }
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        for name, content in files.items():
            entry = tarfile.TarInfo(f"package/{name}")
            entry.size, entry.mode = len(content), 0o755
            archive.addfile(entry, io.BytesIO(content))
    return packed.getvalue()


def registry(connection):
    path = web.read_until(connection).split()[1].decode()
    base = f"http://127.0.0.1:{connection.getsockname()[1]}"
    versions = {v: manifest(v) | {"dist": {"tarball": f"{base}/{v}.tgz"}} for v in VERSIONS}
    listing = {"name": "toy", "versions": versions, "dist-tags": TAGS}
    body = tarball(path[1:-4]) if path.endswith(".tgz") else json.dumps(listing).encode()
    head = f"HTTP/1.1 200 OK\r\nContent-Length: {len(body)}\r\nConnection: close\r\n\r\n"
    connection.sendall(head.encode() + body)


@pytest.fixture(scope="module")
def own():
    with web.Server(registry) as server:
        address = f"http://127.0.0.1:{server.port}/"
        with own_daemon(env={"NPM_CONFIG_REGISTRY": address}) as daemon:
            (daemon.config.parent / "profiles").mkdir()
            yield daemon


@pytest.fixture
def daemon(own):
    set_profile(own, PROFILE)
    yield own
    with suppress(NotFound):
        own.client().agents.remove("toy")


def set_profile(daemon, text):
    (daemon.config.parent / "profiles/toy.toml").write_text(text)
    daemon.client().service.reload()


def version_run(daemon, project, path="/usr/bin"):
    request = StartSession(project.name, agent="toy", argv=("--version",), search_path=(path,))
    result = daemon.client("alice").sessions.run(request)
    return result.stdout + result.stderr


def copies(daemon):
    return [path for path in (daemon.state / "agents").iterdir() if path.is_dir()]


def test_a_managed_copy_always_wins_and_is_never_fallen_back_from(daemon):
    project = daemon.add_project()
    own = daemon.folder("alice", {"toy": "#!/bin/sh\necho my own\n"})
    (own / "toy").chmod(0o755)
    assert "my own" in version_run(daemon, project, str(own))

    assert "administrator" in daemon.refused("agent", "install", "toy", person="alice")
    assert daemon.json("agent", "install", "toy")["version"] == "2.0.0"
    assert "2.0.0 /agent/program/" in version_run(daemon, project, str(own))
    listed = daemon.json("agent", "list", uid=LOGINS["alice"], env={"PATH": str(own)})
    [toy] = [agent for agent in listed if agent["name"] == "toy"]
    assert f"{own}/toy is another copy; agentd runs the managed copy" in toy["warnings"]
    [copy] = copies(daemon)
    assert not list(copy.rglob("script-ran"))
    policy = ("policy", "-p", project.name, "-a", "toy")
    assert "read" in next(
        line
        for line in daemon.ctl(*policy, person="alice").stdout.splitlines()
        if "/agent/program " in line
    )

    copy.rename(daemon.base / "moved")
    arguments = ("run", "-d", "-p", project.name, "-a", "toy")
    assert "has gone" in daemon.refused(*arguments, uid=LOGINS["alice"], env={"PATH": str(own)})
    daemon.ctl("agent", "remove", "toy")
    assert "my own" in version_run(daemon, project, str(own))


def test_only_an_upgrade_that_passes_its_check_is_switched_to(daemon):
    project = daemon.add_project()
    daemon.ctl("agent", "install", "toy@1.0.0")
    running = daemon.run("alice", project, "--stay", options=("-a", "toy"))
    refusal = daemon.refused("agent", "install", "toy@3.0.0-broken")
    assert "failed its check, so 1.0.0 stays in use: tool" in refusal
    assert "npm could not install" in daemon.refused("agent", "install", "toy@9.9.9")
    assert "1.0.0" in version_run(daemon, project)
    assert len(copies(daemon)) == 1

    daemon.ctl("agent", "install", "toy@2.0.0")
    assert "2.0.0" in version_run(daemon, project)
    daemon.client().messages.send(running, Send("which?"))
    daemon.screen_with(running, '"version": "1.0.0"')
    daemon.client().sessions.stop(running, grace=0)
    eventually(lambda: len(copies(daemon)) == 1)


def test_a_cli_gets_a_node_of_its_own_if_the_systems_is_too_old(daemon):
    set_profile(daemon, PROFILE + 'install.node = "999"')
    daemon.ctl("agent", "install", "toy")
    assert "a Node of its own" in version_run(daemon, daemon.add_project())


@pytest.mark.parametrize(
    "wanted", ["claude@../x", "claude@npm:x", "claude@x.tgz", "claude@", "muse@latest"]
)
def test_only_a_profiles_own_package_can_be_installed(own, wanted):
    agent, _, version = wanted.partition("@")
    with pytest.raises(Invalid):
        own.client().agents.install(agent, InstallAgent(version=version))
    assert not copies(own)


def test_a_copy_follows_its_tag_but_only_to_a_version_that_passes_the_check(monkeypatch):
    with web.Server(registry) as server:
        env = {"NPM_CONFIG_REGISTRY": f"http://127.0.0.1:{server.port}/"}
        with own_daemon(env=env | {"AGENTD_AGENTS__UPDATE_EVERY": "1s"}) as daemon:
            (daemon.config.parent / "profiles").mkdir()
            set_profile(daemon, PROFILE)
            agents = daemon.client().agents

            def toy():
                return next(agent for agent in agents.all(()) if agent.name == "toy")

            monkeypatch.setitem(TAGS, "stable", "1.0.0")
            assert agents.install("toy", InstallAgent("stable")).version == "1.0.0"
            TAGS["stable"] = "3.0.0-broken"
            eventually(lambda: "failed its check, so 1.0.0 stays" in "".join(toy().warnings))
            TAGS["stable"] = "2.0.0"
            eventually(lambda: toy().version == "2.0.0")
            assert toy().follows == "stable" and "update" not in "".join(toy().warnings)
            agents.install("toy", InstallAgent("1.0.0"))
            assert (toy().version, toy().follows) == ("1.0.0", None)
