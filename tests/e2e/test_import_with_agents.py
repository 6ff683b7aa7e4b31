"""After `home import`, the real CLIs send the model the same of a person's set-up as outside."""

import json
import re
import subprocess

import pytest

from tests.rig import clis
from tests.rig.agents import new_bench
from tests.rig.daemon import LOGINS, TIMEOUT, as_user, give, unique
from tests.rig.provider import run, say

pytestmark = pytest.mark.timeout(600)

GUARD = """#!/bin/sh
. "$(dirname "$0")/rules.sh"
if grep -q "$FORBIDDEN"; then echo MARK-BLOCKED >&2; exit 2; fi
"""
SHARED = {
    "bin/guard.sh": GUARD,
    "bin/rules.sh": "FORBIDDEN=forbidden\n",
    "bin/notes": (clis.STAND_INS / "mcp-server.py").read_text(),
    "notes/style.md": "MARK-IMPORT\n",
}


def described(name):
    return f"---\nname: {name}\ndescription: For a test.\n---\nDo it well.\n"


def claude(home):
    hook = {"matcher": "Bash", "hooks": [{"type": "command", "command": f"{home}/bin/guard.sh"}]}
    return {
        ".claude/CLAUDE.md": "MARK-MEMORY\n@~/notes/style.md\n",
        ".claude/rules/tests.md": "MARK-RULE\n",
        ".claude/skills/mark-skill/SKILL.md": described("mark-skill"),
        ".claude/commands/mark-command.md": described("mark-command"),
        ".claude/agents/critic.md": described("mark-subagent"),
        ".claude/settings.json": json.dumps({"hooks": {"PreToolUse": [hook]}}),
        ".claude.json": json.dumps({"mcpServers": {"notes": {"command": f"{home}/bin/notes"}}}),
    }


def codex(home):
    return {
        ".codex/AGENTS.md": "MARK-MEMORY\n",
        ".agents/skills/mark-skill/SKILL.md": described("mark-skill"),
        ".codex/config.toml": (
            f'model = "MARK-MODEL"\n[mcp_servers.notes]\ncommand = "{home}/bin/notes"\n'
            "required = true\n"
        ),
    }


def gemini(home):
    hook = {"hooks": [{"type": "command", "command": "$HOME/bin/guard.sh"}]}
    settings = {
        "security": {"auth": {"selectedType": "gemini-api-key"}},
        "hooks": {"BeforeTool": [hook]},
        "mcpServers": {"notes": {"command": f"{home}/bin/notes"}},
    }
    return {
        ".gemini/GEMINI.md": "MARK-MEMORY\n@./more.md\n",
        ".gemini/more.md": "MARK-IMPORT\n",
        ".gemini/skills/mark-skill/SKILL.md": described("mark-skill"),
        ".gemini/settings.json": json.dumps(settings),
    }


def opencode(home):
    settings = {
        "instructions": [f"{home}/notes/style.md"],
        "mcp": {"notes": {"type": "local", "command": [f"{home}/bin/notes"]}},
    }
    return {
        ".config/opencode/AGENTS.md": "MARK-MEMORY\n",
        ".config/opencode/skills/mark-skill/SKILL.md": described("mark-skill"),
        ".config/opencode/opencode.jsonc": f"// mine\n{json.dumps(settings)}",
    }


def pi(home):
    return {
        ".pi/agent/AGENTS.md": "MARK-MEMORY\n",
        ".pi/agent/APPEND_SYSTEM.md": "MARK-SYSTEM\n",
        ".pi/agent/skills/mark-skill/SKILL.md": described("mark-skill"),
    }


def outside(agent, url, folder):
    """The arguments and the variables with which a person would run it against the mock."""
    if agent == "claude":
        env = {"ANTHROPIC_BASE_URL": url, "ANTHROPIC_AUTH_TOKEN": "dummy"}
        env["CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC"] = "1"
        return ["--print", "--dangerously-skip-permissions"], env
    if agent == "codex":
        provider = f'{{name="mock", base_url="{url}/v1", wire_api="responses"}}'
        settings = ["model_provider=mock", f"model_providers.mock={provider}"]
        settings += ["sandbox_mode=danger-full-access", "features={plugins=false, apps=false}"]
        return ["exec", "--skip-git-repo-check", *(f"--config={each}" for each in settings)], {}
    if agent == "gemini":
        env = {"GOOGLE_GEMINI_BASE_URL": url, "GEMINI_API_KEY": "dummy"}
        return ["--yolo"], env | {"GEMINI_CLI_TRUST_WORKSPACE": "true"}
    if agent == "opencode":
        settings = {"provider": {"anthropic": {"options": {"baseURL": f"{url}/v1"}}}}
        env = {"OPENCODE_CONFIG_CONTENT": json.dumps(settings), "ANTHROPIC_API_KEY": "dummy"}
        env |= {"OPENCODE_DISABLE_MODELS_FETCH": "1", "npm_config_offline": "true"}
        return ["run", "--auto"], env
    extension = folder / "mock.js"
    extension.write_text(
        f'export default (pi) => pi.registerProvider("anthropic", {{baseUrl: "{url}"}});'
    )
    return ["--print", "--extension", extension], {"ANTHROPIC_API_KEY": "dummy", "PI_OFFLINE": "1"}


@pytest.fixture(scope="module")
def bench():
    with new_bench() as made:
        yield made


@pytest.mark.parametrize(
    ("setup", "expected"),
    [
        (claude, "MEMORY IMPORT RULE SKILL COMMAND SUBAGENT MCP BLOCKED"),
        (codex, "MEMORY SKILL MODEL MCP"),
        pytest.param(gemini, "MEMORY IMPORT SKILL MCP BLOCKED", marks=pytest.mark.slow),
        pytest.param(opencode, "MEMORY IMPORT SKILL MCP", marks=pytest.mark.slow),
        pytest.param(pi, "MEMORY SYSTEM SKILL", marks=pytest.mark.slow),
    ],
)
def test_the_model_gets_the_same_set_up_inside_as_outside(bench, setup, expected):
    agent, daemon, uid = setup.__name__, bench.daemon, LOGINS["alice"]
    daemon.ctl("exec", "-p", (project := daemon.add_project()).name, "true", uid=uid)
    subprocess.run(["find", daemon.home("alice"), "-mindepth", "1", "-delete"], check=True)
    home = daemon.folder()
    for name, text in (SHARED | setup(home)).items():
        (home / name).parent.mkdir(parents=True, exist_ok=True)
        (home / name).write_text(text)
        (home / name).chmod(0o755 if text.startswith("#!") else 0o644)
    arguments, env = outside(agent, bench.provider.url, home)
    env |= {"HOME": str(give(home, uid)), "PATH": clis.search_path(agent)}

    def marks(ask):
        turn = unique("turn") + "."
        ask(f"{turn} {run('touch forbidden') if 'BLOCKED' in expected else say('hello')}")
        found = re.findall(r"(?:MARK-|mark[-_])(\w+)", bench.provider.last_turn_with(turn))
        return {mark.upper() for mark in found}

    def on_the_host(text):
        argv = as_user(uid, [clis.command(agent), *arguments])
        options = {"input": text, "text": True, "capture_output": True, "timeout": 3 * TIMEOUT}
        done = subprocess.run(argv, env=env, cwd=project.path, **options)
        assert done.returncode == 0, done

    sent_outside = marks(on_the_host)
    assert sent_outside == set(expected.split())

    daemon.ctl("home", "import", "--overwrite", ".", uid=uid, env={"HOME": str(home)})
    assert marks(lambda text: bench.ask(agent, project, text)) == sent_outside
    assert not (project.path / "forbidden").exists()
