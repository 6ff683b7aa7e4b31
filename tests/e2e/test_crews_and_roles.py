import glob
import os

import pytest

from agentd.errors import AgentdError
from agentd.protocol.terminal import Attach
from agentd.sessions import audience
from tests.rig.daemon import Project, unique
from tests.rig.folders import counts, hold, outside, sh, shared, snapshot, staying


@pytest.fixture
def crew(team, scratch):
    crew = Project(unique("crew"), team.folder("alice", {"data": "1\n", ".claude/a.md": ""}))
    options = []
    for mode in ("builder", "run"):
        (scratch / mode).write_text(f"PROMPT-{mode}")
        skills = team.folder("alice", {f"{mode}-skill/SKILL.md": mode})
        options += ["--prompt-file", f"{mode}={scratch / mode}", "--skills", f"{mode}={skills}"]
    team.ctl("project", "add", crew.name, crew.path, "--kind", "crew", *options, person="alice")
    projects = team.client("alice").projects
    projects.share(crew.name, "bob", "editor")
    projects.share(crew.name, "carol", "reader")
    return crew


def test_each_mode_has_its_own_prompt_and_skills_and_nothing_lands_in_the_folder(team, crew):
    before = snapshot(crew.path)
    look = "pwd; head -1 AGENTS.md; cat .agents/skills/*/SKILL.md project/data"
    for person, options, mode in (
        ("bob", (), "builder"),
        ("bob", ("--plan",), "run"),
        ("carol", (), "run"),
    ):
        with staying(team, person, crew, *options) as run:
            assert run(look) == (0, f"/agent/crew\nPROMPT-{mode}\n{mode}1")
            assert run("echo x >> AGENTS.md")[0] and snapshot(crew.path) == before
    assert team.client("carol").projects.get(crew.name).prompts == {"run": "PROMPT-run"}
    hold(team, "alice", crew)
    assert snapshot(crew.path) == before and counts(team, crew) == {}


def test_the_crews_own_instructions_follow_each_modes_prompt(team, crew):
    outside(crew, r"printf '\357\273\277# Own\r\nBe brief.' > rules.md; ln -s rules.md AGENTS.md")
    for person, mode in (("alice", "builder"), ("carol", "run")):
        told = sh(team, person, crew, "cat AGENTS.md").stdout
        assert told.startswith(f"PROMPT-{mode}") and told.endswith("\n\n# Own\nBe brief.\n")


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        ("echo SECRET > .env.md; ln -s .env.md AGENTS.md", "links to something other"),
        ("ln -s /etc/passwd AGENTS.md", "links to something other"),
        ("mkdir private; echo SECRET > private/a.md; ln -s private/a.md AGENTS.md", "is hidden"),
        (r"printf '\377\376S\0' > AGENTS.md", "not UTF-8"),
        ("yes SECRET | head -c 100000 > AGENTS.md", "left out"),
        ("mkfifo AGENTS.md", "left out"),
    ],
)
def test_instructions_that_cannot_be_given_are_left_out_with_the_cause(team, crew, script, cause):
    outside(crew, script)
    result = sh(team, "carol", crew, "cat AGENTS.md", hide=("private/",))
    assert cause in result.stderr and result.stdout.endswith("is read-only.\n")


def test_builder_writes_and_run_cannot_by_any_path(team, crew):
    elsewhere = team.folder("alice", {"secret": "SECRET"})
    outside(crew, f"ln -s {elsewhere} away")
    sh(team, "bob", crew, "echo 2 > project/data && echo held > project/.claude/a.md")
    assert "held" not in (crew.path / ".claude/a.md").read_text()
    before = snapshot(crew.path)
    for person, options in (("carol", ()), ("alice", ("--plan",))):
        with staying(team, person, crew, *options) as run:
            assert run("cat project/data") == (0, "2")
            for attempt in (
                "echo 3 > project/data",
                f"echo 3 > {crew.path}/data",
                "ln -s project/data link; echo 3 > link",
                "ln project/data hard",
                "mv project other",
                "exec 3< project/data; echo 3 > /proc/self/fd/3",
                "cat project/away/secret",
            ):
                assert run(attempt)[0], attempt
    for options in (
        ("--write", crew.path),
        ("--unprotect", "data"),
        ("--write", crew.path / "data"),
    ):
        assert team.sh("carol", crew, "true", *options, check=False).returncode == 125
    assert team.sh("alice", crew, "true", "--write", crew.path, check=False).returncode == 125
    assert snapshot(crew.path) == before


def test_a_crews_home_and_runtime_are_kept_for_that_person_and_mode_alone(team, crew, project):
    sh(team, "bob", crew, "touch ~/note note")
    sh(team, "bob", crew, "test -e ~/note -a -e note")
    absent = "test -d ~ -a ! -e ~/note -a ! -e note"
    sh(team, "bob", crew, absent, plan=True)
    sh(team, "alice", crew, absent)
    sh(team, "bob", project, absent)


def test_removing_a_crew_says_where_its_homes_stay(team, crew):
    sh(team, "bob", crew, "touch ~/note")
    homes = team.ctl("project", "remove", crew.name, person="alice").stderr.split()[-1]
    assert len(glob.glob(f"{homes}/note")) == 1


@pytest.mark.parametrize(
    ("content", "option", "cause"),
    [
        (b"ok", "--prompt-file=run={}", "only a Crew has modes"),
        (b"caf\xe9", "--prompt-file={}", "not UTF-8"),
        (b"a\0b", "--prompt-file={}", "NUL"),
        (b"a" * 100_001, "--prompt-file={}", "longer than"),
        (b"", "--prompt-file={}.missing", "cannot read"),
        (b"", "--skills={}", "not a folder"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_settings_are_refused_before_anything_is_registered(
    team, scratch, content, option, cause
):
    (scratch / "file").write_bytes(content)
    name, bad = unique("app"), option.format(scratch / "file")
    assert cause in team.refused("project", "add", name, team.folder(), "--owner", "alice", bad)
    assert name not in [project.name for project in team.client().projects.all()]


def statuses(team, person, session):
    """Of every terminal route."""
    calls = team.client(person).terminal
    found = set()
    for call in (
        lambda: calls.screen(session.id),
        lambda: calls.logs(session.id),
        lambda: os.close(calls.attach(session.id, Attach("xterm", 80, 24, False))[1]),
        lambda: calls.press(session.id, "Enter"),
    ):
        try:
            call()
            found.add(200)
        except AgentdError as error:
            found.add(error.status)
    return found


def test_readers_get_no_terminal_and_writers_keep_theirs_with_plan(team, project):
    readers, editors = hold(team, "carol", project), hold(team, "bob", project, plan=True)
    assert statuses(team, "carol", readers) == {403}
    assert statuses(team, "carol", editors) == {404}
    assert statuses(team, "bob", editors) == {200}
    assert statuses(team, "alice", hold(team, "alice", project)) == {200}
    team.ctl("send", readers.id, "hello", person="carol")


def test_the_notice_is_not_in_the_history_that_is_stored(team, project):
    message = audience.with_notice(audience.Audience.READER, "hello")
    session = team.run("carol", project, "echo", message)
    team.client().sessions.wait(session)
    assert "read-only" in message and team.client().terminal.logs(session) == "hello\n"


@pytest.mark.parametrize("change", [("unshare",), ("share", "--role", "reader")])
def test_unsharing_or_demoting_ends_live_access_and_its_leases(team, change):
    project = shared(team, prompts={"": "a prompt"})
    session = hold(team, "bob", project)
    team.ctl("project", change[0], project.name, "bob", *change[1:], person="alice")
    assert team.client().sessions.get(session.id).ended_by == "access_revoked"
    assert snapshot(project.path) == {}
