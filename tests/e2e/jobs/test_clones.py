"""Jobs clone and push through the gateway, with root and without, and leave no clone behind."""

import os
import random
import threading
import time
from dataclasses import dataclass

import pytest

from agentd.errors import AgentdError
from agentd.protocol.jobs import Artifact, SubmitJobs
from agentd.protocol.secrets import GitScope, Scope
from agentd.protocol.usage import Grouping
from tests.rig import gated, modes
from tests.rig.code_host import TOKEN, CodeHost
from tests.rig.daemon import Daemon, unique
from tests.rig.jobs import Desk, command
from tests.rig.provider import Provider
from tests.rig.repositories import commit_all, git
from tests.rig.scratch import scratch_as_root

SETTINGS = f"""[jobs]
parallel = 2
backoff = 0.05
[network]
packages = false
ceiling = ["git.example.org:*"]
allow = ["127.0.0.1:*"]
{gated.pinned_hosts()}"""
FILES = {"a": "one\n", ".mcp.json": "{}\n", ".claude/commands/c.md": "c\n"}


@pytest.fixture(scope="module")
def host():
    with scratch_as_root() as folder, CodeHost(folder) as running:
        yield running


@pytest.fixture(scope="module", params=modes.MOSTLY_ROOT)
def daemon(request, host):
    with scratch_as_root() as base:
        trust = {"SSL_CERT_FILE": str(host.certificate)}
        made = modes.started(Daemon(base, SETTINGS, uid=modes.UIDS[request.param], env=trust))
        try:
            yield made
        finally:
            made.close()


@dataclass
class Remote:
    """A repository on the code host, and a project of alice's that has it as origin."""

    setting: modes.Setting
    desk: Desk
    url: str
    bare: object

    def run(self, spec, url=None):
        [job] = self.desk.jobs.wait(self.desk.submit(spec, repos=(url or self.url,)))
        return job

    def assert_no_clone(self):
        daemon = self.setting.daemon
        assert list(daemon.state.glob("homes/*/clones/*")) == []
        for job in self.desk.jobs.all():
            with pytest.raises(AgentdError, match="no project"):
                daemon.client().projects.get(f"shop-job-{job.id}-1")


@pytest.fixture
def remote(daemon, host):
    setting, name = modes.alices(daemon), f"{unique('team')}/shop"
    url, top, bare = host.create(name), setting.project.path, host.folder / f"{name}.git"
    for file, text in FILES.items():
        (top / file).parent.mkdir(parents=True, exist_ok=True)
        (top / file).write_text(text)
    git(commit_all(top), "remote", "add", "origin", url)
    git(top, "bundle", "create", "--quiet", ".git/all", "main")
    git(bare, "fetch", "--quiet", top / ".git/all", "+main:main", "main:agent/old")
    scope = GitScope((url,), ("agent/*",))
    daemon.client().secrets.set(Scope.PERSON, setting.person, "forge", TOKEN, scope)
    return Remote(setting, Desk(daemon, setting.person), url, bare)


@pytest.mark.representative
def test_a_job_in_a_clone_pushes_its_work_and_its_patch_fits_a_project(remote):
    script = "git status --short; git branch --show-current; echo two >>a; touch new"
    script += "; git switch -qc mine; git commit -qam mine"
    spec = command(script, check="touch litter", push="agent/{job}", options={"network": "none"})

    job = remote.run(spec, f"{remote.url}#agent/old")

    assert (job.fault, job.project, remote.desk.text(job.id)) == (None, None, "agent/old\n")
    assert git(remote.bare, "diff", "--name-only", job.base, f"agent/{job.id}") == "a\nnew\n"
    [result] = remote.desk.jobs.get(job.id).results
    assert (result.pushed, job.files_changed) == (
        git(remote.bare, "rev-parse", f"agent/{job.id}")[:-1],
        2,
    )
    remote.assert_no_clone()
    with pytest.raises(AgentdError, match="worked in a clone"):
        remote.desk.jobs.apply(job.id)
    remote.desk.jobs.apply(job.id, remote.setting.project.name)
    assert git(remote.setting.project.path, "status", "--porcelain") == " M a\n?? new\n"


def test_a_push_is_never_forced_and_a_refused_one_keeps_the_patch(remote, host):
    options = {"allow_hosts": (host.authority,)}
    first, second, forbidden, idle = (
        remote.desk.run(
            command(script, push=to, retries=1, options=options), remote.setting.project
        )
        for script, to in (
            ("touch first", "agent/x"),
            ("touch second", "agent/x"),
            ("touch third", "main"),
            ("true", "agent/idle"),
        )
    )

    assert (first.state, idle.state) == ("succeeded", "succeeded"), first.fault
    assert git(remote.bare, "diff", "--name-only", "main", "agent/x") == "first\n"
    assert git(remote.bare, "branch", "--list", "agent/idle") == ""
    assert {(job.fault.code, job.attempts) for job in (second, forbidden)} == {("push_failed", 1)}
    assert "non-fast-forward" in second.fault.cause and "agent/{job}" in second.fault.remedy
    assert "allows pushes only to the branches agent/*" in forbidden.fault.cause
    assert "third" in remote.desk.text(forbidden.id, Artifact.PATCH)


def test_a_clone_that_is_refused_is_not_retried(remote, host):
    daemon, person, _ = remote.setting
    url = host.create(unique("private"))
    daemon.client().secrets.set(Scope.PERSON, person, "old", "an-expired-token", GitScope((url,)))
    private = remote.run(command("true", retries=1), url)
    branchless = remote.run(command("true", retries=1), f"{remote.url}#none")

    assert {(job.fault.code, job.attempts) for job in (private, branchless)} == {
        ("clone_failed", 1)
    }
    assert "none not found" in branchless.fault.cause
    remote.assert_no_clone()


@pytest.mark.parametrize(
    ("script", "shows_it"),
    [
        ("git init -q inner; echo work >inner/file", "cat inner/file"),
        ("echo work >a; git stash", "git show stash:a"),
        ("git switch -c b; echo work >a; git commit -am b; git switch -", "git show b:a"),
    ],
)
def test_a_clone_with_work_that_no_patch_has_goes_to_the_home(remote, script, shows_it):
    job = remote.run(command(script))

    kept = f"shop-job-{job.id}-1"
    assert f"/{kept}, in your sessions" in remote.desk.jobs.get(job.id).results[0].notices[-1]
    assert remote.setting.sh(f"cd ~/{kept}/shop; {shows_it}").stdout == "work\n"
    remote.assert_no_clone()


def test_a_public_repository_needs_no_token_and_its_cost_is_put_down_to_its_url(remote, host):
    daemon, person, _ = remote.setting
    secrets, url = daemon.client().secrets, host.create(f"public/{unique('shop')}")
    secrets.set(Scope.PERSON, person, "ca", host.certificate.read_text())
    secrets.set(Scope.PERSON, person, "anthropic", "dummy-key")
    options = {"secret_files": ("ca",), "env": {"GIT_SSL_CAINFO": "/agent/secrets/ca"}}
    body = '{"model": "claude-sonnet-4-5", "messages": [{"role": "user", "content": "Hi"}]}'
    key = '-H "x-api-key: $ANTHROPIC_API_KEY"'
    call = f"""curl -sSf "$ANTHROPIC_BASE_URL/v1/messages" {key} --json '{body}'"""

    with (
        Provider() as provider,
        gated.reloaded(daemon, daemon.config.read_text() + gated.providers_at(provider.url)),
    ):
        jobs = [remote.run(command(call, options=options), each) for each in (url, f"{url}#main")]

    assert [job.fault for job in jobs] == [None, None]
    rows = {row.project: row for row in daemon.client().usage.sums([Grouping.PROJECT])}
    assert rows[url.removesuffix(".git")].cost == pytest.approx(2 * jobs[0].cost)
    assert not any("-job-" in project for project in rows)


def test_what_is_no_url_or_no_branch_is_refused_at_once(remote):
    urls = ["/srv/shop", "file:///srv/shop", "git@git.example.org:a/b", "ext::sh", "--bare", ""]
    urls += [f"https://me:{TOKEN}@git.example.org/a", f"{remote.url}#", f"{remote.url}#-b"]
    wrong = [(command("true"), url, "bad_repo") for url in urls]
    wrong += [(command("true", push=name), remote.url, "bad_job") for name in ("", "a:b", "a b")]
    wrong += [(command("true", push="b", options={"plan": True}), remote.url, "bad_job")]
    for spec, url, code in wrong:
        with pytest.raises(AgentdError) as refused:
            remote.desk.jobs.submit(SubmitJobs(spec, repos=(url,)))
        assert refused.value.code == code and TOKEN not in str(refused.value)


def test_a_clone_that_a_restart_has_cut_off_is_repeated(remote, daemon, host):
    asked, restarted = threading.Event(), threading.Event()

    def hang_up(request):
        del host._reply_to
        asked.set(), restarted.wait()
        return b""

    host._reply_to = hang_up
    ids = remote.desk.submit(command("cat a"), repos=(remote.url,))
    assert asked.wait(60)
    daemon.restart(), restarted.set()

    [job] = remote.desk.jobs.wait(ids)
    assert (job.fault, job.attempts, remote.desk.text(job.id)) == (None, 1, "one\n")


@pytest.mark.slow
def test_kills_at_any_moment_leave_no_clone(remote, daemon):
    kills, chance = int(os.environ.get("KILLS", "10")), random.Random(19)
    spec = command("echo $AGENTD_JOB >>a")
    ids = remote.desk.submit(spec, repos=(remote.url,) * (2 * kills))

    for _ in range(kills):
        time.sleep(chance.uniform(0.2, 1.5))
        daemon.restart()

    jobs = remote.desk.jobs.wait(ids)
    assert {(job.fault, job.attempts, job.files_changed) for job in jobs} == {(None, 1, 1)}
    assert all(remote.desk.text(each, "patch").endswith(f" one\n+{each}\n") for each in ids)
    remote.assert_no_clone()
