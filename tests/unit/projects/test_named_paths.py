"""Where git's settings lead, and what a search of its folder cannot vouch for."""

import os
import subprocess
from types import SimpleNamespace

import pytest

from agentd.projects.git import guarded, named_paths
from agentd.projects.held.store import open_root


@pytest.fixture
def top(tmp_path):
    subprocess.run(["git", "init", "-q", tmp_path / "shop"], check=True)
    return tmp_path / "shop"


@pytest.mark.parametrize(
    ("value", "name", "is_plain"),
    [
        ("./hk//", "hk", True),
        ("../shop/hk", "hk", True),
        ("{top}/hk", "hk", True),
        ("{top}/../alias/hk", "hk", False),
        ("~/shop/hk", "hk", False),
        (":(optional)hk", "hk", False),
        ("~/hk", None, False),
        ("%(prefix)/hk", None, False),
    ],
)
def test_a_path_is_found_however_it_is_written(top, monkeypatch, value, name, is_plain):
    top.with_name("alias").symlink_to(top)
    monkeypatch.setattr("pwd.getpwuid", lambda _: SimpleNamespace(pw_dir=str(top.parent)))
    with open_root(str(top)) as root:
        found = named_paths.locate(root, str(top), value.format(top=top))
    assert (found.name, found.is_plain, found.problem) == (name, is_plain, None)


@pytest.mark.parametrize("mode", [0, 0o444])
def test_a_closed_folder_is_not_taken_for_an_empty_one(top, mode):
    (top / ".git/modules/lib/hooks").mkdir(parents=True)
    (top / ".git/modules").chmod(mode)
    with open_root(str(top)) as root:
        if not (child := os.fork()):  # root could list it
            try:
                os.setuid(65534)
                os._exit(guarded.find(root).unsearched != [".git/modules/"])
            finally:
                os._exit(2)
        assert os.waitpid(child, 0)[1] == 0
