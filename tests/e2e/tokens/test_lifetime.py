"""Making tokens, how many there may be, and what their end cuts."""

import os
import select
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import pytest

from agentd.errors import Unauthorized
from agentd.features.tokens.service import MAX_TOKENS
from agentd.protocol.grants import AddGrant
from agentd.protocol.people import AddPerson, ChangePerson
from agentd.protocol.sessions import StartSession, State
from agentd.protocol.terminal import Attach
from agentd.protocol.tokens import CreateToken
from tests.rig.daemon import LOGINS, TIMEOUT, eventually, unique
from tests.rig.probes import called_by, refusal_of

SLEEP = ("sleep", "600")


def reaches_its_end(descriptor):
    with open(descriptor, "rb", buffering=0) as file, suppress(OSError):  # a pty ends with EIO
        while select.select([file], [], [], TIMEOUT)[0]:
            if not file.read(2**16):
                return True
        return False
    return True


def new_person(daemon):
    return daemon.client().people.add(AddPerson(unique("person"))).name


def test_the_commands_make_list_and_revoke_a_token_that_is_stored_only_hashed(daemon, project):
    bob, name = {"uid": LOGINS["bob"]}, unique("ci")
    options = "--scope", "read", "-p", project.name, "--expires", "2h"
    (secret,) = daemon.ctl("token", "create", name, *options, **bob).stdout.splitlines()
    (listed,) = (each for each in daemon.json("token", "list", **bob) if each["name"] == name)

    assert (listed["scope"], listed["projects"]) == ("read", [project.name])
    assert listed["expires_at"] - listed["created_at"] == pytest.approx(7200)
    assert daemon.by_token(secret).daemon.status().person == "bob"
    stored = (daemon.log, *daemon.state.glob("*.db*"), *daemon.state.glob("audit/*"))
    assert any(name.encode() in path.read_bytes() for path in daemon.state.glob("*.db*"))
    assert not any(secret.encode() in path.read_bytes() for path in stored)
    assert project.name in daemon.ctl("token", "revoke", name, **bob).stdout
    assert refusal_of(daemon.by_token(secret).daemon.status).code == "bad_token"


def test_a_token_makes_none_that_is_stronger_and_its_descendants_end_with_it(daemon, project):
    other, alice = daemon.add_project("alice"), daemon.client("alice")
    made = alice.tokens.create(CreateToken(unique("token"), projects=(project.name,), expires=3600))
    parent = daemon.by_token(made.token)
    child = parent.tokens.create(CreateToken(unique("token")))
    grandchild = daemon.by_token(child.token).tokens.create(CreateToken(unique("t"), expires=60))

    assert (child.info.projects, child.info.expires_at) == ((project.name,), made.info.expires_at)
    for code, request in {
        "outlasts_parent": CreateToken("longer", expires=7200),
        "no_such_project": CreateToken("wider", projects=(other.name,)),
        "out_of_range": CreateToken("never", expires=0),
        "name_taken": CreateToken(made.info.name),
    }.items():
        assert refusal_of(parent.tokens.create, request).code == code
    stream = daemon.by_token(grandchild.token).daemon.events()
    alice.tokens.revoke(made.info.name)
    assert list(stream) == []
    for each in (made, child, grandchild):
        assert refusal_of(daemon.by_token(each.token).daemon.status).code == "bad_token"


def test_revoking_cuts_only_what_the_token_has_open_even_after_a_restart(daemon, project):
    made = daemon.client("alice").tokens.create(CreateToken(unique("token")))
    token, bystander = daemon.by_token(made.token), daemon.token_client("alice")
    session = token.sessions.start(StartSession(project.name, argv=("cat",))).id
    _, kept = bystander.terminal.attach(session, Attach())
    _, attached = token.terminal.attach(session, Attach())
    on_terminal = token.shell.start_terminal(session, Attach(), SLEEP)
    on_pipes = token.shell.start_piped(session, SLEEP)
    piped = token.sessions.start_piped(StartSession(project.name, argv=SLEEP))
    daemon.restart()
    streams = token.daemon.events(), token.connection.lines(f"/transcripts/{session}/events")
    assert not select.select([on_pipes.stdout, piped.stdout], [], [], 0)[0]

    daemon.client("alice").tokens.revoke(made.info.id)

    for stream in streams:
        list(stream)
    assert all(map(reaches_its_end, (attached, on_terminal.master, on_pipes.stdout, piped.stdout)))
    assert bystander.sessions.wait(piped.session.id).ended_by == "access_revoked"
    os.write(kept, b"still here\r")
    assert daemon.screen_with(session, "still here")
    for each in (on_terminal, on_pipes):
        os.close(each.lifeline)
        os.close(each.status)
    for each in (kept, on_pipes.stdin, on_pipes.stderr, piped.stdin, piped.stderr, piped.lifeline):
        os.close(each)


def test_a_grant_cuts_what_tokens_have_open_in_its_session(daemon, project):
    alice, token = daemon.client("alice"), daemon.token_client("alice")
    grant = AddGrant(str(daemon.folder("alice")))
    session = token.sessions.start(StartSession(project.name, argv=("cat",))).id
    _, kept = alice.terminal.attach(session, Attach())
    _, attached = token.terminal.attach(session, Attach())
    shell = token.shell.start_piped(session, SLEEP)
    piped = token.sessions.start_piped(StartSession(project.name, argv=SLEEP))
    with ThreadPoolExecutor(1) as thread:
        command = ["sh", "-c", "touch began; sleep 600"]
        waiting = thread.submit(refusal_of, token.shell.run, session, command)
        eventually((project.path / "began").exists)

        alice.grants.add(session, grant)

        assert waiting.result(TIMEOUT).code == "not_by_token"
    assert all(map(reaches_its_end, (attached, shell.stdout)))
    assert refusal_of(alice.grants.add, piped.session.id, grant).code == "started_by_token"
    assert not alice.grants.all(piped.session.id)
    os.write(kept, b"still here\r")
    assert daemon.screen_with(session, "still here")
    for each in (kept, shell.stdin, shell.stderr, shell.lifeline, shell.status):
        os.close(each)
    for each in (piped.stdin, piped.stdout, piped.stderr, piped.lifeline):
        os.close(each)


@pytest.mark.parametrize(
    ("end", "login"), [("demote", 42011), ("suspend", 42012), ("remove", 42013)]
)
def test_what_an_administrator_made_for_others_ends_with_their_rights(daemon, project, end, login):
    people, admin, script = daemon.client().people, unique("admin"), new_person(daemon)
    people.add(AddPerson(admin, str(login), admin=True))
    for_bot = CreateToken(unique("bot"), projects=(project.name,), speaks_for=("alice",))
    bot = called_by(login, lambda: daemon.client("carol").tokens.create(for_bot))
    made = called_by(login, lambda: daemon.client(script).tokens.create(CreateToken("made")))
    link = called_by(login, daemon.client(script).tokens.create_link)
    child = daemon.by_token(made.token).tokens.create(CreateToken("child"))
    browser = daemon.by_token(link.token).tokens.redeem_link()
    by_root, stream = daemon.token_client(script), daemon.by_token(made.token).daemon.events()
    people.change(admin, ChangePerson(git_name="Another Name"))
    assert daemon.by_token(bot.token, speak_for="alice").daemon.status().person == "alice"

    if end == "demote":
        people.change(admin, ChangePerson(admin=False))
    else:
        getattr(people, end)(admin)

    list(stream)
    for each in (bot, made, child, browser):
        assert refusal_of(daemon.by_token(each.token).daemon.status).code == "bad_token"
    assert by_root.daemon.status().person == script


def test_whoever_loses_a_persons_login_keeps_none_of_their_tokens(daemon):
    people, person = daemon.client().people, new_person(daemon)
    earlier = daemon.token_client(person)
    people.change(person, ChangePerson(login="42014"))
    made = called_by(42014, lambda: daemon.client().tokens.create(CreateToken("kept")))
    assert earlier.daemon.status().person == person

    people.change(person, ChangePerson(login=""))

    assert refusal_of(daemon.by_token(made.token).daemon.status).code == "bad_token"


def test_expiry_cuts_a_stream_a_wait_and_a_terminal(daemon, project):
    alice = daemon.client("alice")
    session = alice.sessions.start(StartSession(project.name, argv=SLEEP)).id
    for life in (1, 4, 16, TIMEOUT):  # the shortest that lasts until both are open
        token = daemon.token_client("alice", expires=life)
        with suppress(Unauthorized):
            stream, (_, master) = token.daemon.events(), token.terminal.attach(session, Attach())
            break

    assert refusal_of(token.sessions.wait, session).code == "bad_token"
    list(stream)
    assert reaches_its_end(master)
    assert alice.sessions.get(session).state is not State.EXITED


@pytest.mark.parametrize(("end", "code"), [("suspend", "suspended"), ("remove", "bad_token")])
def test_suspending_or_removing_a_person_cuts_their_tokens(daemon, end, code):
    person = new_person(daemon)
    project, token = daemon.add_project(editors=[person]), daemon.token_client(person)
    session = token.sessions.start(StartSession(project.name, argv=SLEEP)).id
    stream, (_, master) = token.daemon.events(), token.terminal.attach(session, Attach())

    getattr(daemon.client().people, end)(person)

    list(stream)
    assert reaches_its_end(master)
    assert refusal_of(token.daemon.status).code == code


def test_a_person_has_a_bounded_number_of_tokens_and_can_always_sign_in(daemon):
    calls = daemon.client(new_person(daemon)).tokens
    links = [calls.create_link().token for _ in range(MAX_TOKENS + 1)]
    for number in range(MAX_TOKENS):
        calls.create(CreateToken(f"token{number}"))

    assert refusal_of(calls.create, CreateToken("more")).code == "too_many_tokens"
    assert refusal_of(daemon.by_token(links[0]).tokens.redeem_link).code == "bad_token"
    assert refusal_of(daemon.by_token(links[1]).daemon.status).code == "token_scope"
    assert daemon.by_token(links[1]).tokens.redeem_link().info.kind == "browser"
    assert refusal_of(daemon.by_token(links[1]).tokens.redeem_link).code == "bad_token"


def test_neither_one_person_nor_idle_connections_starve_anybody_else(make_daemon):
    daemon = make_daemon().start("prlimit", "--nofile=512").add_people()
    alice, bob = daemon.token_client("alice"), daemon.token_client("bob")
    streams = [alice.daemon.events() for _ in range(512 // 4 // 8)]
    with ExitStack() as idle:
        for _ in range(600):
            link = idle.enter_context(socket.socket(socket.AF_UNIX))
            link.connect(bob.connection.socket_path)

        assert refusal_of(alice.daemon.status).code == "too_many_connections"
        assert bob.daemon.status().person == "bob"
        assert daemon.client("alice").daemon.status().person == "alice"
    daemon.client().people.suspend("alice")
    for stream in streams:
        list(stream)
    daemon.client().people.unsuspend("alice")
    assert alice.daemon.status().person == "alice"


def test_without_root_a_token_runs_commands_and_registers_no_folder(make_daemon):
    daemon = make_daemon(uid=LOGINS["alice"]).start()
    (person,) = daemon.client().people.all()
    project = daemon.add_project(person.name, path=daemon.folder("alice"))
    token = daemon.token_client(person.name)
    look = ("sh", "-c", f"ls -d {daemon.runtime}/tokens/api.sock || echo absent")
    elsewhere = StartSession(cwd=str(daemon.folder("alice")), argv=("true",))

    assert token.sessions.run(StartSession(project.name, argv=look)).stdout == "absent\n"
    assert refusal_of(token.sessions.run, elsewhere).code == "no_such_project"
    assert daemon.client(person.name).sessions.run(elsewhere).session.exit_code == 0
