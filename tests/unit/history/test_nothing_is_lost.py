"""Random damage, and undos that are killed or raced at a random step, on the worker's code."""

import itertools
import os
import random
import shutil
import signal
import subprocess
import sys
from contextlib import closing, suppress
from dataclasses import replace

import pytest

from agentd.history import restore
from agentd.history.changes import UndoPolicy
from agentd.history.compare import CompareRequest
from agentd.history.folders import OpenFolders
from agentd.history.limits import CheckpointLimits
from agentd.history.scan import Scan
from agentd.history.store import Store
from agentd.history.worker import Worker
from agentd.protocol.history import Reason
from tests.rig.checkpoints import AUTHOR, state_of

LIMITS = CheckpointLimits(10_000, 2**20, 2**30, 2**30, 2**30)
NAMES = ("a", "b", "a b", "-c", "x.log", ".env", os.fsdecode(b"\xff"))
HISTORY = """
    git init -qb main; printf '*.log\\n.env\\n' > .gitignore
    for n in 1 2 3 4; do echo $n > tracked; git add -A; git commit -qm $n; done
    git tag -am v1 v1 HEAD~1
    git switch -qc topic HEAD~2; git commit -qm topic --allow-empty; git switch -q main
    for n in 1 2; do echo stash $n > tracked; git stash -q; done
    echo staged > tracked; git add tracked; echo unstaged > tracked
"""
GIT_DAMAGE = (
    "rm -rf .git",
    "rm -rf .git/objects/*",
    "rm -rf .git; git init -qb main; git commit -qm anew --allow-empty",
    "git branch -D topic",
    "git tag -d v1",
    "git tag -f v1",
    "git stash clear",
    "git stash drop",
    "git reset --hard HEAD~2",
    "git add -A; git commit -m more",
    "git commit --amend -m amended",
    "git checkout -f topic",
    "git clean -fdx",
    "git pack-refs --all",
    "git fetch --depth 1 file://$PWD main",
    "find .git -type f -exec truncate -s0 {} +",
    "find .git -type f -exec sed -i y/0/1/ {} +",
    "chmod -R go-r .git",
    "git reflog expire --expire=now --all; git gc --prune=now",
)


class Project:
    def __init__(self, base, seed):
        self.path, self.store = base / "project", base / "store"
        self.path.mkdir()
        self.store.mkdir()
        self.chance, self._versions = random.Random(seed), itertools.count()
        self.trees = []

    def sh(self, script, check=True):
        environment = AUTHOR | {
            "PATH": os.defpath,
            "GIT_CEILING_DIRECTORIES": str(self.path.parent),
        }
        options = {"env": environment, "cwd": self.path, "capture_output": True}
        done = subprocess.run(["sh", "-ec", script], **options)
        assert not (check and done.returncode), done
        return done.stdout.decode(errors="surrogateescape")

    def call(self, method, *arguments):
        store, opened = Store(str(self.store)), set(os.listdir("/proc/self/fd"))
        try:
            result = getattr(Worker(store, OpenFolders(str(self.path), None)), method)(*arguments)
            store.commit()
            return result
        finally:
            for descriptor in set(os.listdir("/proc/self/fd")) - opened:
                with suppress(OSError):
                    os.close(int(descriptor))
            store.close()

    def snapshot(self, is_first=False):
        scan = Scan(LIMITS, self.trees[-1] if self.trees else None, is_first, {})
        self.trees.append(self.call("scan", scan).tree)
        return self.trees[-1]

    def new_version(self):
        return b"version %d\r\n" % next(self._versions)

    def scramble(self, times):
        for _ in range(times):
            found = state_of(self.path)
            folders = ["", *sorted(name for name in found if found[name][0].startswith("0o4"))]
            path = self.path / self.chance.choice(folders) / self.chance.choice(NAMES)
            kind = self.chance.choice(("file", "file", "folder", "link", "nothing", "move", "mode"))
            if kind == "move":
                with suppress(OSError):
                    path.rename(self.path / self.chance.choice(NAMES))
            elif kind == "mode" and path.exists():
                path.chmod(self.chance.choice((0o755, 0o555, 0o700)))
            elif path.is_dir():
                shutil.rmtree(path)
            else:
                path.unlink(missing_ok=True)
            if kind == "file":
                path.write_bytes(self.new_version())
                path.chmod(self.chance.choice((0o644, 0o600, 0o755, 0o444)))
            elif kind == "folder":
                path.mkdir(self.chance.choice((0o755, 0o700, 0o500)))
            elif kind == "link":
                path.symlink_to(self.chance.choice(("nowhere", "/nowhere")))

    def history(self):
        show = "git for-each-ref refs/heads refs/tags; git symbolic-ref HEAD; git ls-files --stage"
        return self.sh(f"git fsck --strict >&2; {show}; git stash list --format='%H %gs'")

    def versions_on_disk(self):
        return {content for _, _, content, _ in state_of(self.path).values()} - {None}

    def versions_in(self, trees):
        with closing(Store(str(self.store))) as store:
            entries = (entry for tree in trees for entry in store.load(tree).values())
            return {store.read(each) for each in entries if each.digest and not each.is_folder}

    def restore(self, plan, interruptions):
        """In a child. `interruptions` has what happens before the nth call into the kernel."""
        if pid := os.fork():
            return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        try:
            steps = itertools.count()

            def before_each_call(frame, event, function):
                is_ours = event == "c_call" and function.__module__ == "posix"
                if is_ours or (event == "call" and frame.f_code.co_name == "renameat2"):
                    interruptions.get(next(steps), int)()

            sys.setprofile(before_each_call)
            self.call("restore", plan.before, plan.after)
            os._exit(0)
        finally:
            os._exit(1)


class Writer:
    """Somebody else, who saves files as editors do. A log says what no undo may lose."""

    def __init__(self, project):
        self._project, self._log = project, project.store / "saves"
        self._log.touch()

    def saves(self, names):
        chance = self._project.chance
        return {
            chance.randrange(150): self._saver(name, self._project.new_version(), chance.random())
            for name in chance.sample(names, min(len(names), 6))
        }

    def _saver(self, name, content, style):
        def save():
            path = self._project.path / name
            draft = path if style < 0.5 else self._project.store / "draft"
            with suppress(OSError):
                flags = os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_NOFOLLOW
                with open(os.open(draft, flags), "wb") as file:
                    file.write(content)
                draft.rename(path)
                with self._log.open("ab") as log:
                    log.write(content)

        return save

    def saved(self):
        return set(self._log.read_bytes().splitlines(keepends=True))


def kill():
    os.kill(os.getpid(), signal.SIGKILL)


@pytest.mark.parametrize("seed", range(int(os.environ.get("SEEDS", "18"))))
def test_every_version_is_in_the_folder_or_in_a_checkpoint(tmp_path, monkeypatch, seed):
    monkeypatch.setattr(restore, "_GRACE", 0)
    project = Project(tmp_path, seed)
    chance, has_writer = project.chance, seed % 3 == 0
    project.scramble(8)
    project.sh(HISTORY + "git gc -q" * (seed % 2))
    project.scramble(12)
    files, history, seen = state_of(project.path), project.history(), project.versions_on_disk()
    then = project.snapshot(is_first=True)

    # Overwriting comes first: no undo can mend an object that the session both made and spoilt.
    for script in sorted(chance.sample(GIT_DAMAGE, 4), key=lambda each: "-exec" not in each):
        print(script)
        project.scramble(4)
        project.sh(script, check=False)
    damaged, seen = state_of(project.path), seen | project.versions_on_disk()
    own_commit = project.sh("git rev-list -1 main", check=False).strip()
    end = project.snapshot()

    writer, undos = Writer(project), []
    question = CompareRequest(then, end, end, UndoPolicy(rewind=True, has_guards=False))
    for is_killed in (True, True, False):
        now = project.snapshot()
        plan = project.call("plan", replace(question, now=now, undos=tuple(undos)), 2**30, False)
        if plan.before is None:
            break
        undos.append((plan.before, plan.after))
        is_raced = has_writer and len(undos) == 1
        interruptions = writer.saves(sorted({*files, *damaged})) if is_raced else {}
        interruptions |= {chance.randrange(250): kill} if is_killed else {}
        assert project.restore(plan, interruptions) in (0, -signal.SIGKILL * is_killed)
        after = state_of(project.path)
        for name in () if has_writer else files.keys() | damaged.keys():
            kinds = [each.get(name, (0, 0, "gone", 0))[2:] for each in (after, files, damaged)]
            assert kinds[0] in kinds[1:], f"{name} is neither old nor new"

    kept = project.versions_in([then, end, *(before for before, _ in undos)])
    assert seen | writer.saved() <= project.versions_on_disk() | kept
    assert project.history() == history
    if own_commit:
        assert own_commit in project.sh("git rev-list --all --reflog")
    if not has_writer:
        assert state_of(project.path) == files
        last = replace(question, now=project.snapshot(), undos=tuple(undos))
        remaining = project.call("diff", last, False, False, False).changes
        assert {each.reason for each in remaining} <= {Reason.NEW_HISTORY}


@pytest.mark.parametrize("seed", range(4))
def test_building_on_earlier_snapshots_gives_what_a_first_one_would(tmp_path, seed):
    project = Project(tmp_path, seed)
    for rules in ("", "*.log", "*.log\nb/", "a", ""):
        project.scramble(12)
        (project.path / ".gitignore").write_text(rules)
        project.snapshot()
        latest = project.snapshot(is_first=True)
        assert latest == project.call("scan", Scan(LIMITS, None, True, {})).tree
