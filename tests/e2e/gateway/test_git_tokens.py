"""A session's real git works with a code host, and never holds the token. With root and without."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import pytest

from agentd.errors import Forbidden
from agentd.protocol.projects import Role
from agentd.protocol.secrets import GitScope, Scope
from tests.rig import gated, modes, web
from tests.rig.code_host import NAME, TOKEN, CodeHost, basic
from tests.rig.daemon import Daemon, unique
from tests.rig.gated import Shell
from tests.rig.scratch import scratch_as_root

SETTINGS = f"""[sessions]
stop_grace = 30
[network]
packages = false
allow = ["127.0.0.1:*"]
{gated.pinned_hosts()}"""
IDENTITY = "export GIT_{AUTHOR,COMMITTER}_{NAME=A,EMAIL=a@example.org} GIT_TERMINAL_PROMPT=0"
COMMIT = "git commit -q --allow-empty -m"
with_root = pytest.mark.parametrize("daemon", ["root"], indirect=True)


@pytest.fixture(scope="module")
def host():
    with scratch_as_root() as folder, CodeHost(folder) as running:
        yield running


@pytest.fixture(scope="module", params=modes.UIDS)
def daemon(request, host):
    with scratch_as_root() as base:
        trust = {"SSL_CERT_FILE": str(host.certificate)}
        made = modes.started(Daemon(base, SETTINGS, uid=modes.UIDS[request.param], env=trust))
        try:
            yield made
        finally:
            made.close()
        assert "".join(log.read_text() for log in made.state.glob("gateway.log*")) == ""


@dataclass
class Remote:
    """A repository, and a project whose secret `forge` names it."""

    host: CodeHost
    setting: modes.Setting
    name: str
    url: str

    def set_token(self, *options, token=TOKEN):
        daemon, _, project = self.setting
        return daemon.ctl("secret", "set", "forge", "-p", project.name, *options, input=token)

    def shell(self, person=None, **options):
        daemon, owner, project = self.setting
        options.setdefault("allow_hosts", (self.host.authority,))
        shell = Shell(daemon, person or owner, project, **options)
        shell.cloned = shell.run(f"{IDENTITY}; git clone -q {self.url} /tmp/work && cd /tmp/work")
        return shell

    def refs(self):
        return self.host.refs(self.name)

    def audited(self, shell):
        daemon, owner, _ = self.setting
        daemon.ctl("denials")  # which waits for the gateway's reports
        records = daemon.client().audit.records(session=shell.id, action="git.")
        whose = {(r.acting_as, r.details["repository"], r.details["secret"]) for r in records}
        assert whose == {(owner, self.url, "forge")}
        return [(r.action, r.details["refs"], r.details.get("reason")) for r in records]


@pytest.fixture
def remote(daemon, host):
    name = f"team/{unique('shop')}"
    made = Remote(host, modes.alices(daemon), name, host.create(name))
    scope = GitScope((made.url,), ("agent/*", "dev"), ("v*",))
    daemon.client().secrets.set(Scope.PROJECT, made.setting.project.name, "forge", TOKEN, scope)
    host.requests.clear()
    host.replies.clear()
    return made


def test_git_clones_pushes_and_fetches_and_the_token_stays_outside(remote, daemon, host):
    with remote.shell() as shell:
        assert shell.cloned == ""
        assert shell.run("git config remote.origin.url") == remote.url
        traced = shell.run(
            f"{COMMIT} three; git tag -am v1 v1; export GIT_TRACE_REDACT=0\n"
            "GIT_TRACE_CURL=1 git push origin HEAD:dev HEAD:refs/heads/agent/a/größe v1 2>&1"
            " | iconv -c -t ascii"
        )
        head, refs = shell.run("git rev-parse HEAD"), remote.refs()
        assert refs["refs/heads/dev"] == refs["refs/heads/agent/a/größe"] == head
        assert "refs/tags/v1" in refs and "Recv header" in traced
        fetch = "git update-ref -d refs/remotes/origin/dev; git fetch -q; git rev-parse origin/dev"
        assert shell.run(fetch) == head
        assert shell.run("git push -q origin :dev :v1 :agent/a/größe") == ""
        assert list(remote.refs()) == ["refs/heads/main"]
        seen = traced + shell.run("env; git config --list; grep -rsIh '' /agent /etc/agentd ~ .git")
    seen += daemon.ctl("secret", "list", "--json").stdout + daemon.ctl("audit", "--json").stdout
    assert TOKEN not in seen and basic(TOKEN).split()[1] not in seen
    assert {request.headers["authorization"] for request in host.requests} == {basic(TOKEN)}


def test_a_push_with_one_ref_that_is_not_allowed_changes_nothing_and_says_why(remote):
    before = remote.refs()
    with remote.shell() as shell:
        said = shell.run(f"{COMMIT} three; git push origin main main:dev; echo status $?")
        rule = "the secret forge allows pushes only to the branches agent/* dev and the tags v*"
        assert f"[remote rejected] main -> main (agentd: {rule})" in said
        assert "main -> dev (agentd: not sent, because another" in said and "status 1" in said
        for refspec in (":main", "main:refs/tags/dev", "main:refs/notes/dev", "main:devel"):
            assert rule in shell.run(f"git push origin {refspec}")
        assert "push options are not passed on" in shell.run("git push -o merge origin main:dev")
    assert remote.refs() == before


@with_root
def test_large_and_compressed_requests_pass_and_a_large_refusal_is_read(remote, host):
    with remote.shell() as shell:
        shell.run(f"head -c 12M /dev/urandom > big; git add big; {COMMIT} big")
        assert "(agentd: the secret forge allows" in shell.run("git push origin main")
        assert shell.run("git push -q origin main:dev") == ""
        assert host.requests[-1].headers["transfer-encoding"] == "chunked"
        assert len(host.requests[-1].body) > 12 * 2**20
        shell.run(f"for n in $(seq 40); do {COMMIT} $n; git branch agent/$n; done")
        assert shell.run("git push -q origin 'refs/heads/agent/*'") == ""
        for version in (0, 2):
            host.requests.clear()
            clone = f"git -c protocol.version={version} clone -qb dev {remote.url} /tmp/{version}"
            assert shell.run(f"{clone} && cmp big /tmp/{version}/big") == ""
            assert host.requests[-1].headers["content-encoding"] == "gzip"
        shallow = f"git clone -q --depth 1 {remote.url} /tmp/s; cd /tmp/s; {COMMIT} shallow"
        assert shell.run(f"{shallow}; git push -q origin main:agent/shallow") == ""
        assert host.requests[-1].body[4:].startswith(b"shallow ")


@with_root
def test_each_push_is_audited_once_even_across_restarts(remote, daemon):
    with remote.shell() as shell:
        shell.run("git push origin main:dev; git push origin main:agent/a main:other")
        daemon.restart()
        daemon.ctl("denials")  # which waits for the gateway's reports
        gated.kill_gateway(daemon)
        shell.run("git push origin :dev")
        assert remote.audited(shell) == [
            ("git.pushed", ["refs/heads/dev"], None),
            ("git.refused", ["refs/heads/agent/a", "refs/heads/other"], "push_not_allowed"),
            ("git.pushed", ["refs/heads/dev"], None),
        ]


def test_a_read_only_session_fetches_and_cannot_push(remote, host):
    with remote.shell(plan=True) as shell:
        assert shell.cloned == ""
        said = shell.run("git push origin main:dev")
        assert remote.audited(shell) == [("git.refused", [], "read_only")]
    assert "remote: agentd: this session is read-only, so it cannot push" in said
    assert not any("receive-pack" in request.target for request in host.requests)


@with_root
def test_a_reader_uses_only_their_own_token_and_nobody_is_given_one(remote, daemon, host):
    project, secrets = remote.setting.project, daemon.client().secrets
    daemon.client().projects.share(project.name, "carol", Role.READER)
    daemon.ctl("allow", "-p", project.name, host.authority)
    with remote.shell("carol") as shell:
        assert "unable to access" in shell.cloned and host.requests == []
    secrets.set(Scope.PERSON, "carol", "own", TOKEN, GitScope((remote.url,), ("*",)))
    with remote.shell("carol") as shell:
        assert shell.cloned == "" and "read-only" in shell.run("git push origin main:dev")
    secrets.remove(Scope.PERSON, "carol", "own")
    for request in ({"secrets": ("forge",)}, {"secret_files": ("forge",)}):
        with pytest.raises(Forbidden) as refusal:
            gated.sh(daemon, "alice", project, "true", **request)
        assert refusal.value.code == "brokered_key"


@with_root
def test_an_editor_who_loses_the_role_loses_the_token_before_the_session_ends(remote, daemon, host):
    project = remote.setting.project.name
    daemon.client().projects.share(project, "bob", Role.EDITOR)
    daemon.ctl("allow", "-p", project, host.authority)
    with ThreadPoolExecutor() as pool, remote.shell("bob") as shell:
        assert shell.run("trap '' TERM HUP; git push -q origin main:dev") == ""
        demotion = pool.submit(daemon.client().projects.share, project, "bob", Role.READER)
        assert shell.run("while git fetch 2>/dev/null; do :; done; echo alive") == "alive"
        assert "unable to access" in shell.run("git push origin :dev")
    demotion.result()
    assert "refs/heads/dev" in remote.refs()


@with_root
def test_a_token_does_not_widen_the_allowlist(remote, host):
    with remote.shell(allow_hosts=()) as shell:
        assert f"agentctl allow {shell.id} {host.authority}" in shell.cloned
    assert host.requests == []


@with_root
def test_another_repository_is_reached_as_before_with_no_token(remote, host):
    named, sibling = host.create("public/lib"), host.create("public/lib-docs")
    remote.set_token("--repo", named)
    with remote.shell() as shell:
        shell.run(f"echo '{host.certificate.read_text()}' > /tmp/ca; export GIT_SSL_CAINFO=/tmp/ca")
        assert "refs/heads/main" in shell.run(f"git ls-remote {sibling}")
        assert "could not read Username" in shell.run(f"git ls-remote {remote.url}")
        own = f"git -c http.{host.url.replace('https', 'http')}.extraHeader='X-Own: 1'"
        assert "refs/heads/main" in shell.run(f"{own} ls-remote {sibling}")
        assert host.requests[-1].headers["x-own"] == "1"
        assert host.requests and not any("authorization" in r.headers for r in host.requests)
        assert "no push, as it has no --branch" in shell.run(
            f"git clone -q {named} /tmp/lib; git -C /tmp/lib push origin main:dev"
        )


@with_root
def test_a_redirect_is_followed_only_to_a_repository_that_is_named(remote, host):
    def moved(to):
        location = f"Location: {to}/info/refs?service=git-upload-pack\r\n"
        return web.reply(b"", "301 Moved", location)

    host.replies[f"/{remote.name}/"] = moved(remote.url)  # as GitLab adds .git
    with remote.shell() as shell:
        short = remote.url.removesuffix(".git")
        assert "refs/heads/main" in shell.run(f"git ls-remote {short}")
        for elsewhere in (f"{host.url}/other", f"https://example.org:{host.port}/{remote.name}"):
            host.replies[f"/{remote.name}/"] = moved(elsewhere)
            host.requests.clear()
            said = shell.run(f"git ls-remote {short}")
            assert f"remote: agentd: the code host redirects to '{elsewhere}/" in said
            assert len(host.requests) == 1


def test_a_running_session_follows_the_secret_through_changes_and_restarts(remote, daemon, host):
    project = remote.setting.project
    with remote.shell() as shell:
        remote.set_token(token="dummy-expired")
        said = shell.run("git fetch")
        assert "answered 401 ('Who are you?')" in said and "the secret forge is valid" in said
        remote.set_token(
            "--repo", f"{host.url}/team/*", "--branch", "main", token=f"\ufeff{TOKEN}\r\n"
        )
        assert f"{host.url}/team/*: push main" in remote.set_token().stdout
        daemon.restart()
        gated.kill_gateway(daemon)
        assert shell.run(f"{COMMIT} three; git push -q") == ""
        assert remote.refs()["refs/heads/main"] == shell.run("git rev-parse HEAD")
        daemon.ctl("secret", "remove", "forge", "-p", project.name)
        host.requests.clear()
        shell.run(f"echo '{host.certificate.read_text()}' > /tmp/ca; export GIT_SSL_CAINFO=/tmp/ca")
        assert "could not read Username" in shell.run("git fetch")
        assert host.requests and not any("authorization" in r.headers for r in host.requests)
    assert TOKEN not in daemon.log.read_text()


@with_root
@pytest.mark.parametrize(
    ("options", "status", "cause"),
    [
        (["--branch", "main"], 2, "need --repo"),
        (["--repo", f"https://me:hunter2@{NAME}/team/shop"], 1, "no user name or password"),
        (["--repo", f"https://{NAME}/a", "--branch", "refs/heads/main"], 1, "without refs/"),
    ],
)
def test_a_bad_scope_is_refused_and_not_recorded(daemon, options, status, cause):
    arguments = ("secret", "set", "forge", *options)
    said = daemon.refused(*arguments, input=TOKEN, person="bob", status=status)
    assert cause in said and "hunter2" not in said + daemon.ctl("audit", "--json").stdout
