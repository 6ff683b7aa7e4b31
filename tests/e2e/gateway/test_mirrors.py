"""With `network.packages`, a session's real tools install from the host's own mirrors."""

import hashlib
import io
import json
import shutil
import tarfile
from functools import partial
from http.server import SimpleHTTPRequestHandler
from pathlib import Path

import pytest

from tests.rig import gated, modes, web
from tests.rig.daemon import Daemon
from tests.rig.scratch import scratch_as_root

SETTINGS = f"[network]\npackages = true\n{gated.pinned_hosts()}"
# Debian's redis-server is a link to this program of redis-tools, which goes by its name.
REDIS = Path("/usr/bin/redis-check-rdb")
PARENT = "<groupId>org.example</groupId><artifactId>parent</artifactId><version>1</version>"
POM = "<project><modelVersion>4.0.0</modelVersion>{}<packaging>pom</packaging></project>"


def publish_redis(channel):
    (folder := channel / "noarch").mkdir(parents=True)
    index = {"name": "redis-server", "version": "1", "build": "0", "build_number": 0}
    index |= {"depends": [], "subdir": "noarch", "noarch": "generic"}
    package = folder / "redis-server-1-0.tar.bz2"
    with tarfile.open(package, "w:bz2", compresslevel=1) as archive:
        archive.add(REDIS, "bin/redis-server")
        for name, text in (("index.json", json.dumps(index)), ("files", "bin/redis-server\n")):
            member = tarfile.TarInfo(f"info/{name}")
            member.size = len(text)
            archive.addfile(member, io.BytesIO(text.encode()))
    content = package.read_bytes()
    index |= {"size": len(content), "sha256": hashlib.sha256(content).hexdigest()}
    listing = {"info": {"subdir": "noarch"}, "packages": {package.name: index}}
    (folder / "repodata.json").write_text(json.dumps(listing))


@pytest.fixture(scope="module")
def mirror(tmp_path_factory):
    """Its URL. No rule allows its name, or the address that the name leads to."""
    root = tmp_path_factory.mktemp("mirror")
    publish_redis(root / "conda/tools")
    (folder := root / "maven/org/example/parent/1").mkdir(parents=True)
    (folder / "parent-1.pom").write_text(POM.format(PARENT))
    files = partial(SimpleHTTPRequestHandler, client_address=("", 0), server=None, directory=root)
    with web.Server(files) as server:
        yield f"http://example.org:{server.port}"


@pytest.fixture(scope="module", params=modes.UIDS)
def daemon(request, mirror):
    maven = f"<mirror><id>ours</id><mirrorOf>*</mirrorOf><url>{mirror}/maven</url></mirror>"
    files = {
        ".condarc": f"channel_alias: {mirror}/conda\nchannels: [tools]\n",
        ".m2/settings.xml": f"<settings><mirrors>{maven}</mirrors></settings>",
        ".cargo/config.toml": f"registries.ours.index = 'sparse+{mirror}/cargo/'",
    }
    # pip and npm have theirs on another port, so that they do not open the way.
    env = dict.fromkeys(("PIP_INDEX_URL", "npm_config_registry"), "http://www.example.org")
    with scratch_as_root() as base:
        for name, text in files.items():
            (base / "home" / name).parent.mkdir(parents=True, exist_ok=True)
            (base / "home" / name).write_text(text)
        made = modes.started(Daemon(base, SETTINGS, uid=modes.UIDS[request.param], env=env))
        try:
            yield made
        finally:
            made.close()


@pytest.mark.slow
def test_a_session_installs_a_database_server_in_its_home_and_uses_it(daemon):
    if not (micromamba := shutil.which("micromamba")):
        pytest.skip("micromamba is not on PATH")
    setting = modes.alices(daemon)
    shutil.copy(micromamba, setting.project.path)
    setting.sh("./micromamba create -qy -n db redis-server")
    script = """./micromamba run -n db sh -c 'command -v redis-server' | grep -c "^$HOME/"
        ./micromamba run -n db redis-server --dir /tmp >/dev/null 2>&1 &
        timeout 60 sh -c 'until redis-cli ping; do sleep 0.05; done' >/dev/null 2>&1
        redis-cli set greeting hello; redis-cli get greeting; redis-cli shutdown nosave; wait"""
    assert setting.sh(script).stdout == "1\nOK\nhello\n"


@pytest.mark.parametrize("daemon", ["root"], indirect=True)
@pytest.mark.slow
def test_maven_resolves_from_the_mirror_and_cargos_file_is_in_place(daemon, mirror):
    pom = POM.format(f"<parent>{PARENT}</parent><artifactId>shop</artifactId>")
    project = daemon.add_project("alice", {"pom.xml": pom})
    said = daemon.sh("alice", project, "mvn -B validate && cat /.cargo/config.toml").stdout
    assert f"Downloaded from ours: {mirror}/maven/org/example/parent/1/parent-1.pom" in said
    assert f'"sparse+{mirror}/cargo/"' in said
