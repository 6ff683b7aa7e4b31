"""Git never records in silence what was made from a stand-in, or what one kept from view."""

import pytest

from tests.rig.daemon import eventually
from tests.rig.desks import SETTINGS, Desk, host_with_agents
from tests.rig.folders import outside, sh, shared, staying
from tests.rig.modes import MOSTLY_ROOT

FILE = ".claude/settings.json"
COMMITTED = f"git show HEAD:{FILE}"


@pytest.fixture(scope="module", params=MOSTLY_ROOT)
def host(request):
    with host_with_agents(root=request.param == "root") as made:
        yield made


@pytest.fixture
def desk(host):
    return Desk(host)


def session(desk):
    return staying(desk.host.daemon, desk.host.person, desk.project)


def remedy(said, action):
    return next(line for line in said.splitlines() if f"stand-in {action}" in line).split(": ")[-1]


def test_a_formatter_that_trims_a_blank_changes_nothing(desk):
    with session(desk) as run:
        assert run(f"sed -i 's/ *$/\\n/' {FILE}; wc -c < {FILE}") == (0, "3")
        eventually(lambda: run("git status -s") == (0, ""))
        assert run(f"echo >> README.md; git commit -qam a; {COMMITTED}") == (0, SETTINGS.strip())
        assert run(f"wc -c < {FILE}") == (0, "3")  # the formatter passes the next time
    assert desk.held() == []


@pytest.mark.representative
def test_an_edit_of_a_blank_is_refused_and_can_be_restored(desk):
    with session(desk) as run:
        status, said = run(f"sed -i 's/{{/{{\"a\": 1/' {FILE}; git commit -qam a")
        assert status == 128 and f"{FILE} is not staged" in said
        assert run(f"git stand-in show {FILE}") == (0, SETTINGS.strip())
        assert run("git restore . && git status -s") == (0, "")
    assert desk.held() == []


@pytest.mark.parametrize(("action", "result"), [("edit", "A B"), ("keep", "sonnet B")])
def test_a_second_edit_never_drops_the_first_in_silence(desk, action, result):
    desk.trust("--yes")
    second = "sed -i 's/\"}/ B\"}/'"
    with session(desk) as run:
        for edit in ("sed -i s/sonnet/A/", second):
            assert run(f"{edit} {FILE}") == (0, "")
            eventually(lambda: run(f"cat {FILE}") == (0, SETTINGS.strip()))
            assert run("git status -s") == (0, f"M {FILE}")
            status, said = run("git commit -qam edit")
        assert status == 128 and '"A"' in run(COMMITTED)[1]
        for command in ("/usr/bin/git -C .claude -c a.b=c add .", "git stash"):
            assert "is not staged" in run(command)[1]
        finish = remedy(said, action) + (f" {second}" if action == "edit" else "")
        assert run(f"{finish} && git commit -qam B && git status -s") == (0, "")
        assert run(f"cat {FILE}") == (0, SETTINGS.strip())
    assert desk.outside(COMMITTED) == f'{{"model": "{result}"}}'
    desk.trust("--yes")
    assert desk.outside("git status -s") == ""


@pytest.mark.parametrize("accepted", [True, False])
def test_conflicts_behind_a_stand_in_are_not_committed_until_they_are_seen(desk, accepted):
    desk.outside(f"echo '{{\"mine\": 1}}' > {FILE}; git commit -qam mine")
    if accepted:
        desk.trust("--yes")
    assert "git stand-in edit" in desk.inside("git merge hooks", check=False).stderr
    resolve = "sed -i '/^[<=>]\\{7\\}/d;/planted/d'"
    for command in ("git add .claude", "git commit -qam merged"):
        refused = desk.inside(f"{resolve} {FILE}; {command}", check=False)
        assert refused.returncode == 128 and "has conflicts" in refused.stderr
    script = f"""
        cd .claude; git stand-in show settings.json | grep -c '^<<<'
        GIT_EDITOR="{resolve}" git stand-in edit settings.json
        git add .; git commit -qm merged; git status -s; {COMMITTED}
    """
    assert desk.inside(script).stdout == '1\n{"mine": 1}\n'


@pytest.mark.parametrize("pause", [0, 0.01, 0.02, 0.03, 0.3])
def test_a_blank_that_was_renamed_is_not_committed(host, pause):
    """The daemon sees the new name before, while or after git filters it."""
    hook = "mkdir -p .claude/hooks; echo true > .claude/hooks/a"
    desk = Desk(host, f"git init -q; {hook}; git add .; git commit -qm first")
    said = desk.inside(f"cd .claude/hooks; mv a b; sleep {pause}; git add -A", check=False).stderr
    assert ".claude/hooks/b is not staged" in said


def test_an_edit_of_a_stale_file_does_not_revert_a_colleagues_commit(team):
    project = shared(team, {".claude/x": "a\n", ".claude/y": "a\n"}, repository=True)
    sh(team, "bob", project, "cd .claude; echo bob | tee -a x y; git commit -qm bob x")
    unseen = team.sh("alice", project, "echo alice >> .claude/x; git add .claude/x", check=False)
    assert "is not staged" in unseen.stderr
    script = """git stand-in edit .claude/x sed -i '$a alice'
        for n in 1 2; do echo $n >> .claude/y; git commit -qam alice; done"""
    sh(team, "alice", project, script)
    assert outside(project, "git show HEAD:.claude/x HEAD:.claude/y").split() == [
        *("a", "bob", "alice"),
        *("a", "1", "2"),
    ]


def test_bad_use_of_the_command_changes_nothing(desk):
    script = f"""set +e; git stand-in; git stand-in show missing; git stand-in keep {FILE}
        git stand-in edit {FILE} sh -c 'echo a > $0; false'; git status -s"""
    result = desk.inside(script)
    causes = ("usage:", "is not a file", "Nothing was written", "is unchanged")
    assert result.stdout == "" and all(cause in result.stderr for cause in causes)
