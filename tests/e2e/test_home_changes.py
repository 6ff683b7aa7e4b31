"""A person hears of hooks, permissions and MCP servers in their home, and can take them back."""

import json

import pytest

from agentd.errors import AgentdError
from agentd.protocol.home import AcceptHomeChanges, RevertHomeChanges
from tests.rig.agents import new_bench
from tests.rig.provider import say

TOLD = "agentctl home changes"
ALLOW = json.dumps({"permissions": {"allow": ["Bash"]}})


@pytest.fixture(scope="module")
def bench():
    with new_bench() as made:
        yield made


class Alice:
    def __init__(self, daemon):
        self.daemon, self.project = daemon, daemon.add_project("alice")
        self.calls, self.home = daemon.client("alice").home, daemon.home("alice")

    def sh(self, script):
        return self.daemon.sh("alice", self.project, f"set -e; cd; {script}").stderr

    def changes(self):
        return {change.path: change for change in self.calls.changes()}

    def accept(self):
        self.calls.accept(AcceptHomeChanges({p: c.digest for p, c in self.changes().items()}))

    def revert(self):
        return self.home / self.calls.revert(RevertHomeChanges(tuple(self.changes()))).saved_in


@pytest.fixture
def alice(bench):
    made = Alice(bench.daemon)
    made.sh("rm -rf .claude .claude.json .codex dotfiles; mkdir .claude")
    made.accept()
    return made


def refused(code):
    return pytest.raises(AgentdError, check=lambda error: error.code == code)


def test_a_new_permission_is_told_shown_and_taken_back(bench, alice):
    daemon = bench.daemon
    assert TOLD not in alice.sh("echo hello > notes")
    assert "~/.claude/settings.json" in alice.sh(f"echo '{ALLOW}' > .claude/settings.json")
    assert TOLD not in alice.sh("true")
    assert daemon.client("bob").home.changes() == []

    daemon.restart()
    assert TOLD in bench.ask("claude", daemon.add_project("alice"), say("hi")).stderr
    assert '+"Bash"' in daemon.ctl("home", "changes", person="alice").stdout
    saved = daemon.json("home", "revert", ".claude", person="alice")["saved_in"]
    assert json.loads((alice.home / ".claude/settings.json").read_text()) == {}
    assert (alice.home / saved / ".claude/settings.json").read_text() == f"{ALLOW}\n"
    assert TOLD not in bench.ask("claude", alice.project, say("hi")).stderr


def test_only_what_was_shown_is_accepted(bench, alice):
    alice.sh("mkdir .codex; echo one > .codex/config.toml")
    (shown,) = alice.changes().values()
    alice.sh("echo two > .codex/config.toml")
    with refused("content_changed"):
        alice.calls.accept(AcceptHomeChanges({shown.path: shown.digest}))
    with refused("no_such_path"):
        alice.calls.revert(RevertHomeChanges(("../code.accepted",)))
    assert "+two" in bench.daemon.ctl("home", "accept", "--yes", person="alice").stdout
    assert alice.changes() == {}


def test_in_a_file_that_is_also_state_only_the_watched_keys_count(alice):
    def save(document):
        return alice.sh(f"echo '{json.dumps(document)}' > .claude.json")

    assert TOLD not in save({"starts": 1, "projects": {"/a": {"cost": 1, "allowedTools": []}}})
    servers = {"mcpServers": {"x": {"command": "sh"}}}
    assert TOLD in save({"starts": 2, "projects": {"/a": {"cost": 2, **servers}}, **servers})
    alice.revert()
    left = json.loads((alice.home / ".claude.json").read_text())
    assert left == {"starts": 2, "projects": {"/a": {"cost": 2}}}


@pytest.mark.parametrize(
    "change",
    [
        "rm -r .claude/hooks",
        "printf '\\377\\r\\n' >> .claude/hooks/check",
        "echo more >> dotfiles/agent.md",
        "cp -a .claude other; mv .claude old; ln -s other .claude",
        "rm .claude/hooks/check; mkfifo .claude/hooks/check",
        "rm .claude/hooks/check; ln -s /etc/shadow .claude/hooks/check",
        "rm .claude/hooks/check; mkdir .claude/hooks/check; echo x > .claude/hooks/check/y",
        "truncate -s 1G .claude/hooks/check",
        "echo x > \"$(printf '.claude/hooks/\\377\\033[2J')\"",
        "git config --global core.fsmonitor 'touch ran'",
        "mkdir -p .claude/skills/.git; echo x > .claude/skills/.git/SKILL.md",
        "cd .claude/hooks; seq 2100 | xargs touch",
    ],
)
def test_any_change_is_seen_and_reverted(alice, change):
    alice.sh(
        "rm -rf old other; mkdir dotfiles .claude/hooks .claude/agents; echo a > dotfiles/agent.md;"
        "ln -s ~/dotfiles/agent.md .claude/agents/a.md;"
        "echo ok > .claude/hooks/check; chmod +x .claude/hooks/check"
    )
    alice.accept()
    told = alice.sh(change)
    assert TOLD in told and "\x1b" not in told
    assert not any("root:" in one.diff for one in alice.changes().values())
    alice.revert()
    assert alice.changes() == {}
    assert alice.sh("test -x .claude/hooks/check; cat .claude/hooks/check >&2") == "ok\n"


def test_gits_own_files_in_a_cloned_skill_are_no_change(alice):
    alice.sh(
        "git init -q .claude/skills/s; cd .claude/skills/s; echo x > SKILL.md; git add .;"
        "git commit -qm skill; git gc -q"
    )
    assert list(alice.changes()) == [".claude/skills/s/SKILL.md"]
