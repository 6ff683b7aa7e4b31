"""Conversations when a person's transcripts, or the disk, have no room left."""

import sqlite3
from contextlib import closing, suppress

import pytest

from agentd.errors import AgentdError
from tests.rig.daemon import eventually
from tests.rig.hosting import mounted
from tests.rig.scripted import Talk, add_scripted_agent, scripted_daemon, text_of


def test_messages_that_were_queued_in_time_cannot_outgrow_the_limit():
    with scripted_daemon('[conversations]\nmax_size = "1M"') as daemon:
        project = daemon.add_project()
        talk = Talk(daemon, project)
        flood = "py: wait_for('go'); [say('x' * 2**16) for _ in range(200)]"
        turns = [talk.send(flood) for _ in range(2)]

        (project.path / "go").touch()

        for turn in turns:
            assert "transcripts_full" in talk.rest(turn)[-1].cause
        assert len(text_of(talk.calls.transcript(talk.id))) < 3 * 2**20
        with pytest.raises(AgentdError) as refusal:
            talk.send("more")
        assert refusal.value.code == "transcripts_full"
        asked = daemon.ctl("ask", project.name, "hello", "-a", "scripted", person="alice")
        assert asked.stdout == "heard: hello\n"
        assert text_of(talk.calls.transcript("ask-1")) == ""
        talk.calls.remove(talk.id)
        assert Talk(daemon, project).reply("again") == "heard: again"


def test_on_a_full_disk_cancelling_ends_the_work_and_no_event_is_lost(make_daemon):
    daemon = add_scripted_agent(make_daemon())
    daemon.state.mkdir()
    with mounted("tmpfs", daemon.state, "size=16m,mode=700"):
        project = daemon.start().add_people().add_project()
        cancelled, removed, spared = talks = [Talk(daemon, project) for _ in range(3)]
        script = "py: say('a'); wait_for('go'); say('b'); run('touch done'); wait_for('end')"
        turns = [talk.send(script) for talk in talks]
        for talk, turn in zip(talks, turns, strict=True):
            talk.until(turn, lambda event: event.type == "text")
        with closing(sqlite3.connect(daemon.state / "agentd.db")) as database:
            database.execute("PRAGMA wal_checkpoint(TRUNCATE)")  # or its log would still have room
        filler = daemon.state / "filler"
        with pytest.raises(OSError, match="No space"):
            filler.write_bytes(bytes(16 * 2**20))

        with pytest.raises(AgentdError, match="disk"):
            cancelled.calls.cancel(cancelled.id)
        with suppress(AgentdError):  # the end of a session frees a little
            removed.calls.remove(removed.id)

        assert [each.name for each in daemon.client().sessions.all()] == [spared.name]
        (project.path / "go").touch()
        eventually((project.path / "done").exists)
        filler.unlink()
        (project.path / "end").touch()
        cause = cancelled.rest(turns[0])[-1].cause
        assert cause == "its session was ended by: stop, at the request of root"
        assert text_of(spared.rest(turns[-1])) == "ab"
        assert cancelled.reply("again") == "heard: again"
        daemon.close()
