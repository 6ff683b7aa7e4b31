"""Resuming the daemon's event stream."""

import json
import socket
from contextlib import closing
from itertools import islice, takewhile

import pytest

from agentd.errors import AgentdError
from agentd.protocol.people import AddPerson
from agentd.store import events
from tests.rig.daemon import unique


def until_added(daemon, client, after, name):
    """The events up to the one that tells of a person who is added now."""
    found = []
    with closing(client.daemon.events(after)) as stream:
        daemon.client().people.add(AddPerson(name))
        for event in stream:
            found.append(event)
            if (event.type, event.person) == ("person.added", name):
                return found
    raise AssertionError(f"the stream ended after {found}")


def test_a_stream_resumes_across_a_crash_and_says_what_is_no_longer_kept(make_daemon):
    daemon = make_daemon().start().add_people()
    client = daemon.client()
    daemon.sh("alice", daemon.add_project(), "true")
    before = until_added(daemon, client, 0, "dave")
    daemon.kill()
    daemon.start()
    after = until_added(daemon, client, before[2].id, "erin")
    assert after[: len(before) - 3] == before[3:]
    assert [event.id for event in before[:3] + after] == list(range(1, after[-1].id + 1))

    with socket.socket(socket.AF_UNIX) as link, link.makefile() as answer:
        link.connect(str(daemon.socket))
        link.sendall(b"GET /v1/events?after=0 HTTP/1.0\r\nLast-Event-ID: 2\r\n\r\n")
        lines = (line.strip() for line in answer if line.startswith(("id:", "data:")))
        resumed, first, data = islice(lines, 3)
    assert (resumed, first, json.loads(data.removeprefix("data:"))["id"]) == ("id: 2", "id: 3", 3)

    daemon.kill()
    for file in (daemon.state / events.FOLDER).glob("events.db*"):
        file.unlink()
    daemon.start()
    missed, *rest = until_added(daemon, client, 2, "fred")
    assert (missed.type, missed.data) == ("events.missed", {"after": 2, "until": after[-1].id})
    assert rest[0].id == missed.id + 1
    with pytest.raises(AgentdError, check=lambda error: error.code == "no_such_event"):
        client.daemon.events(10**9)


def test_a_new_person_of_an_old_name_is_replayed_nothing_of_the_old_one(team):
    name, people = unique("p"), team.client().people
    old = until_added(team, team.client(), None, name)[-1]
    with closing(team.client(name).daemon.events(old.id - 1)) as stream:
        assert next(stream) == old
        people.remove(name)
        assert list(stream) == []
    new = until_added(team, team.client(), None, name)[-1]
    with closing(team.client(name).daemon.events(old.id - 1)) as stream:
        assert next(stream) == new
    people.remove(name)


def test_who_has_left_a_project_is_replayed_only_that_and_their_own_sessions(team):
    project, root = team.add_project("alice", editors=["bob"]), team.client()
    with closing(root.daemon.events()) as stream:
        team.sh("alice", project, "true")
        start = next(event.id for event in stream if event.project == project.name) - 1
    team.ctl("suggestions", "add", project.name, "Mend it", person="bob")

    def replayed():
        with closing(team.client("alice").daemon.events(start)) as stream:
            team.ctl("project", "remove", (last := team.add_project("alice")).name)
            before = takewhile(lambda event: event.project != last.name, stream)
            return {event.type for event in before if event.project == project.name}

    assert {"session.exited", "suggestion.added"} <= replayed()
    team.ctl("project", "set", project.name, "--owner", "bob")
    team.ctl("project", "unshare", project.name, "alice")
    assert "session.exited" in (left := replayed()) and "suggestion.added" not in left
