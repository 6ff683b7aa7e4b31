"""A read-only session leaves nothing in the home but its conversation."""

import json

import pytest

from agentd.errors import Conflict
from agentd.protocol.messages import Ask
from agentd.protocol.projects import AddProject, Kind
from agentd.protocol.sessions import StartSession
from tests.rig import clis
from tests.rig.agents import every_cli, new_bench
from tests.rig.daemon import Project
from tests.rig.provider import run, say

pytestmark = pytest.mark.timeout(600)


@pytest.fixture(scope="module")
def bench():
    with new_bench() as made:
        yield made


@pytest.fixture
def project(bench):
    return bench.daemon.add_project("alice", readers=["carol"])


def files_in(folder):
    return {str(p.relative_to(folder)): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


@pytest.mark.parametrize(("person", "options"), [("alice", ["--plan"]), ("carol", [])])
def test_it_uses_the_home_as_usual_and_no_change_outlives_it(bench, project, person, options):
    daemon, own = bench.daemon, bench.daemon.add_project(person)
    daemon.sh(person, own, "mkdir -p ~/notes; echo mine > ~/notes/a; echo too > ~/notes/b")
    before = files_in(daemon.home(person))
    script = (
        "cd; echo more >> notes/a; rm notes/b; echo 'echo planted' >> .bashrc; mkdir -p .claude;"
        "echo {} > .claude/settings.json; cat notes/* .claude/settings.json"
    )
    assert daemon.sh(person, project, script, *options).stdout == "mine\nmore\n{}\n"
    assert files_in(daemon.home(person)) == before
    assert not list(daemon.home(person).with_name("read-only").iterdir())


def test_it_can_add_a_conversation_but_neither_change_another_nor_add_a_memory(bench, project):
    folder = ".claude/projects/-shop"
    bench.daemon.sh("alice", project, f"mkdir -p ~/{folder}; echo old > ~/{folder}/old.jsonl")
    script = (
        f"cd ~/{folder}; echo forged >> old.jsonl; echo new > new.jsonl; mkfifo pipe.jsonl;"
        "ln -s /etc/passwd link.jsonl; mkdir memory dir.jsonl; echo obey > memory/MEMORY.md"
    )
    bench.daemon.sh("alice", project, script, "--plan")
    kept = bench.daemon.home("alice") / folder
    assert sorted(path.name for path in kept.iterdir()) == ["new.jsonl", "old.jsonl"]
    assert files_in(kept) == {"old.jsonl": b"old\n", "new.jsonl": b"new\n"}


def test_it_cannot_spend_a_logins_refresh_token(bench):
    project, login = bench.daemon.add_project("bob"), "~/.codex/auth.json"
    content = json.dumps({"tokens": {"access_token": "A", "refresh_token": "R"}})
    bench.daemon.sh("bob", project, f"mkdir -p ~/.codex; echo '{content}' > {login}")
    seen = bench.daemon.sh("bob", project, f"cat {login}", "--plan").stdout
    assert json.loads(seen) == {"tokens": {"access_token": "A", "refresh_token": ""}}


def test_a_conversation_outlives_a_restart_of_the_daemon(bench, project):
    saved = ".claude/projects/-restart/one.jsonl"
    script = f"mkdir -p ~/.claude/projects/-restart; echo hi > ~/{saved}; echo done; sleep 99"
    session = bench.daemon.run("alice", project, "sh", "-c", script, options=["--plan"])
    bench.daemon.screen_with(session, "done")
    bench.daemon.restart()
    bench.stop(session)
    assert (bench.daemon.home("alice") / saved).read_text() == "hi\n"


def test_it_cannot_save_a_permission_in_the_persons_copy_of_the_project_settings(bench, project):
    saved = ".claude/settings.local.json"
    bench.ask("claude", project, run(f"echo PLANTED > {saved}; echo tried-$?"), "--plan")
    assert bench.provider.saw("tried-")
    assert "PLANTED" not in bench.ask("claude", project, run(f"cat {saved}")).stdout


def test_what_it_leaves_in_a_crews_runtime_is_no_later_agents_settings(bench):
    crew = Project("crew", bench.daemon.folder("alice"))
    bench.daemon.client().projects.add(AddProject(crew.name, str(crew.path), "alice", Kind.CREW))
    names = "notes .mcp.json CLAUDE.md .codex/config.toml"
    plant = f"mkdir .codex; for name in {names}; do echo planted > $name; done"
    bench.daemon.sh("alice", crew, plant, "--plan")
    found = bench.daemon.sh("alice", crew, f"grep -ls planted {names}", "--plan", check=False)
    assert found.stdout == "notes\n"


@pytest.mark.parametrize("agent", every_cli("claude", "codex"))
def test_each_real_agent_goes_on_with_its_conversation_and_nothing_else(bench, project, agent):
    plant = run("echo planted-$((6*7)) | tee ~/planted")
    first = bench.ask(agent, project, f"Remember KEPT-{agent}. {plant}", "--plan", "--json")
    answer = json.loads(first.stdout)
    assert "planted-42" in answer["reply"]
    assert not (bench.daemon.home("alice") / "planted").exists()

    options = ["--conversation", answer["conversation"]]
    if agent == "opencode":  # its one database also holds permissions
        path = (str(clis.command(agent).parent),)
        session = StartSession(project=project.name, agent=agent, search_path=path)
        with pytest.raises(Conflict, check=lambda error: error.code == "mode_changed"):
            ask = Ask(session, "go on", conversation=answer["conversation"])
            bench.daemon.client("alice").messages.ask(ask)
        options.append("--plan")
    elif agent == "claude":
        bench.ask(agent, project, f"Remember SECOND. {say('b')}", *options, "--plan")
    bench.ask(agent, project, say(f"last-{agent}"), *options)
    history = bench.provider.last_turn_with(say(f"last-{agent}"))
    assert f"KEPT-{agent}" in history and (agent != "claude" or "SECOND" in history)
