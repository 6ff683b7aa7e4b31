import subprocess

import pytest

from agentd.client.secrets import SecretCalls
from agentd.errors import Forbidden, NotFound
from agentd.protocol.secrets import Scope
from tests.rig.daemon import eventually
from tests.rig.gated import CALL, Shell, set_key, sh

VALUE = "dummy-" + "0123456789" * 15  # longer than the screen is wide


def files_with(text, *folders):
    found = subprocess.run(["grep", "-rlFD", "skip", "-e", text, *folders], capture_output=True)
    return found.stdout.decode().split()


def test_a_key_reaches_the_provider_and_changes_in_a_running_session(team, project, provider):
    def key_used():
        assert '"role": "assistant"' in shell.run(CALL)
        return provider.requests[-1].headers["x-api-key"]

    arguments = ("secret", "set", "anthropic")
    team.ctl(*arguments, "-p", project.name, input="\ufeffdummy-project\r\n", person="alice")
    with Shell(team, "bob", project) as shell:
        assert key_used() == "dummy-project" and "dummy-project" not in shell.run("env")
        team.ctl(*arguments, input="dummy-of-bob", person="bob")
        assert key_used() == "dummy-of-bob"
        listed = team.json("secret", "list", person="bob")
        assert {"bob", project.name} <= {secret["holder"] for secret in listed}
        assert "dummy" not in str(listed)
        assert "person bob" not in team.ctl("secret", "list", person="alice").stdout

        team.ctl("secret", "remove", "anthropic", person="bob")
        assert key_used() == "dummy-project"
        team.ctl("secret", "remove", "anthropic", "-p", project.name, person="alice")
        assert "has no key" in shell.run(CALL)
    assert files_with("dummy-of-bob", team.state, team.runtime, team.log) == []


def test_a_token_is_worthless_in_another_session(team, project, provider):
    set_key(team, project)
    with Shell(team, "alice", project) as first, Shell(team, "bob", project) as second:
        token = first.run("echo $ANTHROPIC_API_KEY")
        assert "session's token" in second.run(f"ANTHROPIC_API_KEY={token}; {CALL}")
        assert provider.requests == []
        assert "assistant" in first.run(CALL)


def test_a_secret_is_given_only_on_request_and_only_to_those_who_may_have_it(team, project):
    set_key(team, project)
    set_key(team, project, "two\nlines\n", "DEPLOY")
    script = 'echo "${DEPLOY-unset}|${OTHER-unset}"; cat /agent/secrets/DEPLOY 2>/dev/null; true'
    assert sh(team, "bob", project, script).stdout == "unset|unset\n"
    options = ("--secret", "DEPLOY", "--secret", "OTHER=DEPLOY", "--secret-file", "DEPLOY")
    assert team.sh("bob", project, script, *options).stdout == "two\nlines|two\nlines\ntwo\nlines\n"
    with pytest.raises(NotFound):
        sh(team, "carol", project, script, secrets=("DEPLOY",))
    for request in ({"secrets": ("KEY=anthropic",)}, {"secret_files": ("anthropic",)}):
        with pytest.raises(Forbidden):
            sh(team, "alice", project, script, **request)
    for scope, holder in ((Scope.PROJECT, project.name), (Scope.PERSON, "alice")):
        with pytest.raises(Forbidden):
            SecretCalls(team.client("bob").connection).set(scope, holder, "DEPLOY", "other")


def test_a_secret_that_a_session_prints_is_shown_and_kept_nowhere(team, project):
    set_key(team, project, VALUE, "DEPLOY")
    options = ("--secret", "DEPLOY")
    session = team.run("alice", project, "sh", "-c", "echo $DEPLOY done; cat", options=options)
    shown = [team.screen_with(session, "done")]
    shown.append(team.ctl("policy", "-p", project.name, *options, person="alice").stdout)
    team.ctl("send", session, f"use {VALUE}", person="alice")
    team.ctl("secret", "remove", "DEPLOY", "-p", project.name, person="alice")
    shown.append(team.ctl("logs", session).stdout)
    team.ctl("stop", session)
    shown += [team.ctl(*words).stdout for words in (("logs", session), ("audit", "--json"))]
    assert "*" * len(VALUE) + " done" in shown[3]
    assert "0123456789" not in "".join(shown)
    assert files_with(VALUE, team.state, team.runtime, team.log) == []


def test_secrets_are_the_daemons_alone_and_go_with_their_project(team):
    project = team.add_project()
    set_key(team, project, "dummy-doomed")
    [path] = files_with("dummy-doomed", team.state)
    modes = subprocess.check_output(
        ["stat", "-c", "%a %u", path, team.state / "secrets"], text=True
    )
    assert modes == "600 0\n700 0\n"
    team.client().projects.remove(project.name)
    eventually(lambda: not files_with("dummy-doomed", team.state))


@pytest.mark.parametrize(
    ("arguments", "value", "status", "cause"),
    [
        (["anthropic"], b"", 1, "is empty"),
        (["anthropic"], b"dummy-value\r\nX-Other: 1", 1, "one word"),
        (["TOKEN"], "dummy-value".encode("utf-16"), 1, "not UTF-8"),
        (["TOKEN"], b"dummy-value" * 10_000, 1, "is over"),
        (["../x"], b"dummy-value", 1, ""),
        (["TOKEN", "dummy-value"], b"", 2, "standard input"),
        (["TOKEN=dummy-value"], b"", 2, "standard input"),
    ],
    ids=range(7),
)
def test_a_bad_secret_is_refused_without_being_repeated(team, arguments, value, status, cause):
    options = {"input": value, "text": False, "status": status, "person": "carol"}
    said = team.refused("secret", "set", *arguments, **options).decode()
    assert cause in said and "dummy-value" not in said
    assert files_with("dummy-value", team.state, team.log) == []
