"""What a scan takes for ignored, and the daemon's check that spares one."""

import os
import random
import subprocess
import time

import pytest

from agentd.history import fast_check
from agentd.history.folders import OpenFolders
from agentd.history.ignoring import IgnoreRules
from agentd.history.limits import MAX_IGNORED_TREE, CheckpointLimits
from agentd.history.manifest import Omitted, PathKind
from agentd.history.scan import Scan, Scanner
from agentd.history.store import CHUNK, Store
from agentd.kernel.beneath import closing

LIMITS = CheckpointLimits(1000, 2**23, 2**30, 2**30, 2**30)
NAMES = ("a", "b", "ab", "a.b", "a b", "a ", "#a", "!a", "[a]", "-", "é", "A", "*", "1")
PIECES = (
    *("a", "b", "a", "b", "*", "*", "**/", "/**", "/**/", "/", "/", "?", ".", " ", "\\ ", "\\*"),
    *("[ab]", "[!a]", "[^a-b]", "[a-]", "[]a]", "[b-a]", "[[:digit:]]", "[[:upper:]b]", "[", "\\"),
    *("\\#", "\\!", "\\[a]", "é", "#"),
)


def make(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder


def scan(folder, base=None, *, is_first=True, limits=LIMITS):
    store = Store(str(folder.parent))
    found = Scanner(store, OpenFolders(str(folder), None), Scan(limits, base, is_first, {})).run()
    store.commit()
    return found, store.load(found.tree)


@pytest.mark.parametrize("seed", range(3))
def test_the_same_paths_are_ignored_as_by_git(tmp_path, seed):
    chance, folder = random.Random(seed), tmp_path / "project"
    folders = ["", "a/", "b/", "a/b/", "a/b/a/", "b/ab/"]
    make(folder, {f"{p}{n}": "" for p in folders for n in NAMES if f"{p}{n}/" not in folders})
    subprocess.run(["git", "init", "-q", folder], check=True)

    def patterns():
        globs = ("".join(chance.choices(PIECES, k=chance.randint(1, 3))) for _ in range(4))
        text = chance.choice(("\n", "\r\n")).join("!" * (chance.random() < 0.2) + g for g in globs)
        return chance.choice(("", "\ufeff")) + text

    for _ in range(25):
        rules = {name: patterns() for name in (".gitignore", "a/.gitignore", ".git/info/exclude")}
        _, manifest = scan(make(folder, rules), limits=LIMITS)
        argv = ["git", "ls-files", "-z", "--others", "--ignored", "--exclude-standard"]
        listed = subprocess.check_output(argv, cwd=folder, env={"PATH": os.defpath}, text=True)
        ours = {p for p, e in manifest.items() if e.zone == PathKind.IGNORED and not e.is_folder}
        assert ours == set(listed.split("\0")[:-1]), rules


def test_no_pattern_can_make_matching_take_exponential_time():
    assert not IgnoreRules(b"*a" * 40 + b"*b", "", IgnoreRules()).ignores("a" * 250, False)
    assert not IgnoreRules(b"**/a/" * 40 + b"b", "", IgnoreRules()).ignores("a/" * 250 + "c", False)


def test_ignored_trees_never_count_and_only_large_or_rebuildable_ones_are_left_out(tmp_path):
    files = {".gitignore": "__pycache__/\nnode_modules/\ndata/\nenv/", "data/db.sqlite": "rows"}
    files |= {f"p{n}/__pycache__/m{m}.pyc": "" for n in range(250) for m in range(4)}
    files |= {f"data/cache/{n}": "" for n in range(MAX_IGNORED_TREE + 1)}
    files |= {"a/b/c/node_modules/x/y": "", "env/pyvenv.cfg": "", "data/dump": bytes(2**23 + 1)}
    found, manifest = scan(make(tmp_path / "project", files), limits=LIMITS._replace(max_files=300))
    assert found.files == 2 and manifest["data/db.sqlite"].digest
    assert {p: e.omitted for p, e in manifest.items() if e.omitted and "pycache" not in p} == {
        "a/b/c/node_modules": Omitted.REBUILDABLE,
        "env": Omitted.REBUILDABLE,
        "data/cache": Omitted.TOO_MANY,
        "data/dump": Omitted.TOO_LARGE,
    }


@pytest.mark.parametrize("size", [0, 1, CHUNK, CHUNK + 1, 3 * CHUNK])
def test_a_file_outlasts_the_removal_of_other_snapshots(tmp_path, size):
    content = random.Random(size).randbytes(size)
    _, dropped = scan(make(tmp_path / "project", {"file": b"other"}))
    found, manifest = scan(make(tmp_path / "project", {"file": content}))
    store = Store(str(tmp_path))
    store.keep_only(set(needed := store.reachable([found.tree])))
    assert store.read(store.load(found.tree)["file"]) == content
    assert dropped["file"].digest not in needed and manifest["file"].size == size


FILES = {
    ".gitignore": "*.log\nnode_modules/",
    ".git/info/exclude": "",
    **dict.fromkeys(("one/a", "two/a", "node_modules/x/y", "x.log"), "#"),
}
NOTHING_NEW = ("true", "cat one/a", "touch node_modules/x/more")
CHANGES = (
    "cp -p one/a ../old; printf 2 > one/a; touch -r ../old one/a",
    "chmod 600 one/a",
    "chmod 700 .",
    "rm two/a",
    "touch two/new",
    "echo more >> x.log",
    "mv one swap; mv two one; mv swap two",
    "mv one ../away; ln -s ../away one",
    "echo '*.tmp' >> .git/info/exclude",
)


@pytest.mark.parametrize("script", NOTHING_NEW + CHANGES)
def test_neither_the_fast_check_nor_a_later_scan_misses_a_change(tmp_path, script):
    folder = make(tmp_path / "project", FILES)
    time.sleep(0.03)  # longer than a tick of the kernel's clock
    before, _ = scan(folder)
    subprocess.run(["sh", "-ec", script], cwd=folder, check=True)
    with closing(os.open(folder, os.O_PATH)) as root:
        assert fast_check.is_unchanged(root, before.stamps) == (script in NOTHING_NEW)
    after, _ = scan(folder, before.tree)
    assert after.tree == scan(folder)[0].tree
    assert (after.tree == before.tree) == (script in NOTHING_NEW)


def test_the_fast_check_does_not_vouch_for_rules_that_a_session_held_on_to(tmp_path):
    folder = make(tmp_path / "project", {"a": ""})
    start, _ = scan(folder)
    make(folder, {".gitignore": "a"})
    time.sleep(0.03)
    end, at_end = scan(folder, start.tree, is_first=False)
    following, at_next_start = scan(folder, end.tree)
    assert (at_end["a"].zone, at_next_start["a"].zone) == (PathKind.FILES, PathKind.IGNORED)
    assert following.stamps and not end.stamps
