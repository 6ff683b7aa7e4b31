"""Git gives the same exit statuses, output, commits and files in a session as outside.

Each test makes twin repositories, and runs one seeded random sequence of commands in both. They
have agents' folders, a leased block in AGENTS.md, a submodule and files in Git LFS.
"""

import random
import shlex
from contextlib import contextmanager
from dataclasses import dataclass

import pytest

from agentd.protocol.projects import ChangeProject
from agentd.protocol.sharing import Route
from tests.rig import clis
from tests.rig.daemon import Project
from tests.rig.folders import PROMPT, end, hold, staying
from tests.rig.git_hosts import LFS, GitHost, dated, git_host
from tests.rig.modes import MOSTLY_ROOT

USER_SETTINGS = """[alias]
\tlast = log -1 --format=%s
[init]
\tdefaultBranch = main
[pull]
\trebase = true
[protocol "file"]
\tallow = always
"""

# work/ is the project. Its remote is two commits ahead, and the second changes an agent's file.
REPOSITORIES = r"""
mkdir remotes; git init -q --bare remotes/origin.git; git init -q --bare remotes/library.git
git init -q library; cd library; echo 1 > code; git add .; git commit -qm library
git push -q ../remotes/library.git main; cd ..
git init -q theirs; cd theirs; git remote add origin ../remotes/origin.git
mkdir -p .claude/commands src docs
echo '{"model": "sonnet"}' > .claude/settings.json; echo review > .claude/commands/review.md
echo '# Rules' > AGENTS.md; echo '*.log' > .gitignore; seq 20 > README.md
for name in src/a src/b src/c docs/d; do echo $name > $name; done
git lfs track '*.bin'; yes first | head -c 200000 > model.bin
git submodule -q add ../library.git library; git submodule -q add ../library.git vendor
git add .; git commit -qm first; git push -qu origin main
git switch -qc topic; echo topic >> src/b; echo '# On the topic' >> AGENTS.md
yes topic | head -c 200000 > model.bin; git commit -qam topic; git push -q origin topic
git switch -qc agents main; echo plan > .claude/commands/plan.md; git add .; git commit -qm plan
git push -q origin agents; git switch -q main
git clone -q ../remotes/origin.git ../work
(cd ../work; git remote set-url origin ../remotes/origin.git; git submodule -q update --init library
 git branch -q topic origin/topic)
echo theirs > docs/theirs; git add .; git commit -qm theirs; git push -q origin main main:plain
echo again >> .claude/commands/review.md; sed -i 1s/^/new/ README.md; git commit -qam again
git push -q origin main; cd ..; rm -rf theirs library
"""
AS_WORKTREE = """
mv work clone; git -C clone switch -q --detach; git -C clone worktree add -q ../work main
git -C work submodule -q update --init library
"""

# In these, $N is the step's number and $FILE one of FILES.
FILES = ("src/a", "src/b", "README.md", "AGENTS.md", "docs/d")
EDITS = (
    "echo line $N >> $FILE",
    "echo line $N >> $FILE && git add $FILE",
    "echo $N > src/new$N",
    "echo $N > out$N.log; echo $N > notes$N.swp",
    "yes $N | head -c 200000 > model.bin",
    "yes $N | head -c 200000 > data$N.bin && git add data$N.bin",
    "chmod +x src/a",
    # The same size, and mostly the same second: only the inode tells git that they changed.
    "mv src/a swap && mv src/c src/a && mv swap src/c",
)
READING = (
    "git status",
    "git status --short --branch --untracked-files=all",
    "git diff",
    "git diff --stat HEAD",
    "git diff --cached",
    "git log --all --graph --stat",
    "git last",
    "git show HEAD:AGENTS.md HEAD:model.bin",
    "git blame -s $FILE",
    "git grep -n line HEAD",
    "git ls-files --modified --others --exclude-standard",
    "git branch -avv",
    "git stash list",
    "git describe --always --dirty",
    "git submodule status",
    "git lfs ls-files",
    "git fsck --no-dangling",
    "git ls-remote origin",
)
WRITING = (
    "git add -A",
    "git add -u",
    "git commit -m $N",
    "git commit -am $N",
    "git add -A && git commit -m $N",
    "git commit --amend -m amended$N",
    "git restore $FILE",
    "git restore --staged .",
    "git checkout HEAD -- model.bin",
    "git reset",
    "git reset --soft HEAD && git reset --keep",
    "git mv docs/d docs/e && git mv docs/e docs/d",
    "git rm --cached $FILE && git add $FILE",
    "git switch -c branch$N",
    "git switch topic",
    "git switch main",
    "git tag -m $N tag$N",
    "git fetch",
    "git push origin HEAD:refs/heads/pushed$N",
    "git gc",
    "cd library && echo $N >> code && git commit -am $N",
)
# These write .git/config, a hook or a file in an agent's folder, or remove untracked folders.
GUARDED = (
    "git stash",
    "git stash && git stash pop",
    "git stash -u && git stash pop",
    "git stash pop || git reset --hard",
    "git clean -fd",
    "git clean -fdx",
    "git reset --hard",
    "git restore .",
    "git fetch && git merge --ff-only origin/main",
    "git merge --no-edit topic || git merge --abort",
    "git commit -am $N; git merge --no-edit origin/agents || git merge --abort",
    "git commit -am $N; git fetch && git rebase origin/main || git rebase --abort",
    "git commit -am $N; git cherry-pick origin/topic || git cherry-pick --abort",
    "git commit -am $N; git revert --no-edit HEAD || git revert --abort",
    "git commit -am $N; git pull || git rebase --abort",
    "git switch agents",
    "git switch -c up$N && git push -u origin HEAD && git pull",
    "git branch old$N origin/topic && git branch -m old$N new$N",
    "git remote add other$N ../remotes/origin.git && git fetch other$N",
    "git config test.step $N && git config test.step",
    "git submodule update --init",
    "git worktree add wt$N.log -b tree$N && git worktree remove --force wt$N.log",
    "printf '#!/bin/sh\\necho hook $N >> $1\\n' > hook && chmod +x hook"
    " && mv hook $(git rev-parse --git-path hooks/commit-msg) && git commit --allow-empty -m $N",
)

# It must not refresh the index, which would mend what a command had left wrong there. Settings
# whose removal is held are left out: agents go on finding the accepted ones.
STATE = r"""
git for-each-ref --format='%(refname) %(objectname) %(upstream)'; git rev-parse HEAD
git ls-files --stage; git --no-optional-locks status --porcelain --branch
removed=$(git ls-files .claude/settings.json | grep -q . || echo settings.json)
find . -name .git -prune -o -type f ! -name AGENTS.md ! -name "$removed" -size +0 -print |
    sort | xargs md5sum
cat AGENTS.md 2>/dev/null | grep -v -e CODEWORD -e agentd -e '^$'
"""


def sequence(commands, seed):
    """Each command once, with its number and a file."""
    chance = random.Random(seed)
    shuffled = chance.sample(commands, len(commands))
    return [(command, number, chance.choice(FILES)) for number, command in enumerate(shuffled, 1)]


@dataclass(frozen=True)
class Twins:
    host: GitHost
    inside: Project
    outside: Project
    path: str
    """PATH on the host."""

    def on_the_host(self, script):
        return self.host.run(self.inside.path, script, self.path)

    def trust(self):
        self.host.daemon.ctl("trust", "--yes", "-p", self.inside.name, person=self.host.person)

    def step(self, run, command, number=0, file="", *, same_output=True):
        """Run a command on both sides, and return the exit status that they agree on."""
        script = dated(number) + command.replace("$N", str(number)).replace("$FILE", file)
        status, ours = run(f"sh -c {shlex.quote(script)}")
        expected, theirs = self.host.run(self.outside.path, script, self.path)
        about = f"step {number}: {command}\ninside:\n{ours}\noutside:\n{theirs}"
        assert status == expected, about
        if same_output:
            ours = ours.replace(str(self.inside.path.parent), "")
            theirs = theirs.replace(str(self.outside.path.parent), "")
            assert ours.splitlines() == theirs.splitlines(), f"step {number}: {command}"
        return status

    def follow(self, run, steps):
        """Returns how many of the commands succeeded."""
        succeeded = 0
        for command, number, file in steps:
            print(number, command, file)
            # What the other commands print is for people, and has times and progress in it.
            status = self.step(run, command, number, file, same_output=command in READING)
            succeeded += status == 0
            if command not in READING:
                self.step(run, STATE, number)
        return succeeded

    @contextmanager
    def session(self, *options):
        """A shell in the project, while another session holds the block and an agent's folders."""
        daemon, person = self.host.daemon, self.host.person
        holder = hold(daemon, person, self.inside)
        remotes = self.inside.path.with_name("remotes")
        try:
            with staying(daemon, person, self.inside, "--write", remotes, *options) as run:
                assert run("grep -c CODEWORD AGENTS.md && test -d .codex") == (0, "1")
                yield run
        finally:
            end(daemon, holder)


@pytest.fixture(scope="module", params=MOSTLY_ROOT)
def host(request):
    grantable = f'[folders]\ngrantable = ["{clis.CACHE}"]\n'
    with git_host(root=request.param == "root", settings=grantable) as made:
        made.configure(system=LFS, user=USER_SETTINGS)
        made.put(".config/git/ignore", "*.swp\n")
        install = "mkdir -p ~/.local/bin; touch ~/.local/bin/claude ~/.local/bin/codex"
        made.daemon.sh(made.person, made.project("true"), install)
        yield made


def make_twins(host, variant="plain"):
    daemon = host.daemon
    path = host.use_git(clis.from_conda("git") if variant == "conda's git" else None)
    folders = daemon.folder("alice"), daemon.folder("alice")
    for folder in folders:
        script = REPOSITORIES + (AS_WORKTREE if variant == "worktree" else "")
        host.sh(folder, dated(0) + script, path=path)
    inside = daemon.add_project(host.person, path=folders[0] / "work")
    leased = ChangeProject(prompts={"": PROMPT}, instructions=Route.BLOCK)
    daemon.client().projects.change(inside.name, leased)
    twins = Twins(host, inside, Project("", folders[1] / "work"), path)
    twins.trust()
    return twins


def slow(variant, seeds):
    return [pytest.param(variant, seed, marks=pytest.mark.slow) for seed in seeds]


@pytest.mark.parametrize(
    ("variant", "seed"),
    [
        ("plain", 1),
        *slow("plain", range(2, 8)),
        *slow("conda's git", range(8, 11)),
        *slow("worktree", range(11, 14)),
    ],
)
def test_git_does_the_same_in_a_session_as_outside(host, variant, seed):
    twins = make_twins(host, variant)
    commands = (*EDITS, *EDITS, *READING, *WRITING, *GUARDED)
    if variant == "worktree":  # these write the other checkouts' state, which is read-only there
        commands = [one for one in commands if not one.startswith(("git gc", "git worktree"))]
    steps = sequence(commands, f"{seed} {host.daemon.uid}")
    succeeded = 0
    for half in (steps[: len(steps) // 2], steps[len(steps) // 2 :]):
        with twins.session() as run:
            succeeded += twins.follow(run, half)
    assert succeeded > 0.6 * len(steps)

    twins.trust()
    # A guarded folder stays when it has been emptied, as a session may have a mount on it.
    twins.step(twins.on_the_host, f"{STATE}cat AGENTS.md; rmdir .claude 2>/dev/null; ls -A")


def test_git_reads_the_same_in_a_read_only_session(host):
    twins = make_twins(host)
    twins.follow(twins.on_the_host, sequence((*EDITS, "git stash", "git commit -am $N"), seed=1))
    twins.step(twins.on_the_host, "; ".join(EDITS), 99, "AGENTS.md")
    with twins.session("--plan") as run:
        assert run("touch new")[0] == 1
        assert twins.follow(run, sequence(READING, seed=1)) == len(READING)
