"""What an undo may not write, whatever its checkpoint holds."""

import pytest

from agentd.history.changes import UndoPolicy
from agentd.history.compare import CompareRequest
from tests.unit.history.test_nothing_is_lost import Project

SUBMODULE = "mkdir -p .git/modules/x/hooks; cd .git/modules/x; touch config hooks/h"
WHOLE = f"{SUBMODULE}; mkdir objects refs; echo 'ref: refs/heads/a' > HEAD"


def undo(tmp_path, before, damage, **policy):
    project = Project(tmp_path, 0)
    project.sh(f"git init -q; {before}")
    then = project.snapshot(is_first=True)
    project.sh(damage)
    end = project.snapshot()
    plan = project.call("plan", CompareRequest(then, end, end, UndoPolicy(**policy)), 2**30, False)
    if plan.before:
        assert project.restore(plan, {}) == 0
    return project.path


@pytest.mark.parametrize("made", [SUBMODULE, WHOLE])
@pytest.mark.parametrize("lifted", [set(), {".git/modules"}])
def test_a_deleted_submodules_settings_come_back_only_if_unguarded(tmp_path, made, lifted):
    top = undo(tmp_path, made, "rm -r .git/modules", unguarded=frozenset(lifted))
    for name in ("config", "hooks/h"):
        assert (top / ".git/modules/x" / name).exists() == bool(lifted)


def test_no_link_in_a_git_folder_comes_back_on_the_way_to_a_guarded_path(tmp_path):
    guarded = frozenset({".git/tool/script"})
    top = undo(tmp_path, "ln -s ../mine .git/tool", "rm .git/tool", guarded_since=guarded)
    assert not (top / ".git/tool").is_symlink()


def test_a_guarded_file_with_the_name_of_a_draft_stays(tmp_path):
    draft = "ci/.agentd-undo-0123456789ab"
    top = undo(tmp_path, "mkdir ci", f"touch {draft}", guarded=frozenset({"ci"}))
    assert (top / draft).exists()


def test_a_submodules_branch_with_the_name_of_a_setting_comes_back(tmp_path):
    made = "mkdir .git/modules; git init -q --bare .git/modules/x; export GIT_DIR=.git/modules/x"
    commit = "$(git -c user.name=a -c user.email=a commit-tree -m a $(git mktree </dev/null))"
    branches = f"git branch config {commit}; git branch topic/hooks config"
    top = undo(tmp_path, f"{made}; {branches}", "rm -r .git/modules/x/refs/heads/*")
    for name in ("config", "topic/hooks"):
        assert (top / ".git/modules/x/refs/heads" / name).is_file()
