"""Where git's settings lead, and what a search of its folder cannot vouch for."""

import os
import subprocess
from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from agentd.projects.git import guarded, named_paths, pointers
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


@pytest.mark.parametrize(
    ("target", "made", "is_astray"),
    [
        ("lib", "true", False),
        ("new", "mkdir hooks", False),
        ("lib/lfs", "mkdir hooks", True),
        ("new", "echo ../../../own > commondir", True),
        ("new", "ln -s ../../../own hooks", True),
    ],
)
def test_a_pointer_may_lead_only_where_the_search_looks(top, target, made, is_astray):
    script = f"mkdir -p lib .git/modules/{target}; echo gitdir: ../.git/modules/{target} > lib/.git"
    subprocess.run(f"{script}; cd .git/modules/{target}; {made}", shell=True, cwd=top, check=True)
    with open_root(str(top)) as root:
        assert pointers.is_astray(root, "lib/.git", ".git/modules/lib") == is_astray


def test_only_a_registered_submodules_pointer_is_watched(top):
    for name in ("lib", "decoy"):
        (top / ".git/modules" / name).mkdir(parents=True)
        (top / ".git/modules" / name / "config").write_text(f"[core]\nworktree=../../../{name}")
    subprocess.run(["git", "config", "submodule.lib.active", "true"], cwd=top, check=True)
    with open_root(str(top)) as root:
        assert guarded.find(root).pointers == {"lib/.git": ".git/modules/lib"}


def test_a_flood_of_includes_is_not_followed_to_its_end(top, monkeypatch):
    (top / ".git/modules/x").mkdir(parents=True)
    ways = "".join(f'[includeIf "{number}"]\npath=a\n' for number in range(20_000))
    (top / ".git/modules/x/config").write_text(ways)
    locate = Mock(wraps=named_paths.locate)
    monkeypatch.setattr(named_paths, "locate", locate)
    with open_root(str(top)) as root:
        assert "too many paths" in guarded.find(root).problems[".git/modules/x/config"]
    assert locate.call_count < 2000
