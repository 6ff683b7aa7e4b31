"""The host's git settings in a session, with Git LFS and with other builds of git."""

import os
from base64 import b64encode

import pytest

from agentd.protocol.home_import import GIT_CONFIG, HomeImport, ImportFile
from agentd.protocol.projects import ChangeProject
from agentd.protocol.sharing import Route
from tests.rig import clis
from tests.rig.folders import PROMPT, end, hold, sh
from tests.rig.git_hosts import LFS, git_host
from tests.rig.modes import MOSTLY_ROOT

TOKEN = "dummy-token"
FIRST_COMMIT = "git init -qb main; git add -A; git commit -qm first --allow-empty"
WITH_LFS = f"""
    git init -qb main; git lfs track '*.bin'; yes one | head -c 200000 > a.bin; {FIRST_COMMIT}
    git switch -qc other; yes two | head -c 200000 > a.bin; git commit -qam two; git switch -q main
"""
POINTER = "version https://git-lfs.github.com/spec/v1"


@pytest.fixture(scope="module", params=MOSTLY_ROOT)
def any_host(request):
    grantable = f'[folders]\ngrantable = ["{clis.CACHE}"]\n'
    with git_host(root=request.param == "root", settings=grantable) as made:
        yield made


@pytest.fixture
def host(any_host):
    yield any_host
    any_host.sh(any_host.home, "rm -rf .gitconfig .config/git")
    any_host.configure()
    any_host.use_git(None)


with_root = pytest.mark.parametrize("any_host", ["root"], indirect=True)


def inside(host, project, script, **options):
    return sh(host.daemon, host.person, project, f"set -e\n{script}", **options)


@pytest.mark.parametrize("scope", ["system", "user"])
@pytest.mark.representative
def test_git_lfs_works_wherever_the_host_has_it_installed(host, scope):
    host.configure(**{scope: LFS})
    project = host.project(WITH_LFS)
    script = "git switch -q other; yes new | head -c 200000 > b.bin; git add .; git commit -qm new"
    inside(host, project, script)
    assert host.sh(project.path, "git show HEAD:b.bin").startswith(POINTER)
    assert host.sh(project.path, "git status --short; uniq a.bin") == "two"

    in_worktree = inside(host, project, "git status --short; uniq a.bin", worktree="main")
    assert in_worktree.stdout == "one\n"
    assert sorted(os.listdir(project.path)) == [".git", ".gitattributes", "a.bin", "b.bin"]


def test_a_worktree_whose_lfs_files_are_not_fetched_is_refused_with_the_remedy(host):
    host.configure(user=LFS)
    project = host.project(f"{WITH_LFS} rm -r .git/lfs/objects")
    start = "run", "-d", "-p", project.name, "--worktree", "other"
    assert "git lfs fetch" in host.daemon.refused(*start, person=host.person)
    assert host.sh(project.path, "git worktree list | wc -l") == "1"


def test_a_hidden_file_in_git_lfs_is_not_committed_as_a_blank(host):
    host.configure(user=LFS)
    project = host.project(WITH_LFS)
    script = "echo new > b.bin; git add -A; git commit -qam new; git show --format= --name-only"
    assert inside(host, project, script, hide=("a.bin",)).stdout == "b.bin\n"
    assert host.sh(project.path, "git show HEAD:b.bin").startswith(POINTER)


@with_root
def test_a_hidden_file_that_may_have_the_repositorys_own_filter_gets_a_remedy_that_works(host):
    secret = "echo secret > key; echo 'key filter=crypt' > .gitattributes"
    project = host.project(
        f"git init -q; git config filter.crypt.clean rev; {secret}; {FIRST_COMMIT}"
    )
    script = "git update-index --skip-worktree key; touch new; git add -A; git status --short"
    result = inside(host, project, script, hide=("key",))
    assert "git update-index --skip-worktree FILE" in result.stderr
    assert result.stdout == "A  new\n"


def test_a_read_only_session_tells_changed_lfs_files_from_pointers_and_empty_ones(host):
    host.configure(system=LFS)
    more = """cp a.bin same.bin; cp a.bin pointer.bin; touch empty.bin; git add .; git commit -qm x
        git show HEAD:a.bin > pointer.bin; git add .; echo more >> a.bin; touch *.bin"""
    project = host.project(WITH_LFS + more)
    script = "git status --short; git diff"
    seen = inside(host, project, script, plan=True).stdout.strip()
    assert seen == host.sh(project.path, script) and seen.startswith("M a.bin\ndiff")


@pytest.mark.representative
def test_a_session_has_the_hosts_aliases_ignore_file_and_attributes(host):
    odd = r"""[alias]
        odd = "!printf '%s\\n' \"a \\\\ b # c\" # the end"
        both = "!echo user"
        [core]
        excludesFile = ~/ignored
        """
    system = '[alias]\nboth = "!echo system"\nsystem = "!echo system"\n[rerere]\nenabled\n'
    host.configure(system=system, user=odd)
    host.put("ignored", "\ufeff*.swp\r\n*.tmp")
    host.sh(host.home, r"printf '\ncaf\351\n' >> ignored")
    host.put(".config/git/attributes", "*.dat -diff\n")
    project = host.project(f"{FIRST_COMMIT}; touch a.swp b.tmp c.dat")
    host.daemon.client().projects.change(
        project.name, ChangeProject(prompts={"": PROMPT}, instructions=Route.BLOCK)
    )
    script = """git odd; git both; git system; git config --type=bool rerere.enabled
        git status --short; git check-attr diff c.dat
        cd $(mktemp -d); git init -q; touch a.swp; git status --short; rm -r $PWD"""
    expected = host.sh(project.path, script).splitlines()
    assert expected[:3] == [r"a \ b # c", "user", "system"] and len(expected) == 6
    assert inside(host, project, script).stdout.splitlines() == expected
    holder = hold(host.daemon, host.person, project)
    assert inside(host, project, f"test -e AGENTS.md; {script}").stdout.splitlines() == expected
    end(host.daemon, holder)


@pytest.mark.representative
def test_no_token_in_the_hosts_settings_reaches_a_session(host):
    secrets = f"""[url "https://me:{TOKEN}@example.org/"]\ninsteadOf = https://example.org/
        [http]\nextraHeader = Authorization: Bearer {TOKEN}\nproxy = http://me:{TOKEN}@example.org
        [credential]\nhelper = "!echo password={TOKEN}"\n[lfs]\nurl = https://{TOKEN}@example.org
        [github]\ntoken = {TOKEN}\n[sendemail]\nsmtpPass = {TOKEN}\n[pull]\nrebase = true\n"""
    host.configure(system=secrets, user=secrets)
    project = host.project(FIRST_COMMIT)
    assert host.sh(project.path, "git config --list").count(TOKEN) == 14
    seen = inside(host, project, "git config --list; find /agent/git -type f | xargs cat; env")
    assert "pull.rebase=true" in seen.stdout and TOKEN not in seen.stdout
    policy = host.daemon.ctl("policy", "-p", project.name, person=host.person).stdout
    assert "url.*.insteadof" in policy and TOKEN not in policy


@pytest.mark.representative
def test_a_change_on_the_host_reaches_the_next_session(host):
    project = host.project(FIRST_COMMIT)
    host.configure(user=f'[includeIf "gitdir:{project.path}/"]\npath = .config/git/work\n')
    elsewhere = host.project(FIRST_COMMIT)
    ask = "git config diff.context || true"
    for value in ("", "", "1", "2"):
        if value:
            host.put(".config/git/work", f"[diff]\ncontext = {value}\n")
        assert inside(host, project, ask).stdout.strip() == value
    assert inside(host, elsewhere, ask).stdout == ""
    assert inside(host, project, f"git config --global diff.context 3; {ask}").stdout == "3\n"
    inside(host, project, "git config --global --unset diff.context")


@with_root
def test_a_users_settings_are_read_with_that_users_rights(host):
    roots = host.daemon.base / "roots"
    roots.write_text(f"[alias]\n{TOKEN} = status\n")
    project = host.project(FIRST_COMMIT)
    for setting in ("[include]\npath", "[core]\nexcludesFile", "[core]\nattributesFile"):
        for mode, is_seen in ((0o644, True), (0o600, False)):
            roots.chmod(mode)
            host.configure(user=f"{setting} = {roots}\n")
            seen = inside(host, project, "find /agent/git -type f | xargs cat").stdout
            assert (TOKEN in seen) == is_seen


@with_root
def test_a_colleague_gets_the_systems_settings_and_not_the_owners(host):
    host.configure(system="[alias]\nours = status\n", user="[alias]\nmine = status\n")
    project = host.project(FIRST_COMMIT)
    host.daemon.ctl("project", "share", project.name, "bob", "--role", "editor")
    seen = sh(host.daemon, "bob", project, "git config --list").stdout
    assert "alias.ours" in seen and "alias.mine" not in seen


@with_root
@pytest.mark.parametrize("spoil", ["echo '[' >> .gitconfig", "rm .gitconfig; mkfifo .gitconfig"])
def test_settings_that_git_cannot_read_are_reported_and_the_systems_still_apply(host, spoil):
    host.configure(system="[alias]\nours = status\n")
    project = host.project(FIRST_COMMIT)
    host.sh(host.home, spoil)
    assert "git config --list" in inside(host, project, "git ours").stderr


@with_root
def test_signing_and_global_hooks_are_not_dropped_in_silence(host):
    project = host.project(FIRST_COMMIT)
    host.configure(user="[commit]\ngpgSign = yes\n[core]\nhooksPath = ~/hooks\n")
    session = hold(host.daemon, host.person, project)
    end(host.daemon, session)
    assert any("commit.gpgSign" in text and "core.hooksPath" in text for text in session.notices)

    imported = ImportFile(GIT_CONFIG, "git", b64encode(b"[core]\n\thookspath = ~/hooks\n").decode())
    home = host.daemon.client(host.person).home
    home.bring_in(HomeImport((imported,)))
    end(host.daemon, session := hold(host.daemon, host.person, project))
    home.bring_in(HomeImport(parts=("git",)))
    assert not any("core.hooksPath" in text for text in session.notices)


@pytest.mark.parametrize("wrapper", ["", "env -i HOME=$HOME PATH=$PATH", "env HOME=/tmp"])
def test_a_git_built_for_another_prefix_commits_nothing_of_ours(host, wrapper):
    host.use_git(clis.from_conda("git"))
    host.configure(user=LFS)
    files = """mkdir .claude; echo '{"hooks": {}}' > .claude/settings.json; echo mine > AGENTS.md"""
    project = host.project(f"{files}\n{WITH_LFS}")
    host.daemon.client().projects.change(
        project.name, ChangeProject(prompts={"": PROMPT}, instructions=Route.BLOCK)
    )
    holder = hold(host.daemon, host.person, project)
    git = f"{wrapper} {clis.from_conda('git')} -c user.name=A -c user.email=a@example.org"
    script = f"""grep -q CODEWORD AGENTS.md; if grep -q hooks .claude/settings.json; then exit 1; fi
        echo more >> AGENTS.md; echo 2 > a.bin; {git} add -A; {git} commit -qam second
        {git} config http.sslCAInfo"""
    assert inside(host, project, script).stdout.startswith(str(clis.CACHE))
    end(host.daemon, holder)
    changed = host.sh(project.path, "git show --format= --name-only; git show @:AGENTS.md @:a.bin")
    assert changed.startswith(f"AGENTS.md\na.bin\nmine\nmore\n{POINTER}")


@pytest.mark.parametrize("has_extension", [False, True])
def test_a_worktree_is_made_where_git_is_set_to_use_relative_paths(host, has_extension):
    path = host.use_git(clis.from_conda("git"))
    script = f"{FIRST_COMMIT}; git config worktree.useRelativePaths true"
    if has_extension:  # Debian's git refuses such a repository
        script += "; git worktree add -q mine; git worktree remove mine"
    project = host.project(script, path=path)
    config = (project.path / ".git/config").read_text()
    assert ("relativeworktrees" in config.lower()) == has_extension
    assert inside(host, project, "git branch --show-current", worktree="w").stdout == "w\n"
    assert os.listdir(project.path) == [".git"]
    assert (project.path / ".git/config").read_text() == config
