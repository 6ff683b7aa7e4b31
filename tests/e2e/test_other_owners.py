"""Files in a project that belong to someone other than the folder's owner."""

import os

from tests.rig.daemon import LOGINS, STRANGER
from tests.rig.folders import outside, sh, shared


def foreign(path, uid, gid, mode):
    path.write_text("theirs\n")
    os.chown(path, uid, gid)
    path.chmod(mode)


def test_a_session_commits_after_root_has_written_the_index(team):
    project = shared(team, {"a": "1\n"}, repository=True)
    os.chown(project.path / ".git/index", 0, 0)
    sh(team, "bob", project, "echo 2 > a; git commit -qam second")
    assert outside(project, "git log --format=%s; git status --short") == "second\nfirst\n"


def test_a_session_can_do_with_another_uids_file_what_the_owner_can_and_no_more(team):
    probe = """
        for file in shared readable closed closed-folder/file; do
            for act in "cat $file" "echo more >> $file" "chmod 666 $file" "mv $file $file.moved"; do
                (eval "$act") >/dev/null 2>&1 && echo "$act"
            done
        done; true"""
    results = []
    for run in (
        lambda project: sh(team, "bob", project, probe).stdout,
        lambda p: outside(p, probe),
    ):
        project = shared(team)
        foreign(project.path / "shared", STRANGER, LOGINS["alice"], 0o660)
        foreign(project.path / "readable", 0, 0, 0o644)
        foreign(project.path / "closed", 0, 0, 0o600)
        (project.path / "closed-folder").mkdir(0o700)
        foreign(project.path / "closed-folder/file", 0, 0, 0o666)
        results.append(run(project).splitlines())
        assert (project.path / "shared.moved").stat().st_uid == STRANGER
    assert results[0] == results[1]
    assert "echo more >> shared" in results[0] and "cat closed" not in results[0]
