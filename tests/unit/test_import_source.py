"""What an import takes from a home that holds secrets in odd places, loops and huge trees."""

import json
import os
from base64 import b64decode

import pytest

from agentd.ctl.importing import agents, git, source, ssh
from agentd.errors import TooLarge
from agentd.protocol.home_import import AgentSetup

SETTINGS = {".claude/settings.json": ("*",), ".claude.json": ("mcpServers",)}
FILES = (".claude/CLAUDE.md", ".claude/skills/")
SETUP = AgentSetup("a", FILES, SETTINGS, ("hooks",), ("hooks", "permissions"), {}, {}, *[None] * 3)
TOKEN = "ghp_" + "SECRETa1" * 5
KEY = f"-----BEGIN OPENSSH PRIVATE KEY-----\n{'SECRETkey0' * 7}\nSECRET==\n"


def collect(home, files, links=None, *, tokens=False):
    """Returns what is brought, by path, and what the person is told."""
    for name, content in (files | (links or {})).items():
        (path := home / name).parent.mkdir(parents=True, exist_ok=True)
        if name in files:
            path.write_text(content if isinstance(content, str) else json.dumps(content))
        else:
            path.symlink_to(home / content)
    found = source.Source(str(home), "/home/agent", {}, (), (), tokens, (), (*SETTINGS,))
    git.collect(found, ["alias.*"], is_live=False)
    ssh.collect(found)
    agents.collect(found, SETUP)
    brought = {path: b64decode(file.content).decode() for path, file in found.files.items()}
    return brought, "\n".join(f"{each.what}: {each.why}" for each in found.left_out)


@pytest.mark.parametrize(
    "path",
    [
        *(".aws/credentials", ".aws/sso/cache/1.json", ".config/gh/hosts.yml", ".kube/config"),
        *(".git-credentials", ".pgpass", ".secrets/slack.txt", "openai_api_key.txt"),
        *(".claude/mcp-oauth-tokens.json", ".ssh/id_ed25519"),
    ],
)
def test_a_store_of_secrets_comes_by_no_link_hook_or_import(tmp_path, path):
    files = {
        path: "SECRET",
        ".claude/CLAUDE.md": f"@~/{path} @../{path}",
        ".claude/settings.json": {"hooks": {"Stop": [{"command": f"cat ~/{path}"}]}},
    }
    brought, told = collect(tmp_path, files, {".claude/skills/a/data": path})
    assert "SECRET" not in str(brought) and "~/.claude/skills/a/data: it" in told


def test_what_a_script_loads_from_its_folder_comes_unless_it_may_be_secret(tmp_path):
    script = 'require("./lib"); require("./own"); read(__dirname, "my rules", ".env", "data")'
    files = {
        ".claude/settings.json": {"hooks": {"Stop": [{"command": "sh ~/hk/g.js"}]}},
        "hk/g.js": script,
        "hk/own.json": {"password": "SECRET"},
        "hk/.env": "SECRET",
        **dict.fromkeys(("hk/lib/index.js", "hk/my rules", "hk/other"), "a"),
    }
    brought, told = collect(tmp_path, files)
    assert {*brought} == {".claude/settings.json", "hk/g.js", "hk/lib/index.js", "hk/my rules"}
    assert "~/hk/own.json: ~/hk/g.js may fail" in told and "~/hk/.env: it may hold" in told


def test_a_link_does_not_bring_settings_with_their_key(tmp_path):
    files = {".claude.json": {"primaryApiKey": "SECRET"}}
    brought, told = collect(tmp_path, files, {".claude/skills/a": ".claude.json"}, tokens=True)
    assert not brought and "link to the settings" in told


@pytest.mark.parametrize("asked", [False, True])
def test_a_token_in_a_script_a_rule_or_an_alias_comes_only_when_asked(tmp_path, asked):
    manual = f"ghp_{'x' * 36} AKIAIOSFODNN7EXAMPLE task-Runs-In-2-Steps-And-Then-Stops"
    files = {
        ".claude/skills/a/run.sh": f"export GH={TOKEN}",
        ".claude/skills/a/SKILL.md": manual,
        ".claude/skills/a/block-secrets": "a guard",
        ".claude/settings.json": {
            "permissions": {"allow": ["Bash(psql pg://me:SECRET@db)", "Read"]},
            "hooks": {"Stop": [{"command": f"GH={TOKEN} gh"}]},
        },
        ".gitconfig": "[alias]\na = push http://example.org/ https://SECRET@example.org/\nb = log",
    }
    brought, _ = collect(tmp_path, files, tokens=asked)
    assert str(brought).count("SECRET") == (12 if asked else 0)
    assert brought[".claude/skills/a/SKILL.md"] == manual
    assert ".claude/skills/a/block-secrets" in brought
    assert "Read" in brought[".claude/settings.json"] and "log" in brought[".gitimported"]


def test_includes_that_loop_are_read_once_and_a_key_among_them_not_at_all(tmp_path):
    files = {
        ".gitconfig": "[alias]\na = log\n[include]\n" + "path = .gitconfig\n" * 5,
        ".ssh/config": "Include *\nUser me\n",
        ".ssh/more": "Include * *\nPort 2\n",
        ".ssh/id": KEY,
    }
    brought, told = collect(tmp_path, files)
    assert brought[".gitimported"].count("log") == brought[".ssh/config"].count("Port 2") == 1
    assert "SECRET" not in f"{brought}{told}"


def test_a_file_that_ssh_includes_for_two_hosts_applies_to_both(tmp_path):
    files = {".ssh/config": "Host a\nInclude c\nHost b\nInclude c\n", ".ssh/c": "Port 2"}
    assert collect(tmp_path, files)[0][".ssh/config"].count("Port 2") == 2


def test_links_that_multiply_folders_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(source, "MAX_FILES", 100)
    links = {f"{n}/{name}": str(n + 1) for n in range(30) for name in "ab"}
    with pytest.raises(TooLarge):
        collect(tmp_path, {}, links | {".claude/skills": "0"})


def test_odd_files_are_named_and_the_rest_comes(tmp_path):
    (skills := tmp_path / ".claude/skills").joinpath(*"d" * 70).mkdir(parents=True)
    os.mkfifo(skills / "fifo")
    (skills / os.fsdecode(b"\xff")).touch()
    files = {".claude/CLAUDE.md": "a", ".claude/settings.json": '{"a":' * 700 + "1" + "}" * 700}
    brought, told = collect(tmp_path, files, {".claude/skills/loop": ".claude/skills/loop"})
    assert [*brought] == [".claude/CLAUDE.md"]
    for cause in ("folders deep", "not a regular", "UTF-8", "symbolic links", "cannot be parsed"):
        assert cause in told
