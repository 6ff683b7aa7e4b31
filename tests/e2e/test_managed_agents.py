"""`agent install`, with the real npm and a mock registry."""

import io
import json
import re
import tarfile
from contextlib import suppress

import pytest

from agentd.errors import Invalid, NotFound
from agentd.protocol.agents import InstallAgent
from agentd.protocol.conversations import StartConversation
from agentd.protocol.messages import Send
from agentd.protocol.sessions import StartSession
from tests.rig import clis, web
from tests.rig.daemon import LOGINS, Daemon, eventually
from tests.rig.hosting import own_daemon
from tests.rig.scripted import text_of

VERSIONS = ("1.0.0", "2.0.0", "3.0.0-broken", "24.16.0")  # the last is asked of the Node package
TAGS = {"latest": "2.0.0"}
ADAPTER_TAGS = {"latest": "2.0.0"}
PROFILE = """
command = "toy"
install.package = "toy"
headless = {}
instructions.private.files."/etc/agentd/instructions.md" = "{{instructions}}"
providers.anthropic.env.TOY_URL = "{{url}}"
"""
WITH_ADAPTER = f"""{PROFILE}
acp.adapter = {{ command = "toy-acp", package = "toy-acp", variable = "TOY_CLI" }}
"""


def manifest(name, version):
    if version == VERSIONS[-1]:
        return {"name": f"node-linux-{clis.ARCH}", "version": version}
    scripts = {"postinstall": "touch script-ran"}
    return {"name": name, "version": version, "bin": {name: f"{name}.js"}, "scripts": scripts}


def tarball(name, version):
    files = {
        "bin/node": b'#!/bin/sh\necho "a Node of its own" >&2; exec node "$@"',
        "package.json": json.dumps(manifest(name, version)).encode(),
        f"{name}.js": (clis.STAND_INS / f"{name}.js").read_bytes(),
    }
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        for path, content in files.items():
            entry = tarfile.TarInfo(f"package/{path}")
            entry.size, entry.mode = len(content), 0o755
            archive.addfile(entry, io.BytesIO(content))
    return packed.getvalue()


def registry(connection):
    path = web.read_until(connection).split()[1].decode()
    name, tags = ("toy-acp", ADAPTER_TAGS) if path.startswith("/toy-acp") else ("toy", TAGS)
    base = f"http://127.0.0.1:{connection.getsockname()[1]}/{name}"
    versions = {v: manifest(name, v) | {"dist": {"tarball": f"{base}/{v}.tgz"}} for v in VERSIONS}
    listing = {"name": name, "versions": versions, "dist-tags": tags}
    file = path.rpartition("/")[2]
    body = tarball(name, file[:-4]) if file.endswith(".tgz") else json.dumps(listing).encode()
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


def converse(client, project, *path):
    session = StartSession(project, agent="toy", search_path=(*map(str, path), "/usr/bin"))
    return client.conversations.start(StartConversation(session, auto_approve=True)).id


def versions_in(client, chat):
    """Those of the adapter and of the CLI."""
    events = list(client.conversations.follow(client.conversations.send(chat, "which?")))
    assert events[-1].reason == "completed", events[-1]
    return re.match(r"adapter (\S+): (\S+)", text_of(events)).groups()


def own_install(daemon, name):
    """The folder to put on the PATH."""
    files = {
        "node_modules/package.json": '{"version": "0.5.0"}',
        f"node_modules/{name}": (clis.STAND_INS / f"{name}.js").read_bytes(),
    }
    folder = daemon.folder("alice", files, mode=0o755) / "node_modules"
    (folder / name).chmod(0o755)
    return folder


def verdicts(checked):
    return {finding.check: finding.passed for finding in checked.findings}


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


@pytest.mark.slow
def test_a_cli_is_kept_when_its_adapter_fails_and_an_own_adapter_serves(daemon, monkeypatch):
    set_profile(daemon, WITH_ADAPTER)
    project, alice = daemon.add_project(), daemon.client("alice")
    monkeypatch.setitem(ADAPTER_TAGS, "latest", "3.0.0-broken")
    installed = daemon.ctl("agent", "install", "toy")
    assert "toy-acp 3.0.0-broken failed its check" in installed.stdout
    assert "cannot hold conversations" in installed.stderr
    assert "2.0.0" in version_run(daemon, project) and len(copies(daemon)) == 1

    with pytest.raises(NotFound) as refusal:
        converse(alice, project.name)
    assert refusal.value.code == "adapter_not_installed"
    assert "agentctl agent install toy --adapter" in refusal.value.remedy
    doctors = {f["check"]: f for f in daemon.json("doctor", check=False)["findings"]}
    assert doctors["agents.toy.adapter"]["verdict"] == "warn"

    chat = converse(alice, project.name, own_install(daemon, "toy-acp"))
    assert versions_in(alice, chat) == ("0.5.0", "2.0.0")
    alice.conversations.sleep(chat)


@pytest.mark.slow
def test_an_adapter_comes_and_goes_with_its_cli_and_a_conversation_keeps_its_own(daemon):
    set_profile(daemon, WITH_ADAPTER)
    project, alice, agents = daemon.add_project(), daemon.client("alice"), daemon.client().agents
    events = daemon.client().daemon.events()
    checked = agents.install("toy", InstallAgent())
    assert [verdicts(checked)[c] for c in ("conversation", "permission", "history")] == [True] * 3
    assert any(e.type == "agent.progress" and "toy-acp@latest" in e.data["doing"] for e in events)
    chat = converse(alice, project.name)

    assert daemon.json("agent", "install", "toy@1.0.0", "--adapter")["adapter_version"] == "1.0.0"
    [toy] = [agent for agent in agents.all() if agent.name == "toy"]
    assert (toy.version, toy.adapter.version, toy.adapter.follows) == ("2.0.0", "1.0.0", None)
    assert versions_in(alice, chat) == ("2.0.0", "2.0.0")
    alice.conversations.sleep(chat)
    eventually(lambda: len(copies(daemon)) == 2)

    daemon.ctl("agent", "remove", "toy", "--adapter")
    assert verdicts(agents.check("toy"))["conversation"] is None
    agents.remove("toy")
    # With no CLI to try it with, it is installed for people who have their own.
    assert verdicts(agents.install("toy", InstallAgent(adapter=True))) == {"conversation": None}
    agents.remove("toy")
    assert not copies(daemon)


@pytest.mark.slow
def test_without_root_an_adapter_is_installed_for_ones_own_cli(scratch):
    with web.Server(registry) as server:
        env = {"NPM_CONFIG_REGISTRY": f"http://127.0.0.1:{server.port}/"}
        daemon = Daemon(scratch / "private", uid=LOGINS["alice"], env=env)
        profiles = daemon.base / "home/.config/agentd/profiles"
        profiles.mkdir(parents=True)
        (profiles / "toy.toml").write_text(WITH_ADAPTER)
        path = {"PATH": f"{own_install(daemon, 'toy')}:{daemon.env['PATH']}"}
        try:
            chat = "chat", "-a", "toy", "--auto-approve"
            said = daemon.ctl(*chat, input="which?\n", env=path, cwd=daemon.folder("alice"))
            assert said.stdout.startswith("adapter 2.0.0: 0.5.0")
            assert "installing the adapter" in said.stderr
            checked = daemon.json("agent", "install", "toy", "--adapter", env=path)
            assert [finding["passed"] for finding in checked["findings"]] == [True] * 3
        finally:
            daemon.ctl("shutdown", "--stop-sessions", check=False)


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


@pytest.mark.slow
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

            set_profile(daemon, WITH_ADAPTER)
            monkeypatch.setitem(ADAPTER_TAGS, "stable", "1.0.0")
            agents.install("toy", InstallAgent("stable", adapter=True))
            ADAPTER_TAGS["stable"] = "2.0.0"
            eventually(lambda: toy().adapter.version == "2.0.0")
