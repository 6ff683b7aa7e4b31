"""Providers that the settings add, beside the built-in ones."""

import pytest

from agentd.errors import AgentdError
from agentd.protocol.defaults import Defaults
from agentd.protocol.secrets import Scope
from agentd.protocol.sessions import StartSession
from tests.rig import clis, network
from tests.rig.agents import Bench
from tests.rig.gated import Shell, reloaded, set_key, sh
from tests.rig.provider import say
from tests.rig.scripted import session_for


def chat(url="$OPENAI_BASE_URL"):
    token = '-H "Authorization: Bearer $OPENAI_API_KEY"'
    return f"""curl -sS {token} -d '{{"messages": []}}' {url}/chat/completions"""


def chat_with(name):
    return chat(f"http://127.0.0.1:31280/{name}/v1")


def code_of(call, *arguments, **options):
    with pytest.raises(AgentdError) as refusal:
        call(*arguments, **options)
    return refusal.value.code


def test_a_session_calls_each_provider_with_that_ones_key_url_and_header(team, project, provider):
    team.ctl("secret", "set", "azure", "-p", project.name, input="dummy-azure\r\n", person="alice")
    for name in ("openai", "openrouter"):
        set_key(team, project, f"dummy-{name}", name)
    script = "; ".join([chat(), *map(chat_with, ("openai", "openrouter", "vllm")), "env"])

    printed = team.sh("bob", project, script, "--provider", "azure").stdout

    assert "OPENAI_API_KEY=agentd-" in printed and "dummy" not in printed
    seen = [
        (r.path, r.headers.get("api-key"), r.headers.get("authorization"))
        for r in provider.requests
    ]
    assert seen == [
        ("/azure/openai/v1/chat/completions?api-version=preview", "dummy-azure", None),
        ("/openai/v1/chat/completions", None, "Bearer dummy-openai"),
        ("/api/v1/chat/completions", None, "Bearer dummy-openrouter"),
        ("/vllm/v1/chat/completions", None, None),
    ]


def test_unasked_a_session_gets_the_first_provider_that_it_has_a_key_for(team, project):
    def pointed_at(**options):
        plan = team.client("bob").sessions.policy(StartSession(project.name, **options))
        return plan.environment.get("OPENAI_BASE_URL", "//").split("/")[-2]

    assert (pointed_at(), pointed_at(provider="vllm")) == ("", "vllm")
    for name in ("azure", "openrouter", "openai"):
        set_key(team, project, name=name)
        assert pointed_at() == name
    team.ctl("project", "defaults", project.name, "--provider", "azure", person="alice")
    assert (pointed_at(), pointed_at(provider="openai")) == ("azure", "openai")
    terms = team.client("carol").sessions.policy(StartSession(project.name)).terms
    assert terms["providers"].startswith("azure for the openai API; also openai, openrouter, vllm")


def test_a_saved_provider_that_cannot_serve_stops_no_start(team, project):
    def plan(saved):
        team.client("alice").projects.set_defaults(project.name, Defaults(provider=saved))
        return team.client("bob").sessions.policy(session_for(team, project))

    set_key(team, project)
    other_api, no_key = plan("azure"), plan("bedrock")
    for each in (other_api, no_key):
        assert each.environment["ANTHROPIC_BASE_URL"].endswith("/anthropic")
    assert not any("--provider" in notice for notice in other_api.notices)
    assert any("has no key for bedrock" in notice for notice in no_key.notices)
    assert code_of(plan, "nobody") == "no_such_provider"


@pytest.mark.parametrize(
    ("options", "code"),
    [
        ({"provider": "nobody"}, "no_such_provider"),
        ({"provider": "vllm"}, "wrong_provider"),
        ({"provider": "bedrock"}, "no_key"),
        ({"provider": "anthropic", "network": "none"}, "no_broker"),
    ],
)
def test_a_named_provider_is_never_replaced_by_another(team, project, options, code):
    set_key(team, project)
    request = session_for(team, project, **options)
    assert code_of(team.client("bob").sessions.policy, request) == code


def test_providers_come_and_go_with_a_reload_and_no_key_becomes_readable(team, project, provider):
    def given(name):
        return sh(team, "bob", project, "echo $IT", secrets=(f"IT={name}",)).stdout

    before = team.config.read_text()
    added = f'{before}\n[providers.extra]\napi = "openai"\nurl = "{provider.url}/extra"\n'
    set_key(team, project, "dummy-plain", "extra")
    with Shell(team, "bob", project, provider="vllm") as shell:
        with reloaded(team, added):
            assert "extra" in [each["name"] for each in team.json("provider", "list", person="bob")]
            assert given("extra") == "dummy-plain\n"
            assert "has no key" in shell.run(chat_with("extra"))
            assert code_of(sh, team, "bob", project, "true", provider="extra") == "no_key"

            set_key(team, project, "dummy-key", "extra")
            assert "assistant" in shell.run(chat_with("extra"))
        assert "has no key" in shell.run(chat_with("extra"))
    assert [call.headers["authorization"] for call in provider.requests] == ["Bearer dummy-key"]
    assert code_of(given, "extra") == "brokered_key"
    assert team.client().secrets.set(Scope.PROJECT, project.name, "extra", "renewed").brokered


@pytest.mark.parametrize(
    ("agent", "name", "path", "header"),
    [
        ("codex", "azure", "/azure/openai/v1/responses?api-version=preview", "api-key"),
        ("claude", "bedrock", "/bedrock/anthropic/v1/messages?beta=true", "x-api-key"),
    ],
)
def test_a_real_cli_works_with_a_provider_of_the_settings(
    team, project, provider, agent, name, path, header
):
    with network.host_network():
        clis.command(agent)
    set_key(team, project, f"dummy-{name}", name)
    assert "hello" in Bench(team, provider).ask(agent, project, say("hello")).stdout
    calls = {(r.path, r.headers[header]) for r in provider.requests if r.method == "POST"}
    assert calls == {(path, f"dummy-{name}")}
