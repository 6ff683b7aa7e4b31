"""Large requests and answers cost the daemon a bounded amount, and only their caller waits."""

import json
import select
import socket
from contextlib import ExitStack

import pytest
from pydantic import TypeAdapter, ValidationError

from agentd.errors import AgentdError
from agentd.protocol.sessions import CommandResult, RunCommand, StartSession
from agentd.sessions.starter import MAX_LARGE_OUTPUTS
from tests.rig.daemon import eventually
from tests.rig.hogs import memory_of, unread_exec


def run(daemon, person, project, script):
    request = RunCommand(StartSession(project.name, argv=("sh", "-c", script)))
    return daemon.client(person).connection.call(CommandResult, "POST", "/exec", request)


def test_a_large_output_comes_whole_with_characters_that_span_its_pieces(team, project):
    text = 'é€😀"\\\n' * 30_000
    (project.path / "text").write_text(text)

    result = run(team, "alice", project, r"cat text; printf '\377\342\202' >&2; exit 3")

    assert (result.stdout, result.stderr) == (text, "\ufffd\ufffd")
    assert (result.session.exit_code, result.truncated) == (3, False)


def test_unread_outputs_hold_bounded_memory_and_hold_up_only_their_person(team, project):
    run(team, "alice", project, "true")
    before = memory_of(team)
    with ExitStack() as calls:
        links = [calls.enter_context(unread_exec(team, "alice", project)) for _ in range(12)]

        def answered():
            return select.select(links, [], [], 0)[0]

        eventually(lambda: len(answered()) == MAX_LARGE_OUTPUTS)
        assert len(run(team, "bob", project, "head -c 1M /dev/zero").stdout) == 2**20
        assert run(team, "alice", project, "echo small").stdout == "small\n"
        first = answered()
        assert len(first) == MAX_LARGE_OUTPUTS
        assert memory_of(team) - before < 160 * 2**20  # whole, each answer is 96 MiB

        first[0].shutdown(socket.SHUT_RDWR)
        links.remove(first[0])
        eventually(lambda: len(answered()) == MAX_LARGE_OUTPUTS)
    assert run(team, "alice", project, "head -c 9M /dev/zero").truncated


@pytest.mark.parametrize(
    ("body", "code"),
    [
        ({"argv": [1] * 250_000}, "body_too_large"),
        ({str(n): 0 for n in range(60_000)}, "body_too_large"),
        ({"argv": [[]] * 90_000}, "body_too_large"),
        ({"argv": [1] * 90_000}, "bad_request"),
    ],
    ids=["items", "fields", "arrays", "types"],
)
def test_a_body_with_very_many_wrong_parts_is_refused(team, body, code):
    with pytest.raises(AgentdError) as refusal:
        team.client("alice").connection.call(dict, "POST", "/sessions", body)
    assert refusal.value.code == code


def test_only_the_first_wrong_item_of_an_array_is_described():
    wrong = {"session": {"argv": [1] * 1000, "host_ports": ["x"] * 1000}}
    with pytest.raises(ValidationError) as faults:
        TypeAdapter(RunCommand).validate_json(json.dumps(wrong))
    assert faults.value.error_count() == 2


def test_as_many_arguments_as_a_large_glob_gives_are_passed_on(team, project):
    names = [f"file-{n}" for n in range(40_000)]
    counted = team.ctl("exec", "-p", project.name, "sh", "-c", "echo $#", "-", *names, person="bob")
    assert counted.stdout == "40000\n"
