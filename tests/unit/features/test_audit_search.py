import json
from datetime import UTC, datetime, timedelta

import pytest

from agentd.features.audit.search import Query, Search
from agentd.store.audit import as_time
from tests.rig.audit_logs import write_log

NOON = datetime(2026, 3, 3, 12, tzinfo=UTC)


def found(files, **query):
    return [json.loads(line) for line in Search(files, Query(**query)).lines()]


def numbers(files, **query):
    return [record["number"] for record in found(files, **query)]


def log_of(folder, records):
    return write_log(folder, ((NOON, "ann", *record) for record in records), file_size=1000)


def test_a_range_is_whole_though_the_clock_stepped_back(tmp_path):
    hours = (0, 1, 30, 31, 32, 1.5, 2, -50, 0.5, 40)
    entries = [(NOON + timedelta(hours=hour), "ann", "undo", {}) for hour in hours]
    files = write_log(tmp_path, entries, file_size=600)
    period = {"since": as_time(NOON), "until": as_time(NOON + timedelta(hours=2))}
    assert len(files) > 2 and numbers(files, **period) == [1, 2, 6, 9]
    assert numbers(files, **period, limit=3) == [2, 6, 9]


def about(session, project, **more):
    return {"session": session, "name": "shop", "project": project, **more}


# As 0.1.0 and 0.2.0 wrote them, each with whether it concerns the project shop.
OLD = [
    (True, "start_session", {"project": "shop"}),
    (False, "start_session", {"project": "blog", "name": "shop"}),
    (True, "refused", {"request": 1, "of": "start_session", "code": "too_many"}),
    (False, "refused", {"request": 2, "of": "start_session", "code": "too_many"}),
    (True, "add_project", {"hide": [".env"], "name": "shop", "path": "/srv/shop"}),
    (True, "refused", {"request": 5, "of": "add_project", "code": "project_exists"}),
    (True, "undo", {"session": "c3"}),  # its start is no longer kept
    (True, "session.exited", about("c3", "shop")),
    (True, "session.started", about("a1", "shop", conversation="e5")),
    (False, "session.started", about("b2", "blog")),
    (True, "stop_session", {"session": "a1"}),
    (False, "stop_session", {"session": "b2"}),
    (True, "refused", {"request": None, "of": "get_logs", "session": "a1", "code": "x"}),
    (True, "send_turn", {"conversation": "e5", "text": "go"}),
    (True, "share_project", {"name": "shop", "person": "bob", "role": "editor"}),
    (False, "share_project", {"name": "blog", "person": "shop", "role": "editor"}),
    (True, "revoke_project_hosts", {"name": "shop", "query": {"host": ["example.org"]}}),
    (True, "merge_worktree", {"name": "shop", "branch": "fix"}),
    (False, "add_person", {"name": "shop"}),
    (True, "set_secret", {"scope": "project", "holder": "shop", "name": "KEY"}),
    (False, "set_secret", {"scope": "person", "holder": "shop", "name": "KEY"}),
    (False, "set_secret", {"scope": "project", "holder": "shop2", "name": "shop"}),
    (True, "add_guest", {"project": "blog", "guest": "shop"}),
    (True, "bridge.ask_crew", about("b2", "blog", crew="shop")),
    (True, "apply_suggestion", {"number": "7"}),
    (False, "apply_suggestion", {"number": "8"}),
    (False, "agent.tool_call", about("b2", "blog", input=about("a1", "shop"))),
]


def test_a_projects_old_records_are_found_by_what_they_name(tmp_path):
    files = log_of(tmp_path, (record for _, *record in OLD))
    expected = [number for number, (concerns, *_) in enumerate(OLD, 1) if concerns]
    assert numbers(files, project="shop", suggestions=(7,)) == expected
    assert numbers(files, project="shop", action="stop") == [11]


@pytest.mark.parametrize("wanted", [{"person": "eve"}, {"session": "f6"}, {"action": "git"}])
def test_what_an_agent_wrote_into_a_record_matches_no_filter(tmp_path, wanted):
    planted = {"actor": "eve", "session": "f6", "action": "git.pushed"}
    files = log_of(tmp_path, [("agent.tool_call", about("a1", "shop", input=planted))])
    assert numbers(files, person="ann", session="a1", action="agent") == [1]
    assert numbers(files, **wanted) == []


def test_a_torn_line_and_a_pruned_file_are_passed_over(tmp_path):
    [file] = log_of(tmp_path, [("undo", {}), ("undo", {})])
    file.write_bytes(file.read_bytes()[:-20] + b"\xff")
    assert numbers([tmp_path / "gone.jsonl", file], action="undo") == [1]


def test_an_owner_gets_no_content_and_nothing_of_an_earlier_project_of_that_name(tmp_path):
    ours = about("a1", "shop", project_id=2)
    records = [
        ("session.started", about("c3", "shop", project_id=21)),
        ("session.started", about("d4", "shop")),
        ("session.started", ours | {"argv": ["PRIVATE"], "agent": "claude"}),
        ("agent.tool_call", ours | {"kind": "edit", "title": "PRIVATE", "input": "PRIVATE"}),
        ("agent.permission", ours | {"decision": "deny", "request": "PRIVATE"}),
        ("copy_files", ours | {"name": "PRIVATE", "query": {"text": ["PRIVATE"]}}),
    ]
    seen = found(log_of(tmp_path, records), project="shop", owned=2)
    assert [record["number"] for record in seen] == [3, 4, 5, 6]
    assert seen[0]["details"] == ours | {"agent": "claude", "withheld": ["argv"]}
    assert "PRIVATE" not in str(seen) and not any(r["hash"] or r["previous"] for r in seen)
