"""The real Claude Code does a day's work on twin repositories, in a session and outside one."""

import json
import re
import subprocess
import sys

import pytest

from agentd.protocol.projects import ChangeProject
from agentd.protocol.secrets import Scope
from agentd.protocol.sharing import Route
from tests.rig import clis
from tests.rig.agents import Bench
from tests.rig.daemon import TIMEOUT
from tests.rig.folders import PROMPT
from tests.rig.gated import pinned_hosts, providers_at
from tests.rig.git_hosts import LFS, dated, git_host
from tests.rig.provider import Provider, run

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1200)]

# An npm package of 1,200 modules, whose install sets up husky's hooks.
SOURCE = r"""
git init -qb main; mkdir .husky; git lfs track '*.bin'; yes one | head -c 200000 > model.bin
for number in $(seq 1200); do
    mkdir -p src/$((number / 100))
    echo "module.exports = $number" > src/$((number / 100))/$number.js
done
cat > test.js <<'END'
const files = require("fs").readdirSync("src", {recursive: true}).filter(f => f.endsWith(".js"))
console.log("sum", files.reduce((sum, file) => sum + require(`./src/${file}`), 0))
END
echo '{"name": "shop", "scripts": {"prepare": "husky", "test": "node test.js"},
    "devDependencies": {"husky": "file:husky.tgz"}}' > package.json
echo 'echo "Checked-by: hook" >> $1' > .husky/commit-msg; echo node_modules > .gitignore
"""

# Django's release, less its manual and most translations, and the wheels that its install needs.
DJANGO = "django==5.2.7"
DJANGO_NEEDS = ("setuptools==80.9.0", "asgiref==3.9.2", "sqlparse==0.5.3")
DJANGO_SOURCE = r"""
tar xf {0}/django-*.tar.gz --strip-components=1 --exclude=Django.egg-info --exclude=docs \
    --exclude='contrib/*/locale'
git init -qb main
printf '%s\n' .venv __pycache__ '*.egg-info' > .gitignore
"""

# work/ is the project. A colleague has since changed README.md and one of Claude's commands.
CLONE = r"""
mkdir -p .claude/commands; echo review > .claude/commands/review.md; echo '# Rules' >> AGENTS.md
echo '{"env": {"SHOP": "1"}}' > .claude/settings.json; echo shop >> README.md
git add -Af .claude; git add -A; git commit -qm ours; git branch -M main
git init -q --bare -b main ../origin.git; git config remote.origin.url ../origin.git
git push -q origin main; git clone -q ../origin.git ../work
git -C ../work remote set-url origin ../origin.git
echo again >> .claude/commands/review.md; echo news >> README.md; git commit -qam theirs
git push -q origin main
"""


def days_work(install, test, edit):
    return (
        install,
        test,
        "git switch -c feature && git status",
        f"{edit} && echo note > notes.txt && echo rule >> AGENTS.md && git status --short",
        "git stash -u && git status --short && git stash pop",
        "git add -A && git commit -m work && git log -1 --format=%B",
        "git fetch && git rebase origin/main && git status && cat .claude/commands/review.md",
        test,
        "echo more >> notes.txt && git commit -am more && git show --stat",
        "git push -q -u origin feature && git pull && git status && git branch -vv",
        "git clean -fd && git reset --hard && git status --short",
    )


@pytest.fixture(scope="module")
def provider():
    with Provider() as provider:
        yield provider


@pytest.fixture(scope="module", params=["root", "rootless"])
def host(request, provider):
    grantable = f"[folders]\ngrantable = {json.dumps([str(clis.CACHE)])}\n"
    settings = grantable + providers_at(provider.url) + pinned_hosts()
    with git_host(root=request.param == "root", settings=settings) as host:
        host.configure(system=LFS, user="[pull]\n\trebase = true\n")
        host.daemon.client().secrets.set(Scope.PERSON, host.person, "anthropic", "dummy-key")
        yield host


@pytest.fixture
def bench(host, provider):
    return Bench(host.daemon, provider)


def claude_outside(host, bench, folder, message):
    variables = (
        f"ANTHROPIC_BASE_URL={bench.provider.url} ANTHROPIC_AUTH_TOKEN=dummy-key "
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC=1 DISABLE_AUTOUPDATER=1 "
        "SHELL=/bin/bash TERM=xterm-256color"
    )
    claude = f"{clis.command('claude')} --print --dangerously-skip-permissions"
    return host.sh(folder, f"{variables} timeout {3 * TIMEOUT} {claude} {message}")


def compare(host, bench, source, steps, *options):
    """`source` is a script that makes the colleague's repository."""
    inside, outside = bases = [host.daemon.folder("alice") for _ in range(2)]
    for base in bases:
        host.sh(base, f"{dated(0)}mkdir theirs; cd theirs\n{source}\n{CLONE}")
    assert int(host.sh(inside / "work", "git ls-files | wc -l")) >= 1000
    project = host.daemon.add_project(host.person, path=inside / "work")
    leased = ChangeProject(prompts={"": PROMPT}, instructions=Route.BLOCK)
    host.daemon.client().projects.change(project.name, leased)
    host.daemon.ctl("trust", "--yes", "-p", project.name, person=host.person)
    options = "--write", inside / "origin.git", *options, "--", "--dangerously-skip-permissions"
    session = bench.run("claude", project, *options)
    assert PROMPT in (project.path / "AGENTS.md").read_text()

    for step in steps:
        message = run(f"{dated(0)}({step}) 2>&1; echo status $?")
        ours = bench.reply(session, message).replace(str(inside), "")
        theirs = claude_outside(host, bench, outside / "work", message).replace(str(outside), "")
        print(step, theirs, sep="\n")
        assert ours.split() == theirs.split() and re.search(r"status 0$", theirs), step
    bench.stop(session)

    host.daemon.ctl("trust", "--yes", "-p", project.name, person=host.person)
    state = "git status; git log --all --stat -5; git ls-remote -q; git config -l --local | sort"
    files = "git ls-files -z | xargs -0 cat | md5sum; ls -A . .claude"
    ours, theirs = (host.sh(base / "work", f"{state}; {files}") for base in bases)
    assert ours.splitlines() == theirs.splitlines()


def husky():
    def pack(prefix):
        prefix.mkdir()
        subprocess.run(["npm", "pack", "--silent", "husky@9.1.7"], cwd=prefix, check=True)

    return clis._cached("husky-9.1.7", pack) / "husky-9.1.7.tgz"


def django():
    def download(prefix):
        pip = [sys.executable, "-m", "pip", "download", "-q", "--no-deps", "-d", prefix]
        subprocess.run([*pip, "--no-binary=django", DJANGO, *DJANGO_NEEDS], check=True)

    return clis._cached(DJANGO.replace("==", "-"), download)


def test_claude_takes_django_from_install_to_push_as_it_does_outside(host, bench):
    pip = f".venv/bin/pip install -q --no-index --find-links {django()}"
    steps = days_work(
        install=f"/usr/bin/python3 -m venv .venv && {pip} -e . && .venv/bin/django-admin --version",
        test="set -o pipefail; .venv/bin/python tests/runtests.py --parallel=1 basic 2>&1"
        " | grep -E '^(Found|OK|FAILED)'",
        edit="echo '# A comment' >> django/db/models/base.py",
    )
    compare(host, bench, DJANGO_SOURCE.format(django()), steps, "--read", django())


def test_claude_does_the_same_with_npm_husky_and_git_lfs(host, bench):
    npm = f"PATH={clis.node().parent}:$PATH npm --silent"
    steps = days_work(
        install=f"{npm} install --offline && git config core.hooksPath",
        test=f"{npm} test",
        edit="echo 'module.exports = 0' > src/0/1.js && yes two | head -c 200000 > model.bin",
    )
    source = f"{SOURCE}cp {husky()} husky.tgz"
    compare(host, bench, source, steps, "--read", clis.node().parents[1])
