"""What happened in shop on Tuesday?"""

from contextlib import suppress
from datetime import UTC, datetime, time, timedelta

import pytest

from agentd.errors import AgentdError, Forbidden, Invalid, NotFound
from agentd.protocol.projects import AddProject, Role
from agentd.protocol.secrets import Scope
from agentd.protocol.sessions import StartSession
from agentd.protocol.suggestions import Suggest
from tests.rig.audit_logs import write_log
from tests.rig.daemon import LOGINS


def test_one_command_tells_what_happened_in_a_project_on_a_day(make_daemon):
    daemon, zone = make_daemon(), timedelta(hours=9)
    # Three days ago, so that a midnight during the test leaves the weekday's meaning alone.
    day = (datetime.now(UTC) + zone).date() - timedelta(days=3)
    midnight = datetime.combine(day, time(), UTC) - zone
    moments = (midnight + timedelta(minutes=10 * step) for step in range(-5, 150))
    entries = [(at, "bob", "undo", {"project": name}) for at in moments for name in ("shop", "x")]
    write_log(daemon.state / "audit", entries)
    daemon.start()

    asked = "audit", "--project", "shop", "--since", f"{day:%A}", "--until", day
    lines = daemon.ctl(*asked, env={"TZ": "JST-9"}).stdout.splitlines()
    assert len(lines) == 144
    assert lines[0] == f'11  {day}T00:00:00+09:00  bob  undo  project="shop"'
    assert f"{day}T23:50:00+09:00" in lines[-1]
    latest = daemon.ctl("audit", "--project", "shop")
    assert len(latest.stdout.splitlines()) == 100 and "the latest 100" in latest.stderr
    older = daemon.json("audit", "--project", "shop", "--before", 11, "-n", 2)
    assert [record["number"] for record in older] == [7, 9]
    assert "no project 'shpo'" in daemon.refused("audit", "--project", "shpo")
    audit = daemon.client().audit
    assert len(audit.records(since=midnight, limit=3)) == 3
    with pytest.raises(Invalid) as refusal:
        audit.records(since=midnight, until=midnight - zone)
    assert refusal.value.code == "bad_range"


def test_every_request_about_a_project_is_found_and_its_owner_sees_no_content(team, project):
    alice, bob, other = team.client("alice"), team.client("bob"), team.add_project("bob")
    audit = team.client().audit
    alice.network.allow_in_project(project.name, ["example.org"])
    alice.secrets.set(Scope.PROJECT, project.name, "KEY", "a value of a secret")
    alice.suggestions.dismiss(bob.suggestions.add(Suggest(project.name, "PRIVATE")).id)
    argv = "sh", "-c", "cat # PRIVATE"
    session = bob.sessions.start(StartSession(cwd=str(project.path), argv=argv, checkpoint=False))
    bob.projects.share(other.name, "carol", Role.READER)
    with suppress(AgentdError):
        bob.history.undo(session.id)
    bob.sessions.stop(session.id, grace=0)
    with pytest.raises(NotFound):
        bob.sessions.start(StartSession(project.name, agent="no-such-agent"))
    alice.projects.unshare(project.name, "carol")

    records = audit.records(project=project.name)
    actions = [
        *("share_project", "share_project", "allow_project_hosts", "set_secret", "add_suggestion"),
        *("dismiss_suggestion", "start_session", "session.started", "undo", "refused"),
        *("stop_session", "session.exited", "start_session", "refused", "unshare_project"),
    ]
    assert [record.action for record in records] == ["add_project", *actions]
    assert "PRIVATE" in str(records)
    seen = team.json("audit", "--project", project.name, "--since", "1h", uid=LOGINS["alice"])
    assert [record["action"] for record in seen] == actions and "PRIVATE" not in str(seen)
    with pytest.raises(Forbidden) as refusal:
        bob.audit.records(project=project.name)
    assert refusal.value.code == "not_owner"


def test_registering_a_removed_projects_name_shows_nothing_of_it(team, project):
    root = team.client()
    root.projects.remove(project.name)
    root.projects.add(AddProject(project.name, str(team.folder("carol")), "carol"))
    assert root.audit.records(project=project.name, action="share_project")
    assert not team.client("carol").audit.records(project=project.name, action="share_project")
