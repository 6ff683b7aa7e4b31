"""Under isolation = "landlock" nothing can be put into /etc, and the prompt must still arrive."""

import pytest

from agentd.protocol.conversations import StartConversation
from agentd.protocol.sessions import StartSession
from tests.rig import clis
from tests.rig.agents import Bench, every_cli
from tests.rig.daemon import LOGINS
from tests.rig.provider import Provider, say
from tests.rig.scripted import text_of

OWN_KEYS = {
    "claude": "ANTHROPIC_BASE_URL={url} ANTHROPIC_AUTH_TOKEN=dummy",
    "codex": "CODEX_API_KEY=dummy",
    "gemini": "GOOGLE_GEMINI_BASE_URL={url} GEMINI_API_KEY=dummy",
    "pi": "ANTHROPIC_API_KEY=dummy",
    "opencode": "ANTHROPIC_BASE_URL={url}/v1 ANTHROPIC_API_KEY=dummy",
}
OWN_SETTINGS = {
    "codex": (
        ".codex/config.toml",
        'model_provider = "own"\n'
        'model_providers.own = { name = "Own", base_url = "URL/v1", env_key = "CODEX_API_KEY" }',
    ),
    "pi": (".pi/agent/models.json", '{"providers": {"anthropic": {"baseUrl": "URL"}}}'),
    "gemini": (
        ".gemini/settings.json",
        '{"security": {"auth": {"selectedType": "gemini-api-key"}}}',
    ),
}


@pytest.mark.parametrize("agent", every_cli("claude"))
def test_the_prompt_and_the_limits_arrive_in_an_ask_and_in_a_conversation(make_daemon, agent):
    daemon = make_daemon(f'isolation = "landlock"\n[folders]\ngrantable = ["{clis.CACHE}"]')
    daemon.start().add_people()
    project = daemon.add_project(path=daemon.folder("alice", {"CLAUDE.md": "Ours."}, mode=0o777))
    with Provider() as provider:
        Bench(daemon, provider).set_prompt(project, "The codeword is DAMSON.")
        daemon.ctl("project", "set", project.name, "--instructions", "private")
        if agent in OWN_SETTINGS:
            file, content = OWN_SETTINGS[agent]
            script = f"cd && mkdir -p $(dirname {file}) && cat > {file}"
            daemon.sh("alice", project, script, input=content.replace("URL", provider.url))
        env = dict(pair.split("=") for pair in OWN_KEYS[agent].format(url=provider.url).split())
        env["OPENSSL_CONF"] = "/dev/null"  # conda's Node has one of its own, out of reach
        keys = [f"--env={name}={value}" for name, value in env.items()]
        arguments = ("ask", project.name, say("hello"), "-a", agent, *keys)
        answer = daemon.json(*arguments, uid=LOGINS["alice"], env={"PATH": clis.search_path(agent)})

        calls, path = daemon.client("alice").conversations, clis.search_path_for_chat(agent)
        session = StartSession(project.name, agent=agent, env=env, search_path=(*path.split(":"),))
        chat = calls.start(StartConversation(session)).id
        events = list(calls.follow(calls.send(chat, say("again"))))
    assert text_of(events) == "again", events[-1]
    assert answer["reply"] == "hello"
    assert bool(answer["conversation"]) is (agent not in ("codex", "gemini"))
    for message in (say("hello"), say("again")):
        body = provider.last_turn_with(message)
        assert "Limits of this session" in body and "DAMSON" in body
