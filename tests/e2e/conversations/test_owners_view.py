"""What a project's owner may see and do in colleagues' sessions."""

import json
import re
from contextlib import closing
from functools import partial

import pytest

from agentd.errors import AgentdError
from agentd.protocol import wire
from agentd.protocol.conversations import SendMessage
from agentd.protocol.grants import AddGrant
from agentd.protocol.projects import ChangeProject
from agentd.protocol.sessions import StartSession
from tests.rig.daemon import LOGINS, eventually
from tests.rig.probes import called_by, refusal_of
from tests.rig.scripted import Talk
from tests.rig.viewer import Viewer

WORD = "confidential"
OVERSEEING = {"get_session", "wait_for_session", "stop_session", "get_conversation", "cancel_turns"}
READING = {"get_screen", "get_logs", "list_turns", "get_turn", "stream_conversation"}
READING |= {"get_transcript", "stream_transcript"}


def start(daemon, project, person="bob", **options):
    (project.path / WORD).mkdir(exist_ok=True)
    argv, env = ("sh", "-c", f"echo {WORD}; exec sleep 600"), {"A": WORD}
    request = StartSession(project.name, str(project.path / WORD), argv=argv, env=env, **options)
    return daemon.client(person).sessions.start(request)


def change(daemon, project, **fields):
    daemon.client().projects.change(project.name, ChangeProject(**fields))


def routes_open_to(client, session, conversation):
    """Tries every route that names a session or a conversation."""
    names = {"session": session, "conversation": conversation, "turn": "1", "port": "1"}
    names |= {"direction": "in", "name": conversation}
    paths, allowed = client.connection.call(dict, "GET", "/openapi.json")["paths"], set()
    routes = [
        (method.upper(), path, operation["operationId"])
        for path, methods in paths.items()
        for method, operation in methods.items()
        if re.search(r"\{session\}|\{conversation\}|/transcripts/", path)
    ]
    assert len(routes) >= 43
    last = ("stop_session", "wait_for_session")
    for method, path, name in sorted(routes, key=lambda route: (route[2] in last, route[2])):
        target = path.format_map(names)
        try:
            with closing(client.connection.stream(method, target[3:], {}, {}, [])) as answer:
                next(answer)
            allowed.add(name)
        except AgentdError as error:
            assert error.code in ("not_your_session", "content_is_private"), (name, error.code)
    return allowed


def test_the_owner_gets_states_by_naming_the_project_and_no_content(daemon, project):
    alice, other = daemon.client("alice"), daemon.add_project("bob", editors=["alice"])
    first = daemon.client().daemon.events()
    own, bobs = start(daemon, project, "alice"), start(daemon, project, name="bobs")
    elsewhere, talk = start(daemon, other), Talk(daemon, project, "bob")
    talk.send(SendMessage(f"py: run('echo {WORD}', ask=True)", key=WORD))
    assert WORD in str(talk.request())
    plain, events = (
        alice.daemon.events(),
        alice.daemon.events(next(first).id - 1, project=project.name),
    )

    listed = alice.sessions.all(project=project.name)
    seen = [listed, alice.sessions.get(bobs.id), alice.conversations.get(talk.id)]
    seen += [alice.conversations.all(project=project.name), alice.load.all(project=project.name)]

    assert [each.id for each in listed] == [own.id, bobs.id, talk.info.session]
    assert (seen[2].state, [each.id for each in seen[3]], len(seen[4])) == ("waiting", [talk.id], 3)
    assert [each.id for each in alice.sessions.all()] == [own.id]
    assert talk.id not in [each.id for each in alice.conversations.all()]
    assert alice.sessions.all(project=other.name) == []
    assert daemon.client("carol").sessions.all(project=project.name) == []
    for name in ("bobs", elsewhere.id):
        assert refusal_of(alice.sessions.stop, name).code == "no_such_session"
    assert refusal_of(alice.conversations.cancel, talk.name).code == "no_such_conversation"
    assert bobs.id in refusal_of(alice.sessions.stop, "bobs").remedy
    assert talk.id in refusal_of(alice.conversations.cancel, talk.name).remedy
    assert bobs.id not in refusal_of(daemon.client("carol").sessions.stop, "bobs").remedy
    assert (
        refusal_of(daemon.client("carol").sessions.all, project=other.name).code
        == "no_such_project"
    )

    seen += [alice.conversations.cancel(talk.id), alice.sessions.stop(bobs.id, grace=0)]
    seen += [alice.sessions.wait(bobs.id), alice.sessions.all(project=project.name, ended_too=True)]
    alice.sessions.stop(own.id, grace=0)

    told = []
    while not told or (told[-1].type, told[-1].session) != ("session.exited", own.id):
        told.append(next(events))
    theirs = [event for event in told if event.person == "bob"]
    assert {event.type for event in theirs} == {
        *("session.started", "session.state", "session.exited"),
        *("conversation.started", "conversation.turn_ended"),
    }
    assert {event.project for event in told} == {project.name}
    assert next(plain).person == "alice"
    assert bobs.id in [each.id for each in seen[-1]]
    about_bob = [
        each
        for found in (*seen, theirs)
        for each in (found if isinstance(found, list) else [found])
        if getattr(each, "person", "bob") == "bob"
    ]
    assert WORD not in json.dumps(wire.encode(about_bob))


def test_the_owners_audit_does_not_tell_what_a_colleague_approved_or_granted(daemon, project):
    talk = Talk(daemon, project, "bob")
    for decision in ("deny", "allow", "allow_always"):
        turn = talk.send(f"py: run('echo {WORD}', ask=True)")
        talk.answer(decision)
        talk.rest(turn)
    grants, session = daemon.client("bob").grants, talk.info.session
    grants.add(session, AddGrant(str(daemon.folder("bob")), name=WORD))
    grants.revoke(session, WORD)
    assert refusal_of(grants.revoke, session, WORD).code == "no_such_grant"

    whole, seen = (
        daemon.client(who).audit.records(project=project.name) for who in (None, "alice")
    )

    assert WORD in str([record.details.get("scope") for record in whole])
    decisions = [each.details["decision"] for each in seen if each.action == "agent.permission"]
    assert decisions == ["deny", "allow", "allow_always"] and WORD not in str(seen)


@pytest.mark.parametrize("reads", [False, True])
def test_every_other_route_refuses_the_owner(daemon, project, reads):
    change(daemon, project, owner_reads=reads)
    session, talk = start(daemon, project), Talk(daemon, project, "bob")
    talk.reply("hello")

    allowed = routes_open_to(daemon.client("alice"), session.id, talk.id)

    assert allowed == OVERSEEING | (READING if reads else set())


def test_whoever_is_stopped_learns_by_whom(daemon, project):
    talk, client = Talk(daemon, project, "bob"), daemon.client()
    turns = [talk.send("py: say('in'); wait_for('never')") for _ in range(3)]
    for turn in (turns[1], turns[0]):
        talk.until(turns[0], lambda event: event.type == "text")
        called_by(LOGINS["alice"], partial(client.conversations.cancel, talk.id, turn.number))
        assert talk.rest(turn)[-1].cause == "alice asked for that"
    talk.until(turns[2], lambda event: event.type == "text")
    called_by(LOGINS["alice"], partial(client.sessions.stop, talk.info.session, grace=0))
    assert "at the request of alice" in talk.rest(turns[2])[-1].cause

    run = ("run", "-p", project.name, "--", "sh", "-c", "echo ready; exec sleep 600")
    with Viewer(daemon.command(*run, uid=LOGINS["bob"]), daemon.env) as viewer:
        viewer.expect("ready")
        heading, row = daemon.ctl("ps", "-p", project.name, uid=LOGINS["alice"]).stdout.splitlines()
        session = dict(zip(heading.split(), row.split(), strict=True))
        daemon.ctl("stop", session["ID"], uid=LOGINS["alice"])
        viewer.expect("was ended by: stop, at the request of alice")
    assert daemon.client("bob").sessions.get(session["NAME"]).stopped_by == "alice"
    own = partial(client.sessions.stop, start(daemon, project).id, grace=0)
    assert called_by(LOGINS["bob"], own).stopped_by is None


def test_the_owner_reads_only_what_began_under_the_setting_and_was_told_so(daemon, project):
    alice, notice = daemon.client("alice"), f"alice, who owns {project.name}, can read all"
    before, old_talk = start(daemon, project), Talk(daemon, project, "bob")
    old_talk.reply("earlier")
    old_talk.calls.sleep(old_talk.id)

    def can_read(name, client=alice):
        try:
            client.conversations.transcript(name)
        except AgentdError as error:
            assert error.code == "content_is_private"
            return False
        return True

    shown = daemon.ctl("project", "set", project.name, "--owner-reads", person="alice").stdout
    after, talk = start(daemon, project), Talk(daemon, project, "bob")

    assert re.search("owner reads +yes", shown)
    assert notice in str(after.notices) and notice not in str(
        start(daemon, project, "alice").notices
    )
    assert notice in daemon.ctl("chat", "-n", talk.name, person="bob", input="").stderr
    assert notice in str(talk.turn(WORD)) and notice not in str(old_talk.turn("woken"))
    eventually(lambda: WORD in alice.terminal.screen(after.id).text)
    assert WORD in str(alice.conversations.transcript(talk.id))
    assert not any(map(can_read, (before.id, old_talk.id, old_talk.info.session)))
    talk.calls.sleep(talk.id)
    talk.reply("woken")
    assert can_read(talk.info.session)
    assert refusal_of(daemon.client("carol").terminal.screen, after.id).code == "no_such_session"

    stream = alice.conversations.events(talk.id)
    next(stream)
    change(daemon, project, owner_reads=False)
    talk.reply("in private")
    streamed = []
    assert refusal_of(streamed.extend, stream).code == "content_is_private"
    assert "in private" not in str(streamed)
    change(daemon, project, owner_reads=True)
    assert not any(map(can_read, (after.id, talk.id)))

    under_alice = start(daemon, project)
    change(daemon, project, owner="carol")
    carol, under_carol = daemon.client("carol"), start(daemon, project)
    assert (can_read(under_alice.id, carol), can_read(under_carol.id, carol)) == (False, True)
    assert refusal_of(alice.sessions.get, under_alice.id).code == "no_such_session"
