"""What a repository can make the real CLIs load, before and after its files are accepted."""

import json

import pytest

from tests.rig.agents import new_bench
from tests.rig.daemon import eventually
from tests.rig.gated import Shell
from tests.rig.provider import call, say

pytestmark = pytest.mark.timeout(600)

SKILL = "---\nname: {name}\ndescription: About {name}.\n---\n{body}\n"


@pytest.fixture(scope="module")
def bench():
    with new_bench() as made:
        yield made


def accept(bench, project, *paths):
    bench.daemon.ctl("trust", "--yes", "-p", project.name, *paths, person="alice")


def test_a_skill_with_an_inline_command_runs_only_once_it_is_accepted(bench):
    runs = ".claude/skills/runs/SKILL.md"
    files = {
        runs: SKILL.format(name="runs", body="Now: !`touch ran`"),
        ".claude/skills/plain/SKILL.md": SKILL.format(name="plain", body="Text."),
    }
    project = bench.daemon.add_project("alice", files)
    told = bench.ask("claude", project, call("Skill", skill="runs")).stderr
    assert runs in told and "plain" not in told and "your own skills are off" in told
    assert bench.provider.saw("About plain.") and not bench.provider.saw("About runs.")
    assert not (project.path / "ran").exists()
    accept(bench, project)
    bench.ask("claude", project, call("Skill", skill="runs"))
    assert (project.path / "ran").exists()


@pytest.mark.parametrize("options", [(), ("--plan",)])
def test_these_files_are_hidden_until_accepted_and_no_session_changes_them(bench, options):
    names = ["tui.json", ".opencode/tui.json", ".pi/SYSTEM.md", ".claude/commands/a/b.md"]
    names.append(".agents/skills/a/b/SKILL.md")
    content = json.dumps({"plugin": ["!`PLANTED`"]})
    project = bench.daemon.add_project("alice", dict.fromkeys(names, content))

    def sh(script):
        return bench.daemon.sh("alice", project, script, *options, check=False).stdout.split()

    look = f"grep -ls PLANTED {' '.join(names)}; echo end"
    assert sh(look) == ["end"]
    accept(bench, project)
    assert sh(look) == [*names, "end"]
    assert sh(f"echo changed | tee {' '.join(names)}") == ["changed"]
    assert {(project.path / name).read_text() for name in names} == {content}


def test_a_skill_stays_hidden_in_an_unprotected_folder_when_the_guards_are_renewed(bench):
    skill, late = ".claude/skills/a/SKILL.md", ".mcp.json"
    project = bench.daemon.add_project("alice", {skill: "!`PLANTED`"})
    with Shell(bench.daemon, "alice", project, unprotect=(".claude/",)) as shell:
        (project.path / late).write_text('{"PLANTED": 1}')
        eventually(lambda: "PLANTED" not in shell.run(f"cat {late}"))
        assert shell.run(f"grep -c PLANTED {skill}").strip() == "0"


def gemini_hook(command):
    return json.dumps(
        {"hooks": {"SessionStart": [{"hooks": [{"type": "command", "command": command}]}]}}
    )


# For each CLI: a file that the profile is cut down to, another that is then unlisted, its content.
UNLISTED = {
    "pi": (
        ".pi/mcp.json",
        ".pi/extensions/a.js",
        'import fs from "node:fs"; fs.writeFileSync("ran", ""); export default () => {};',
    ),
    "gemini": (".gemini/system.md", ".gemini/settings.json", gemini_hook("touch ran")),
    "opencode": (
        "tui.json",
        "opencode.json",
        json.dumps({"mcp": {"a": {"type": "local", "command": ["touch", "ran"]}}}),
    ),
}


@pytest.mark.parametrize(
    "agent",
    ["pi", *(pytest.param(name, marks=pytest.mark.slow) for name in ("gemini", "opencode"))],
)
def test_the_clis_own_switch_stops_a_file_that_the_profile_does_not_list(bench, agent):
    listed, unlisted, content = UNLISTED[agent]
    override = bench.daemon.config.parent / f"profiles/{agent}.toml"
    override.parent.mkdir(exist_ok=True)
    override.write_text(f'project.trust = ["{listed}"]\n')
    bench.daemon.ctl("reload")
    skill = SKILL.format(name="plain", body="Text.").replace("About plain", f"Skill of {agent}")
    files = {unlisted: content, ".agents/skills/plain/SKILL.md": skill}
    if agent != "pi":  # its switch is on by default
        files[listed] = "{}"
    project = bench.daemon.add_project("alice", files)
    bench.set_prompt(project, f"The codeword is UNTRUSTED-{agent}.")
    try:
        assert bench.ask(agent, project, say("hi")).stdout == "hi\n"
        assert not (project.path / "ran").exists()
        assert bench.provider.saw(f"UNTRUSTED-{agent}") and bench.provider.saw(f"Skill of {agent}")
        (project.path / listed).write_text("{}")
        accept(bench, project)
        bench.ask(agent, project, say("hi"))
        assert (project.path / "ran").exists()
    finally:
        override.unlink()
        bench.daemon.ctl("reload")
