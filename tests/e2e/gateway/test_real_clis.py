"""The real CLIs work through the broker, and nothing that their tools can read holds the key."""

import pytest

from tests.rig import clis, network
from tests.rig.agents import Bench, every_cli
from tests.rig.gated import set_key
from tests.rig.provider import loop, run

KEY = "dummy-real-key-4f9c"
# The control: a value that the session does have must be found by the very same search.
CANARY = "dummy-canary-81d2"
DUMP = """{
    env; cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline
    find "$HOME" /etc /agent/run /tmp -type f -size -4M -not -path '/etc/ssl/*' -exec cat {} +
} > dump 2>/dev/null; echo dumped"""


@pytest.fixture
def bench(team, provider):
    return Bench(team, provider)


@pytest.fixture
def paid_project(team):
    project = team.add_project("alice", {"dump.sh": DUMP})
    for name in ("anthropic", "openai", "gemini"):
        set_key(team, project, KEY, name)
    return project


@pytest.mark.parametrize("agent", every_cli("claude", "codex", "gemini"))  # one for each provider
def test_a_tool_call_finds_no_key_while_the_provider_gets_it(bench, paid_project, agent):
    with network.host_network():
        clis.command(agent)
    answer = bench.ask(agent, paid_project, run("sh dump.sh"), "--env", f"CANARY={CANARY}")
    assert "dumped" in answer.stdout
    dump = (paid_project.path / "dump").read_bytes()
    assert CANARY.encode() in dump and b"=agentd-" in dump
    assert KEY.encode() not in dump

    calls = bench.provider.requests
    assert calls and all(KEY in str(call.headers) for call in calls)
    assert not any("agentd-" in call.headers.get("authorization", "") for call in calls)
    sums = bench.daemon.json("usage", "--by", "project")
    [used] = (row for row in sums if row["project"] == paid_project.name)
    assert used["calls"] - used["estimated_calls"] >= 2


def test_a_real_agent_in_a_loop_is_stopped_by_its_token_budget(bench, paid_project):
    with network.host_network():
        clis.command("claude")
    options = ("--max-tokens", "600")
    assert bench.ask("claude", paid_project, loop("true"), *options, check=False).returncode
    *_, session = bench.daemon.json("ps", "--all")
    assert session["ended_by"] == "max_tokens"
    assert 5 <= len(bench.provider.requests) <= 7


def test_a_real_agent_that_spends_a_budget_fails_with_its_remedy(bench, paid_project, one_day):
    with network.host_network():
        clis.command("claude")
    bench.daemon.ctl("budget", "set", "-p", paid_project.name, "--daily", "--usd", "0.002")
    for _ in ("in the turn", "before the next"):
        bench.provider.requests.clear()
        failed = bench.ask("claude", paid_project, loop("true"), check=False)
        assert failed.returncode and "($0.002) is spent\nask an administrator" in failed.stderr
    assert not bench.provider.requests
