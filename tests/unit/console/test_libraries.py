"""The real npm fetches from a registry that the test serves."""

import base64
import hashlib
import io
import json
import sys
import tarfile
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest

from agentd.console import libraries
from agentd.errors import Unavailable


@pytest.fixture
def published(tmp_path, monkeypatch):
    """The hash of the package `widget`."""
    served = tmp_path / "registry"
    served.mkdir()
    with tarfile.open(served / "widget.tgz", "w:gz") as archive:
        for name, text in {
            "package.json": '{"name":"widget","version":"1.0.0"}',
            "w.js": "1",
        }.items():
            member = tarfile.TarInfo(f"package/{name}")
            member.size = len(text)
            archive.addfile(member, io.BytesIO(text.encode()))
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=served)) as http:
        url = f"http://127.0.0.1:{http.server_port}"
        version = {"name": "widget", "version": "1.0.0", "dist": {"tarball": f"{url}/widget.tgz"}}
        (served / "widget").write_text(
            json.dumps({"name": "widget", "versions": {"1.0.0": version}})
        )
        threading.Thread(target=http.serve_forever).start()
        for name, value in {
            "registry": url,
            "cache": tmp_path / "npm",
            "noproxy": "127.0.0.1",
        }.items():
            monkeypatch.delenv(f"NPM_CONFIG_{name.upper()}", raising=False)
            monkeypatch.setenv(f"npm_config_{name}", str(value))
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
        monkeypatch.setattr(sys, "prefix", str(tmp_path))
        yield hashlib.sha512((served / "widget.tgz").read_bytes()).digest()
        http.shutdown()


def pin(monkeypatch, digest):
    library = libraries.Library("widget@1.0.0", base64.b64encode(digest).decode(), ("w.js",))
    monkeypatch.setattr(libraries, "LIBRARIES", (library,))


def test_a_damaged_copy_is_fetched_again_and_then_needs_no_npm(published, tmp_path, monkeypatch):
    pin(monkeypatch, published)
    (tmp_path / "share/agentd").mkdir(parents=True)
    (tmp_path / "share/agentd/widget-1.0.0.tgz").write_text("damaged")

    assert libraries.load() == {"w.js": b"1"}
    monkeypatch.setenv("PATH", "")
    assert libraries.load() == {"w.js": b"1"}


def test_a_package_with_another_hash_is_neither_served_nor_kept(published, tmp_path, monkeypatch):
    pin(monkeypatch, published[::-1])

    with pytest.raises(Unavailable) as refusal:
        libraries.load()

    assert refusal.value.code == "bad_library"
    assert list((tmp_path / "share/agentd").iterdir()) == []
