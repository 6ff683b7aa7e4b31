"""Descriptors over WebSockets: the framing as documented, and the Python client's use of it."""

import json
import os
import select
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest
from websockets.exceptions import ConnectionClosed, InvalidStatus

from agentd.client.channels import WINDOW
from agentd.errors import AgentdError
from agentd.protocol.sessions import StartSession
from agentd.protocol.terminal import Attach
from agentd.protocol.tokens import TokenScope
from tests.rig.daemon import TIMEOUT, eventually
from tests.rig.laptop import Laptop, call
from tests.rig.scripted import Talk


def rest_of(socket):
    messages = []
    with suppress(ConnectionClosed):
        while True:
            messages.append(socket.recv(TIMEOUT))
    return messages


def data_of(messages, channel):
    return b"".join(each[1:] for each in messages if each[0] == channel)


def to_the_end(fd):
    data = b""
    with open(fd, "rb", buffering=0) as file, suppress(OSError):
        while chunk := select.select([fd], [], [], TIMEOUT)[0][0] and file.read(2**16):
            data += chunk
    return data


def test_a_command_gets_its_input_and_its_end_and_gives_its_status(laptop, session):
    with laptop.websocket(f"/v1/sessions/{session}/shell") as socket:
        answer = call(socket, argv=["sh", "-c", "tr a-z A-Z; echo oh >&2; exit 7"])
        socket.send(b"\0hello")
        socket.send(b"\0")
        messages = rest_of(socket)

    kinds = ["input", "output", "output", "input", "output"]
    assert answer == {"status": 204, "body": None, "channels": kinds}
    assert [data_of(messages, number) for number in (1, 2, 4)] == [b"HELLO", b"oh\n", b"7\n"]
    assert sorted(each[0] for each in messages if len(each) == 1) == [0, 1, 2, 3, 4]
    assert socket.close_code == 1000


def test_output_stops_at_the_window_and_holds_up_no_other_channel(laptop, session):
    with laptop.websocket(f"/v1/sessions/{session}/shell") as socket:
        call(socket, argv=["sh", "-c", "yes & cat >&2"])
        for allowed in (WINDOW, 1000):
            received = 0
            while received < allowed:
                received += len(data_of([socket.recv(TIMEOUT)], 1))
            socket.send(b"\0ping")
            assert (received, socket.recv(TIMEOUT)) == (allowed, b"\2ping")
            socket.send(json.dumps({"channel": 1, "taken": 1000}))


@pytest.mark.parametrize(
    "messages",
    [
        [b""],
        [b"\11x"],
        [b"\1x"],
        ["[" * 9999],
        ['{"channel": 0, "columns": 9, "rows": 9}'],
        [bytes(WINDOW)] * 2,
    ],
    ids=["empty", "no such channel", "to an output", "no JSON", "no terminal", "past the window"],
)
def test_a_bad_message_ends_the_call_with_its_cause(laptop, project, messages):
    with laptop.websocket("/v1/sessions") as socket:
        started = call(socket, project=project.name, terminal=False, argv=["sleep", "600"])["body"]
        for message in messages:
            socket.send(message)
        problem = json.loads(rest_of(socket)[-1])["body"]

    assert (problem["code"], socket.close_code) == ("bad_message", 4400)
    assert laptop.client.sessions.wait(started["id"], timeout=TIMEOUT).exit_code != 0


def test_a_websocket_needs_a_token_and_has_only_its_rights(laptop, secure, session, tmp_path):
    path = f"/v1/sessions/{session}/shell"
    for headers in ({}, {"Authorization": "Bearer wrong"}):
        with pytest.raises(InvalidStatus) as refusal:
            laptop.websocket(path, headers).close()
        assert json.loads(refusal.value.response.body)["code"] == "bad_token"
    with pytest.raises(AgentdError) as refusal:
        Laptop(secure, tmp_path, scope=TokenScope.READ).client.shell.start_piped(session)
    assert refusal.value.code == "token_scope"


def test_a_request_that_is_too_large_is_refused_as_such(laptop, session):
    with pytest.raises(AgentdError) as refusal:
        laptop.client.shell.start_piped(session, ["echo", "x" * 2**20])
    assert refusal.value.code == "body_too_large"


def test_a_signal_passes_a_full_stdin(laptop, session):
    process = laptop.client.shell.start_piped(session, ["sleep", "600"])
    os.set_blocking(process.stdin, False)
    sent = 0
    while sent < WINDOW or select.select([], [process.stdin], [], 0.2)[1]:
        select.select([], [process.stdin], [], TIMEOUT)
        sent += os.write(process.stdin, bytes(2**16))
        assert sent < 4 * WINDOW
    process.signal(signal.SIGTERM)

    assert process.wait() == 128 + signal.SIGTERM
    for fd in (process.stdin, process.stdout, process.stderr, process.lifeline, process.status):
        os.close(fd)


def test_a_finished_call_leaves_no_descriptor_at_either_end(laptop, secure, session):
    def kinds(pid):
        found = []
        for entry in os.scandir(f"/proc/{pid}/fd"):
            with suppress(FileNotFoundError):
                found.append(os.readlink(entry))
        return {each for each in found if each.startswith(("pipe:", "socket:"))}

    before = kinds("self") | kinds(secure.process.pid)
    (laptop.home / "file").write_text("text")
    laptop.client.shell.copy_in(session, str(laptop.home / "file"), "/tmp")
    os.close(laptop.client.terminal.attach(session, Attach("xterm", 80, 24))[1])

    eventually(lambda: kinds("self") | kinds(secure.process.pid) <= before)


def test_revoking_a_token_cuts_every_kind_of_stream(laptop, daemon, project, session):
    client, talk, size = laptop.client, Talk(daemon, project), Attach("xterm", 80, 24)
    events, transcript = client.daemon.events(), client.conversations.events(talk.id)
    talk.reply("hello")
    next(transcript)
    forever = ("sh", "-c", "echo up; exec sleep 600")
    piped = client.sessions.start_piped(StartSession(project.name, argv=forever))
    left_behind = client.shell.start_piped(session, ["setsid", "-f", *forever])
    on_terminal = client.shell.start_terminal(session, size, forever)
    _, attached = client.terminal.attach(session, size)
    outputs = piped.stdout, left_behind.stdout, on_terminal.master, attached
    assert all(os.read(fd, 1) for fd in outputs)

    with laptop.websocket(f"/v1/sessions/{session}/copy") as copy, ThreadPoolExecutor() as pool:
        assert call(copy, direction="in", path="/tmp")["status"] == 204
        waiting = pool.submit(client.shell.run, session, ["sh", "-c", "touch up; sleep 600"])
        eventually((project.path / "up").exists)
        laptop.revoke()
        assert b"0\n" not in data_of(rest_of(copy), 4)
        assert waiting.exception(TIMEOUT).code == "bad_token"

    for fd in outputs:
        to_the_end(fd)
    list(events)
    for refused in (lambda: list(transcript), left_behind.wait):
        with pytest.raises(AgentdError) as refusal:
            refused()
        assert refusal.value.code == "bad_token"
    assert daemon.client().sessions.wait(piped.session.id, timeout=TIMEOUT).exit_code != 0
    assert daemon.client().sessions.get(session).exit_code is None
    for fd in (piped.stdin, piped.stderr, piped.lifeline, left_behind.stdin, left_behind.stderr):
        os.close(fd)
    for process in (left_behind, on_terminal):
        os.close(process.lifeline)
        os.close(process.status)
