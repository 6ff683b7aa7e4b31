"""What has been released keeps working, and the reference pages say what the code does."""

import copy
import sqlite3
from contextlib import closing

import pytest

from agentd.store import database
from tests.reference import api, pages, schemas


def test_the_reference_pages_have_not_drifted(team):
    stale = [
        p.name for p, text in pages.generate(api.served_by(team)).items() if p.read_text() != text
    ]
    assert not stale, "run `make reference`"


def test_the_api_breaks_no_released_client(team):
    assert api.breaking_changes(api.snapshot(), api.served_by(team)) == []


def _schema(document, name):
    return document["components"]["schemas"][name]


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        (lambda d: d["paths"].pop("/v1/status"), "GET /v1/status is gone"),
        (lambda d: _schema(d, "Status")["properties"].pop("pid"), ".pid is gone"),
        (lambda d: _schema(d, "Status")["properties"]["pid"].update(type="string"), "may now be"),
        (lambda d: _schema(d, "Status")["required"].remove("pid"), "may be missing"),
        (lambda d: _schema(d, "State")["enum"].append("paused"), "other values"),
        (lambda d: _schema(d, "State")["enum"].remove("idle"), "other values"),
        (lambda d: _schema(d, "AddPerson")["required"].append("admin"), "required now"),
        (lambda d: _schema(d, "AddPerson")["properties"]["login"]["anyOf"].pop(), "no longer"),
        (lambda d: d["paths"]["/v1/sessions"]["get"]["parameters"].clear(), "query:all is gone"),
        (lambda d: _schema(d, "Status")["properties"].update(more={"type": "string"}), None),
        (lambda d: _schema(d, "AddPerson")["properties"].update(more={"type": "string"}), None),
    ],
)
def test_the_comparison_tells_a_breaking_change_from_an_addition(change, complaint):
    change(changed := copy.deepcopy(api.snapshot()))
    found = api.breaking_changes(api.snapshot(), changed)
    assert any(complaint in line for line in found) if complaint else found == []


def test_the_current_schema_has_its_fixture():
    assert schemas.current_fixture() in schemas.fixtures(), "run `make reference`"


@pytest.mark.parametrize("fixture", schemas.fixtures(), ids=lambda path: path.stem)
def test_each_released_schema_is_migrated_and_served(make_daemon, tmp_path, fixture):
    daemon = make_daemon('[sessions]\nkeep = "36500d"\n')
    daemon.state.mkdir(0o700)
    with closing(sqlite3.connect(daemon.state / database.FILE_NAME)) as old:
        old.executescript(fixture.read_text())
    database.open_database(tmp_path / "fresh").close()

    daemon.start()

    # They differ if a released migration was edited, or a new one was numbered below it.
    assert schemas.shape(daemon.state / database.FILE_NAME) == schemas.shape(tmp_path / "fresh")
    assert [person.name for person in daemon.client().people.all()] == ["alice", "bob", "carol"]
    assert len(daemon.client("carol").projects.all()) == 1
    ended = {
        s.name: (s.exit_code, s.ended_by) for s in daemon.client().sessions.all(ended_too=True)
    }
    assert ended["failed"] == (3, None) and ended["stopped"][1] == "stop"
    assert daemon.sh("alice", daemon.add_project(), "echo works").stdout == "works\n"
