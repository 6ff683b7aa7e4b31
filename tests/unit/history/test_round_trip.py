"""Snapshots of random trees, and the way back from one to another, with the real find and git."""

import os
import random
import shutil
import stat
import subprocess
import time

import pytest

from agentd.history import changes, fast_check, listing, restore, scan, store
from agentd.history.changes import Span, Wishes
from agentd.history.scan import Scan, Scanner
from agentd.history.shell import Outcome
from agentd.kernel.beneath import closing
from agentd.settings import CheckpointSettings

NAMES = ("a", "b", "a b", "-c", "a.log")


class PlainShell:
    def __init__(self, base):
        self.scratch, self.folder, self._store = str(base), base / "folder", base / "store"
        for path in (self.folder, *(self._store / name for name in store.FOLDERS)):
            path.mkdir(parents=True)
        for name, content in store.SKELETON.items():
            (self._store / name).write_text(content)

    async def run(self, *argv, stdin=b"", env={}, most=None):  # noqa: B006
        base = {"PATH": os.defpath, "GIT_CONFIG_NOSYSTEM": "1", **store.ENVIRONMENT}
        whole = base | {"GIT_DIR": str(self._store)} | env
        done = subprocess.run(argv, input=stdin, env=whole, cwd=self.folder, capture_output=True)
        return Outcome(done.returncode, done.stdout, done.stderr)


def scramble(folder, chance):
    for _ in range(12):
        folders = [folder, *(p for p in folder.rglob("*") if p.is_dir() and not p.is_symlink())]
        path = chance.choice(sorted(folders)) / chance.choice(NAMES)
        if path.is_symlink() or path.is_file():
            path.unlink()
        elif path.is_dir():
            shutil.rmtree(path)
        kind = chance.choice(("file", "file", "folder", "folder", "link", "nothing"))
        if kind == "file":
            path.write_text(chance.choice(("", "one", "two\r\n")))
            path.chmod(chance.choice((0o644, 0o600, 0o755, 0o444)))
        elif kind == "folder":
            path.mkdir(chance.choice((0o755, 0o700)))
        elif kind == "link":
            path.symlink_to(chance.choice(("nowhere", "/nowhere")))


def on_disk(folder):
    def content(path, mode):
        if stat.S_ISLNK(mode):
            return os.readlink(path)
        return path.read_bytes() if stat.S_ISREG(mode) else None

    return {p: (mode := p.lstat().st_mode, content(p, mode)) for p in folder.rglob("*")}


@pytest.mark.parametrize("seed", range(8))
async def test_any_tree_comes_back_from_any_other(tmp_path, seed):
    chance, shell = random.Random(seed), PlainShell(tmp_path)
    objects = store.Store(shell)
    scanner = Scanner(shell, objects, CheckpointSettings())
    scramble(shell.folder, chance)
    original, then = on_disk(shell.folder), await scanner.survey(Scan(), hold_on=False)
    tree = await objects.save(then.manifest, None)

    scramble(shell.folder, chance)
    now = (await scanner.survey(then, hold_on=True)).manifest
    assert await objects.load(await objects.save(now, (tree, then.manifest))) == now
    span = Span(await objects.load(tree), now, now)
    verdicts = changes.plan(span, Wishes())
    assert not any(verdicts.values())
    await restore.restore(shell, objects, now, changes.picked(span.then, verdicts))
    assert on_disk(shell.folder) == original


@pytest.mark.parametrize("seed", range(6))
async def test_building_on_earlier_surveys_gives_what_a_first_one_would(
    tmp_path, monkeypatch, seed
):
    monkeypatch.setattr(scan, "_SETTLED_AFTER", -60 if seed % 3 else 60)
    monkeypatch.setattr(listing, "_WORTH_SHARING", seed % 2 * 1000)
    monkeypatch.setattr(listing, "_SAMPLE", 1)
    chance, shell = random.Random(seed), PlainShell(tmp_path)
    scanner, latest = Scanner(shell, store.Store(shell), CheckpointSettings()), Scan()
    for rules in ("", "*.log", "*.log\nb/", "a", ""):
        scramble(shell.folder, chance)
        (shell.folder / ".gitignore").write_text(rules)
        latest = await scanner.survey(latest, hold_on=False)
        first = await scanner.survey(Scan(), hold_on=False)
        assert (latest.manifest, latest.size) == (first.manifest, first.size)
        assert latest.files == sum(not e.is_folder for e in first.manifest.entries.values())


FILES = {
    ".gitignore": "*.log\nbuild/\n.hidden/.gitignore",
    ".git/info/exclude": "",
    **dict.fromkeys(("one/a", "two/a", "build/out", "x.log", "y.tmp", ".hidden/.gitignore"), "#"),
    "two/b": "b",
}
NOTHING_NEW = (
    "true",
    "echo more >> x.log; touch build/more .git/index",
    "mkdir placeholder; rmdir placeholder",
    "cp -p one/a draft; mv draft one/a",
)
CHANGES = (
    "cp -p one/a ../old; printf 2 > one/a; touch -r ../old one/a",
    "chmod 600 one/a",
    "chmod 700 one",
    "rm two/a",
    "touch two/new",
    "touch two/new.log",
    "mkdir empty",
    "mv one swap; mv two one; mv swap two",
    "mv one ../away; ln -s ../away one",
    "rm -r build; touch build",
    "echo '*.tmp' >> .gitignore",
    "echo '*.tmp' >> .git/info/exclude",
    "echo '*.tmp' > two/.gitignore; touch two/z.tmp",
    "echo '!.gitignore' > .hidden/.gitignore",
    "rm .gitignore",
    "mkdir -p two/build/lib/.git; touch two/build/lib/code",
    "git init -q two; git init -q two/build; git init -q two/in; touch two/in/a.log",
)


@pytest.mark.parametrize("script", NOTHING_NEW + CHANGES)
async def test_neither_a_glance_nor_a_shortcut_misses_a_change(tmp_path, monkeypatch, script):
    monkeypatch.setattr(scan, "_SETTLED_AFTER", 0)
    monkeypatch.setattr(listing, "_WORTH_SHARING", 0)
    monkeypatch.setattr(listing, "_SAMPLE", 1)
    shell = PlainShell(tmp_path)
    for name, content in FILES.items():
        (shell.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (shell.folder / name).write_text(content)
    scanner = Scanner(shell, store.Store(shell), CheckpointSettings())
    time.sleep(0.02)  # the longest tick of the kernel's clock, twice
    before = await scanner.survey(Scan(), hold_on=False)
    assert before.half and before.ruling.grounds

    subprocess.run(["sh", "-ec", script], cwd=shell.folder, check=True)
    with closing(os.open(shell.folder, os.O_PATH)) as root:
        assert fast_check.is_unchanged(root, before) == (script in NOTHING_NEW)
    after = await scanner.survey(before, hold_on=False)
    assert after.manifest == (await scanner.survey(Scan(), hold_on=False)).manifest
    assert (after.manifest == before.manifest) == (script in NOTHING_NEW)


async def test_a_glance_does_not_vouch_for_rules_that_a_session_held_on_to(tmp_path, monkeypatch):
    monkeypatch.setattr(scan, "_SETTLED_AFTER", -60)
    shell = PlainShell(tmp_path)
    scanner = Scanner(shell, store.Store(shell), CheckpointSettings())
    (shell.folder / "a").touch()
    start = await scanner.survey(Scan(), hold_on=False)
    (shell.folder / ".gitignore").write_text("a")
    end = await scanner.survey(start, hold_on=True)
    next_start = await scanner.survey(end, hold_on=False)
    assert b"a" in end.manifest.entries and b"a" not in next_start.manifest.entries
    with closing(os.open(shell.folder, os.O_PATH)) as root:
        assert fast_check.is_unchanged(root, next_start) and not fast_check.is_unchanged(root, end)
