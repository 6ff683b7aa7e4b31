"""What a transaction of several changes ends. tests/e2e/test_groups.py has the single changes."""

import sqlite3
from contextlib import closing
from types import SimpleNamespace

import pytest

from agentd.features.admin.rights import Revoker
from agentd.projects.registry import Projects
from agentd.protocol.projects import Role
from agentd.protocol.sessions import StartSession
from agentd.store.database import open_database

BOB = 2


class BobsSession:
    """Stands for the live sessions too."""

    record = SimpleNamespace(
        uid=BOB, project_id=1, read_only=False, notes={}, request=StartSession()
    )
    ended_by = None

    @property
    def live(self):
        return {"id": self}

    async def stop(self, session, reason):
        session.ended_by = reason


@pytest.fixture
def revoker(tmp_path):
    with closing(open_database(tmp_path / "agentd.db")) as database:
        database.executescript("""
            INSERT INTO people (uid, gid, name, admin, git_name, git_email)
                VALUES (1, 1, 'alice', 0, '', ''), (2, 2, 'bob', 0, '', '');
            INSERT INTO projects VALUES (1, 'shop', 'code', 1, '/srv/shop', '0', 0, NULL);
            INSERT INTO members VALUES (1, 2, 'editor');
        """)
        yield Revoker(database, None, Projects(database), None, BobsSession(), None)


def set_role(revoker, role):
    revoker.projects.set_role(revoker.projects.by_id(1), BOB, role)


async def test_a_right_that_is_taken_and_given_back_ends_nothing(revoker):
    async with revoker.changing_rights():
        set_role(revoker, None)
        set_role(revoker, Role.EDITOR)
    assert revoker.sessions.ended_by is None


async def test_a_change_that_is_rolled_back_ends_nothing(revoker):
    with pytest.raises(KeyError):
        async with revoker.changing_rights():
            set_role(revoker, None)
            raise KeyError
    assert (revoker.sessions.ended_by, revoker.projects.by_id(1).role_of(BOB)) == (None, "editor")


async def test_a_session_is_stopped_even_if_the_commit_fails(revoker):
    with pytest.raises(sqlite3.IntegrityError):
        async with revoker.changing_rights():
            set_role(revoker, None)
            revoker.database.execute("PRAGMA defer_foreign_keys = ON")
            revoker.database.execute("INSERT INTO members VALUES (1, 99, 'reader')")
    assert revoker.sessions.ended_by == "access_revoked"
