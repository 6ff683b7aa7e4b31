"""Removing submodules, worktrees and held changes works, or says how to finish."""

from functools import partial

import pytest

from tests.rig.desks import Desk, host_with_agents
from tests.rig.modes import MOSTLY_ROOT


@pytest.fixture(scope="module", params=MOSTLY_ROOT)
def host(request):
    with host_with_agents(root=request.param == "root") as made:
        yield made


@pytest.fixture
def desk(host):
    return Desk(host)


def test_a_submodule_that_cannot_be_removed_whole_says_how_to_finish(host):
    library = "git init -qb main .git/lib; git -C .git/lib commit -qm lib --allow-empty"
    add = "git -c protocol.file.allow=always submodule -q add $PWD/.git/lib vendor/lib"
    desk = Desk(host, f"git init -q; {library}; {add}; git commit -qm first")
    script = f"git rm -qf vendor/lib; rm -rf .git/modules/vendor/lib || {add}"
    said = desk.inside(script, check=False).stderr
    assert "only partly removed" in said and ".sample" not in said
    desk.outside(said.partition("run outside agentd: ")[2].splitlines()[0])
    assert desk.inside(f"{add}; git -C vendor/lib log --format=%s").stdout == "lib\n"


def test_pruning_an_earlier_sessions_worktree_says_how_to_finish(desk):
    desk.inside("git worktree add -q /tmp/side -b side")
    said = desk.inside("git worktree prune", check=False).stderr
    desk.outside(said.partition("run outside agentd: ")[2].splitlines()[0])
    desk.inside("git branch -qD side")


@pytest.mark.representative
def test_a_worktree_whose_held_changes_are_committed_and_merged_can_be_removed(desk):
    script = "cd .claude/commands; rm gone.md; echo a | tee x.md new.md; git add .; git commit -m a"
    desk.inside(f"{script}; echo b >> x.md", "--worktree", "side")
    desk.outside("git merge -q side")
    command = ("worktree", "remove", "-p", desk.project.name, "side")
    remove = partial(desk.host.daemon.ctl, *command, person=desk.host.person)
    assert "held changes that are not committed" in remove(check=False).stderr
    desk.inside("git commit -qam b", "--worktree", "side")
    assert "not merged" in remove(check=False).stderr
    desk.outside("git merge -q side")
    remove()
    assert desk.outside("git worktree list | wc -l") == "1" and desk.held() == []


@pytest.mark.parametrize("name", ["x.md", "untracked.md"])
def test_a_held_reset_does_not_let_a_worktree_go_with_uncommitted_work(desk, name):
    desk.inside("touch keeps-it", "--worktree", "side")
    path = f".agentd-worktrees/side/.claude/commands/{name}"
    desk.outside(f"echo mine > {path}")
    desk.inside("git reset -q --hard; git clean -qfd", "--worktree", "side")
    assert desk.outside(f"cat {path}") == "mine"


def test_trust_says_what_it_did_and_what_it_did_not(desk):
    desk.inside("git config a.b c; echo a > .claude/new.md")
    command = ("trust", "-p", desk.project.name)
    trust = partial(desk.host.daemon.ctl, *command, person=desk.host.person, check=False)
    assert "what is new or changed, and apply what is held" in trust().stderr
    assert "nothing was changed" in trust("--discard").stderr
    assert "discarded the changes to .claude/new.md" in trust("--discard", "-y", ".claude").stderr
    applied = trust("--yes", ".git/config").stderr
    assert "applied the changes to .git/config" in applied and "nothing there needs" in applied
